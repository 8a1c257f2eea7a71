import json

import pytest
import typer
from typer.testing import CliRunner

from fedward.cli.check import check
from fedward.cli.console import reporting_errors

STUDY = "name: b\nmodality: ultrasound\nclasses: [normal, benign, malignant]\nimage_size: 64\n"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def run(tmp_path, folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.yaml").write_text(STUDY)
    app = typer.Typer()
    app.command()(reporting_errors(check))

    def run(*options, code=0):
        arguments = [folder, "--study", tmp_path / "study.yaml", *options]
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in options else result.output

    return run
