import pytest

from fedward_client.transport import supernode
from fedward_server import service
from fedward_server.studies import worker
from tests.support.served import Served


@pytest.fixture
def make_served(tmp_path, monkeypatch):
    """Makes federations whose clocks run fast. Whatever is started stops with the test."""
    monkeypatch.setattr(supernode, "HEARTBEAT_SECONDS", 0.3)
    monkeypatch.setattr(service, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(worker, "GIVE_WAY_SECONDS", 0.2)
    made = []

    def make(*arguments, **options):
        made.append(Served(tmp_path / f"served-{len(made)}", *arguments, **options))
        return made[-1]

    yield make
    for served in made:
        served.close()
