import subprocess
import sys
from inspect import signature

import pytest

from fedward.cli import COMMANDS, module_of
from tests.support.command import fedward


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_explains_itself(command):
    module = module_of(command)
    result = fedward(command, "--help")
    assert result.returncode == 0
    for function in getattr(module, "SUBCOMMANDS", None) or [getattr(module, command)]:
        assert function.__name__.replace("_", "-") in result.stdout
        assert function.__doc__
        assert "verbose" in signature(function).parameters


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "fedward", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "flwr", "pydicom", "matplotlib", "scipy"}
