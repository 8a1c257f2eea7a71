import shutil

import pytest

from fedward.demo.breast_sites import HOSPITALS, write_patients
from fedward_client.home import SiteHome
from fedward_client.inference.releases import released_study


@pytest.fixture
def home(demo, tmp_path):
    """A copy of north's home, before any look."""
    leave_out = shutil.ignore_patterns("cache", "steps", "looks", "reports")
    return shutil.copytree(demo / "sites" / "north", tmp_path / "home", ignore=leave_out)


@pytest.fixture
def drift_folder(home):
    return released_study(SiteHome(home)).drift


@pytest.fixture
def make_batch(tmp_path):
    """New patients, seeded by `name`. Their files reuse the names of the training files."""

    def make(name, patients, hospital=HOSPITALS["north"], labelled=False):
        write_patients(tmp_path / name, hospital, patients, labelled=labelled)
        return tmp_path / name

    return make
