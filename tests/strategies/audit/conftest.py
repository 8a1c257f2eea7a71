import shutil
from contextlib import closing

import pytest

from fedward.simulation.output import Output
from tests.strategies.audit.rogue import SHORT_STUDY
from tests.support.in_process import Federation


@pytest.fixture(scope="session")
def honest(tmp_path_factory):
    """One finished study, which no test changes."""
    with closing(Federation(tmp_path_factory.mktemp("honest"), study=SHORT_STUDY)) as federation:
        federation.run()
    return federation.output


@pytest.fixture
def copy(honest, tmp_path):
    return Output(shutil.copytree(honest.path, tmp_path / "copy"))
