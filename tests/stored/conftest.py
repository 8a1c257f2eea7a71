"""What version 0.1.0 wrote, and the command that must still read it. See README.md."""

import io
import json
import shutil
import sys
import tarfile
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from fedward.cli import main

ARCHIVE = Path(__file__).parent / "0.1.0" / "federation.tar.xz"


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(ARCHIVE, "r|xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def stored(unpacked, monkeypatch):
    """The archive's folder, as the working directory. Tests share it: change only a `copy_of`."""
    monkeypatch.chdir(unpacked)
    return unpacked


@pytest.fixture
def copy_of(stored, tmp_path):
    return lambda folder: shutil.copytree(stored / folder, tmp_path / folder)


@pytest.fixture
def change_a_byte():
    def change(path):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)

    return change


@pytest.fixture
def expected(stored):
    """What 0.1.0 printed with --json, by the name of its file."""
    return lambda name: json.loads((stored / "expected" / f"{name}.json").read_bytes())


@pytest.fixture
def command(stored, monkeypatch):
    """Runs `fedward ... --json` in this process, and returns what it printed."""

    def run(*arguments, exit_code=0):
        monkeypatch.setattr(sys, "argv", ["fedward", *map(str, arguments), "--json"])
        with redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit) as ended:
            main()
        assert (ended.value.code or 0) == exit_code, printed.getvalue()[:5000]
        return json.loads(printed.getvalue())

    return run
