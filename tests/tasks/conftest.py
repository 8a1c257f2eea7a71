import pytest

from tests.tasks import hearts


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """New patients, whose masks hold a ventricle and its wall."""
    return hearts.write_stills(tmp_path_factory.mktemp("later") / "new", 9, 24, structures=2)
