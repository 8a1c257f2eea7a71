import csv
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from fedward.cli import console
from fedward_client.data.load import load_site
from fedward_client.data.study_data import StudyData
from fedward_core.study.splits import Split
from fedward_strategies.recipes.study_file import read_study
from tests.client.data.made import save, site, speckle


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


def test_calibration_counts_patients_not_images(folder, tmp_path, run):
    rows = [f"{n}.png,p{n // 3},benign" for n in range(60)]
    site(folder, "\n".join(["file,patient,label", *rows]), [f"{n}.png" for n in range(60)])
    study = read_study(tmp_path / "study.yaml")
    have = (
        StudyData(load_site(folder, study, tmp_path / "c"), study)
        .cases[Split.CALIBRATION]
        .patient_count
    )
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


def test_a_folder_that_a_study_refuses_fails_under_a_red_banner(folder, run):
    site(folder, None, [f"benign/{n}.png" for n in range(6)])
    result = run("--json", code=1)
    assert 'class="banner bad"' in Path(result["report"]).read_text()
    assert fix_list(result)[0]["action"] == "must fix"
    site(folder, None, [f"benign/{n}.png" for n in range(10)])
    assert 'class="banner bad"' not in Path(run("--json")["report"]).read_text()


def test_without_a_home_no_pixels_stay_but_in_the_report(folder, tmp_path, run, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    site(folder, None, [f"benign/{n}.png" for n in range(10)])
    assert Path(run("--json")["report"]).is_relative_to(tmp_path / "fedward-checks")
    assert not (tmp_path / "user-cache").exists() and not list(scratch.iterdir())


def test_definitions_stand_beside_the_site_s_words(folder, tmp_path, run):
    with (tmp_path / "study.yaml").open("a") as study:
        study.write("definitions: {malignant: Proven by biopsy.}")
    site(folder, "file,label\na.png,4c", site_file="labels: {4c: malignant, 5: malignant}")
    assert "malignant: Proven by biopsy. At this site: '4c', '5'." in run(code=1)
    page = Path(run("--json", code=1)["report"]).read_text()
    assert "Proven by biopsy.</td><td>&#39;4c&#39;" in page


def test_names_cannot_steer_or_crash_a_latin_1_terminal(folder, tmp_path, run):
    site(folder, "file,label\na.png,złośliwy\n\x1b[2Jgone.png,benign")
    command = [sys.executable, "-m", "fedward", "check", folder, "--study", "study.yaml"]
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (1, b"")
    assert rb"z\u0142o\u015bliwy" in done.stdout and rb"\x1b[2Jgone" in done.stdout


def test_every_command_s_console_shows_control_characters_as_text():
    with console.out.capture() as captured:
        console.out.print("a\x1b]0;title\x07\u202eb\nc")
    assert captured.get() == "a\\x1b]0;title\\x07\\u202eb\nc\n"
