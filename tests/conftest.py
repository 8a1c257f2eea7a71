from pathlib import Path

import pytest
from hypothesis import settings

import fedward_core  # noqa: F401  (turns telemetry off before any test imports Flower)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The real images that lie beside a checkout. Tests that need them skip without them."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real test data is not beside this checkout")
    return folder
