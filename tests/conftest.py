import gc
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import fedward_core  # noqa: F401  (turns telemetry off before any test imports Flower)
from tests.support.command import fedward
from tests.support.in_process import Federation

# The tests' networks are too small to gain from threads, which only wait for each other.
torch.set_num_threads(1)

SLOW = {
    "audit-test_tampering",
    "client-test_without_labels",
    "consortium-test_guide",
    "consortium-test_start_from",
    "flower-test_contract",
    "gpu-test_pretend_device",
    "recipes-test_attention",
    "recipes-test_chdnet_study",
    "recipes-test_fusion",
    "simulation-test_bad_input",
    "simulation-test_coordinator",
    "simulation-test_private",
    "simulation-test_processes",
    "simulation-test_trial",
    "site-test_recalibrate",
    "strategies-test_promises",
    "strategies-test_strategies",
    "tasks-test_ejection_study",
    "tasks-test_segmentation",
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one worker, which then makes it once."""
    with_demo = {item.path for item in items if "demo" in item.fixturenames}
    for item in items:
        group = "demo" if item.path in with_demo else f"{item.path.parent.name}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
        if group in SLOW:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """A site collects garbage after each study, which need not go through every module again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared_data():
    """The real images that lie beside a checkout. Tests that need them skip without them."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real test data is not beside this checkout")
    return folder


@pytest.fixture
def make_federation(tmp_path):
    """Makes in-process federations, each in a folder of its own."""
    made = []

    def make(**options):
        made.append(Federation(tmp_path / f"federation-{len(made)}", **options))
        return made[-1]

    yield make
    for federation in made:
        federation.close()


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """One run of `fedward demo`, shared by every test that needs a real finished study.

    Copy what you mean to change.
    """
    folder = tmp_path_factory.mktemp("demo")
    # Any attempt to fetch weights would now fail.
    result = fedward("demo", "--repeatable", "--out", folder, env={"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 0, result.stderr
    (folder / "stdout.txt").write_text(result.stdout)
    return folder
