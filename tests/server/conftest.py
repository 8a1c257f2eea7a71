import pytest

from fedward_client import fleet
from fedward_server import service, worker
from tests.served import Served


@pytest.fixture
def make_served(tmp_path, monkeypatch):
    """Makes federations whose clocks run fast. Whatever is started stops with the test."""
    monkeypatch.setattr(fleet, "HEARTBEAT_SECONDS", 0.3)
    monkeypatch.setattr(service, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(worker, "GIVE_WAY_SECONDS", 0.2)
    made = []

    def make(*arguments, **options):
        made.append(Served(tmp_path / f"served-{len(made)}", *arguments, **options))
        return made[-1]

    yield make
    for served in made:
        served.close()
