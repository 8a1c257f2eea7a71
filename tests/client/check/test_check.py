import csv
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from fedward.cli.check import check
from fedward.cli.console import reporting_errors
from fedward_client.data.load import load_site
from fedward_core.study.splits import Split, split_of
from fedward_strategies.recipes.study_file import read_study
from tests.client.data.made import save, site, speckle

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


def fix_list(result):
    with Path(result["fix_list"]).open(encoding="utf-8", newline="") as file:
        assert file.read(1) == "\ufeff"
        return list(csv.DictReader(file))


def test_100_rows_and_93_files_add_up(folder, tmp_path, run):
    rows = [f"{n}.png,p{n // 2},{'benign' if n % 4 else 'malignant'}" for n in range(100)]
    site(folder, "\n".join(["file,patient,label", *rows]), [f"{n}.png" for n in range(93)])
    (folder / "0.png").write_bytes(b"")
    (folder / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0")
    result = run("--json", "--out", tmp_path / "out", code=1)
    assert (result["files"], result["used"], result["patients"]) == (94, 92, 47)
    assert result["classes"] == {"normal": 0, "benign": 69, "malignant": 23}
    assert result["rows"] == {"total": 100, "used": 92, "skipped": 1, "without_file": 7}
    assert len(result["skipped"]) == 9
    must_fix = [
        (fix["row"], fix["file"]) for fix in fix_list(result) if fix["action"] == "must fix"
    ]
    assert must_fix == [(str(n + 2), f"{n}.png") for n in (0, *range(93, 100))]
    assert "100 = 92 used + 1 whose files are skipped + 7 with no file" in run(code=1)

    accepted = run("--json", "--site-file", tmp_path / "out" / "exclusions.yaml")
    assert (accepted["ok"], accepted["used"], len(accepted["skipped"])) == (True, 92, 9)


def test_calibration_counts_patients_not_images(folder, run):
    rows = [f"{n}.png,p{n // 3},benign" for n in range(60)]
    site(folder, "\n".join(["file,patient,label", *rows]), [f"{n}.png" for n in range(60)])
    have = sum(split_of(f"p{n}", 0) is Split.CALIBRATION for n in range(20))
    assert 0 < have < 19
    assert f"benign (have {have}, need 19)" in run()


def test_previews_are_the_model_s_pixels_and_never_overwrite_each_other(folder, tmp_path, run):
    site(folder, None, ["benign/1.png", "benign/1-2.png", "normal/1.png", "normal/x.y.png"])
    run("--previews", tmp_path / "previews", "--home", tmp_path, code=1)
    dataset = load_site(folder, read_study(tmp_path / "study.yaml"), tmp_path / "cache")
    for index, stem in enumerate(["1-2", "1", "1-3", "x.y"]):
        with Image.open(tmp_path / "previews" / f"{stem}.png") as preview:
            assert np.array_equal(preview, dataset.pixels(index)[0])
    assert not (tmp_path / "user-cache").exists()


def test_users_text_stays_text(folder, tmp_path, run):
    sheet = "file,label,device\n<i>.png,benign,<script>x</script>\n=1+1,benign,"
    site(folder, sheet, ["<i>.png", os.fsdecode(b"\xb6\xf1.png")])
    result = run("--json", "--out", tmp_path / "out", code=1)
    page = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<i>|https?://", page)
    assert page.count("data:image/jpeg") == 2
    assert fix_list(result)[0]["file"] == "'=1+1"


def test_what_hints_at_a_mistake_is_listed(folder, run):
    save(folder / "copy.bmp", speckle(0))
    sheet = (
        "file,patient,label\nbenign/a.png,007,malignant\nb.png,7,benign\ncopy.bmp,8,malignant\n"
        "c.png,,"
    )
    site(folder, sheet, ["benign/a.png", "b.png", "c.png"])
    problems = "\n".join(fix["problem"] for fix in fix_list(run("--json", code=1)))
    for expected in (
        "Unlabelled: 1 of 4",
        "No patient id: 1 of 4",
        "have 2, need 10",
        "duplicate of benign/a.png, so patients 8 and 007 count as one",
        "'007' and '7' count as two",
        "lies in the folder 'benign'",
    ):
        assert expected in problems


def test_nothing_is_written_into_the_data_folder(folder, run):
    site(folder, None)
    assert "inside the data folder" in run("--previews", folder / "previews", code=2)
    assert len(list(folder.iterdir())) == 3


def test_a_wrong_path_is_bad_input(run):
    assert "Cannot read the folder" in run("--json", code=2)["error"]


def test_a_folder_with_nothing_usable_fails_with_a_report(folder, run):
    folder.mkdir()
    (folder / "a.png").write_bytes(b"")
    result = run("--json", code=1)
    assert (result["used"], result["skipped"][0]["reason"]) == (0, "an empty file")
