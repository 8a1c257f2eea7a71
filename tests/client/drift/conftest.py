import shutil

import pytest

from fedward.demo.hospitals import HOSPITALS, write_patients
from fedward_client.home import SiteHome
from tests.client.drift import small_study


@pytest.fixture(scope="session")
def output(tmp_path_factory):
    """A finished multi-label study, whose files have no patient ids."""
    return small_study.finished(tmp_path_factory.mktemp("findings"))


@pytest.fixture
def large(output, tmp_path):
    """A copy of its largest site's home, before any look."""
    leave_out = shutil.ignore_patterns("cache", "steps", "looks", "reports")
    return shutil.copytree(output.site("large").path, tmp_path / "large", ignore=leave_out)


@pytest.fixture
def home(demo, tmp_path):
    """A copy of north's home, before any look."""
    leave_out = shutil.ignore_patterns("cache", "steps", "looks", "reports")
    return shutil.copytree(demo / "sites" / "north", tmp_path / "home", ignore=leave_out)


@pytest.fixture
def drift_folder(home):
    return SiteHome(home).finished_study().drift


@pytest.fixture
def make_batch(tmp_path):
    """New patients, seeded by `name`. Their files reuse the names of the training files."""

    def make(name, patients, hospital=HOSPITALS["north"], labelled=False):
        write_patients(tmp_path / name, hospital, patients, labelled=labelled)
        return tmp_path / name

    return make
