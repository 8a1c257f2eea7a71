import subprocess
import sys

import pytest
from typer.testing import CliRunner

from fedward.cli import application
from tests.manual.generate import commands


@pytest.mark.parametrize(("name", "command"), commands().items())
def test_every_command_explains_itself_and_each_of_its_parameters(name, command):
    result = CliRunner().invoke(application(), [*name.split(), "--help"], env={"COLUMNS": "400"})
    assert result.exit_code == 0
    for text in (*command.help.split("\n\n"), *(each.help for each in command.params)):
        assert text and text in result.output
    assert hasattr(command, "commands") or "--verbose" in result.output


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "fedward", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "flwr", "pydicom", "matplotlib", "scipy"}
