from contextlib import ExitStack

import pytest

from tests.end_to_end.flower.federation import Federation


@pytest.fixture
def federation(tmp_path):
    """Keys for sites "a", "b" and "c". Whatever is started through it stops with the test."""
    with ExitStack() as cleanup:
        yield Federation(tmp_path, cleanup)
