import pytest

from tests.consortium.hospitals import Hospitals


@pytest.fixture(scope="session")
def hospitals(tmp_path_factory):
    return Hospitals(tmp_path_factory.mktemp("hospitals"))


@pytest.fixture(scope="session")
def first(hospitals):
    """A finished sweep of three heads, which later studies start from."""
    return hospitals.run("first", hospitals.FIRST + "sweep:\n  penalty: [10000, 0.1, 1]\n")
