"""What a simulation adds to `fedward serve`: its share of the cores, and its refusal to wait."""

import shutil
import tarfile
from unittest.mock import Mock

import pytest

from fedward.simulation import coordinator
from fedward.simulation.cores import CoreShare, share_cores
from fedward.simulation.output import Output
from fedward.simulation.prepare import prepare
from fedward_client.calibration.recalibration import read_data_for
from fedward_client.home import DataSource
from fedward_core.errors import FedwardError, InputError
from fedward_core.progress import silent
from fedward_core.study.charter import Charter
from fedward_core.study.release import read_release
from fedward_server.protocol.session import SiteRefused
from fedward_strategies.audit.verify import audit
from fedward_strategies.recipes.study_file import read_study
from tests.end_to_end.simulation.folders import write_study
from tests.stored.conftest import ARCHIVE
from tests.support.command import read_rows
from tests.support.enrolled import snapshot
from tests.support.served import HOST, Served


@pytest.mark.parametrize(
    ("sizes", "cores", "only_infers", "threads", "niceness"),
    [
        ((100, 100, 100), 2, True, (1, 1, 1), (0, 0, 0)),
        ((600, 340, 170), 2, True, (1, 1, 1), (0, 3, 6)),
        ((800, 150, 50), 2, True, (2, 1, 1), (0, 4, 6)),
        ((800, 150, 50), 2, False, (1, 1, 1), (0, 6, 6)),
        ((800, 150, 50), 1, True, (1, 1, 1), (0, 6, 6)),
        ((100, 200, 700), 16, False, (2, 3, 11), (0, 0, 0)),
    ],
)
def test_cores_are_shared_by_the_sites_sizes(sizes, cores, only_infers, threads, niceness):
    shares = share_cores(dict(zip("abc", sizes, strict=True)), cores, only_infers)
    assert list(shares.values()) == list(map(CoreShare, threads, niceness))


@pytest.fixture
def simulation(tmp_path):
    """Returns the homes, and a function that runs their study with the sites as threads."""
    served = Served(tmp_path)
    charter = Charter.load(served.home.study(served.launch().charter).charter)
    sites = Mock(
        start=lambda port, _: served.start("abc", address=f"{HOST}:{port}"),
        close=lambda: served.end(*"abc"),
    )
    yield (
        served,
        lambda: coordinator.run_to_the_end(served.output, charter, sites, {"a": 1}, Mock()),
    )
    served.close()


def test_a_paused_site_ends_the_run_and_the_next_run_finishes_it(simulation):
    served, run = simulation
    served.site("b").paused.touch()
    with pytest.raises(SiteRefused, match=r"site b .*paused"):
        run()
    served.site("b").paused.unlink()
    assert run().undelivered == ()


def test_a_failed_study_raises_its_own_error_and_is_resumed(simulation):
    served, run = simulation
    weights = served.home.studies()[0].initial_weights
    moved = weights.rename(weights.with_suffix(".moved"))
    with pytest.raises(FedwardError, match=r"initial-weights\.f32 is missing"):
        run()
    moved.rename(weights)
    assert run().undelivered == ()
    assert served.store.find(None).phase == "complete"


def test_a_folder_of_version_0_1_0_is_left_as_it_is_and_still_audits(tmp_path):
    with tarfile.open(ARCHIVE, "r|xz") as archive:
        wanted = (member for member in archive if member.name.startswith("simulation/"))
        archive.extractall(tmp_path, wanted, filter="data")
    output = Output(tmp_path / "simulation")
    before, study = snapshot(output.path), read_release(output.release).study
    sources = {name: DataSource(folder=ARCHIVE.parent) for name in ("north", "east", "south")}
    with pytest.raises(InputError, match=r"protocol 1.*still open(.|\n)*another --out"):
        prepare(study, sources, output, silent)
    assert snapshot(output.path) == before
    assert audit(output.coordinator.path).ok


def test_a_shared_image_has_one_split_and_later_additions_are_ignored(tmp_path):
    write_study(tmp_path)
    copies = [f"{number}.png" for number in range(1, 40, 2)]
    for file in copies:
        shutil.copy(tmp_path / "a" / file, tmp_path / "b" / file)
    study, output = read_study(tmp_path / "study.yaml"), Output(tmp_path / "out")
    sources = {name: DataSource(folder=tmp_path / name) for name in "abc"}
    charter, first = prepare(study, sources, output, silent)
    a, b = ({row["file"]: row["split"] for row in read_rows(output.site(n).splits)} for n in "ab")
    assert [a[file] for file in copies] == [b[file] for file in copies]
    assert any(example.assigned_split for example in first["b"].dataset.examples)

    shutil.copy(tmp_path / "c" / "1.png", tmp_path / "b" / "new.png")
    with (tmp_path / "b" / "labels.csv").open("a") as sheet:
        sheet.write("\nnew.png,NEW,right")
    at_the_site = read_data_for(output.site("b"), sources["b"], charter, silent)
    resumed = prepare(study, sources, output, silent)[1]["b"]
    assert at_the_site.digest() == resumed.digest() == first["b"].digest()
