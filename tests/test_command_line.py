import subprocess
import sys

import pytest

from fedward.cli import COMMANDS
from tests.command import fedward


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_explains_itself(command):
    result = fedward(command, "--help")
    assert result.returncode == 0
    assert "--verbose" in result.stdout


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "fedward", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "flwr", "pydicom", "matplotlib", "scipy"}
