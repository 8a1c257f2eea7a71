import io
import json
import sys
from dataclasses import dataclass

import pytest

from fedward.cli import main
from fedward_client.runtime import service
from fedward_client.transport import supernode
from tests.support.enrolled import enrol
from tests.support.served import Served


class Enrolled(Served):
    def admit(self, name):
        enrol(self.home, name, self.site(name))


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Sites a, b and c, enrolled as a hospital is. Nothing runs until the test starts it."""
    monkeypatch.setattr(supernode, "HEARTBEAT_SECONDS", 0.3)
    monkeypatch.setattr(service, "RETRY_SECONDS", 0.1)
    federation = Enrolled(tmp_path / "federation")
    yield federation
    federation.close()


@dataclass
class Said:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `fedward` in this process, which spares each call its imports."""

    def run(*arguments, typed=b"", terminal=False):
        stdin = io.TextIOWrapper(io.BytesIO(typed))
        stdin.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys, "argv", ["fedward", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Said(ended.value.code, *capsys.readouterr())

    return run
