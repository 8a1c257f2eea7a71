import pytest

from fedward_client.data.load import load_site
from fedward_client.data.scan_folder import survey
from fedward_core.progress import silent
from tests.client.data.made import STUDY


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def load(cache):
    return lambda folder, study=STUDY, **options: load_site(folder, study, cache, **options)


@pytest.fixture
def surveyed(cache):
    return lambda folder, study=STUDY: survey(folder, study, cache, silent)
