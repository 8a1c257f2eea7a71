import pytest

from tests.consortium.hospitals import Hospitals


@pytest.fixture
def without_pages(monkeypatch):
    """A site's report takes longer to draw than a tiny study takes to run."""
    monkeypatch.setattr("fedward_client.evaluation.finishing.write_site_report", lambda *_: None)


@pytest.fixture(scope="session")
def hospitals(tmp_path_factory):
    return Hospitals(tmp_path_factory.mktemp("hospitals"))


@pytest.fixture(scope="session")
def first(hospitals):
    """A finished sweep of three heads, which later studies start from."""
    return hospitals.run("first", hospitals.FIRST + "sweep:\n  penalty: [10000, 0.1, 1]\n")
