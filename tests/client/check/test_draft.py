"""Folders that are laid out as well-known public data sets are, with made-up images."""

from pathlib import Path

import pytest
import yaml

from fedward_client.check.draft import draft_site_file
from fedward_client.data.decoded import DecodeFailure
from fedward_client.data.scan_folder import Export
from tests.client.data.made import STUDY, site

TWELVE = range(12)


@pytest.fixture
def drafted(folder, tmp_path, run):
    """Check the folder, fill in the draft's open places in turn, and check again with it."""

    def drafted(study, files, sheets, answers, code=1):
        (tmp_path / "study.yaml").write_text(f"name: s\nmodality: chest-xray\n{study}")
        site(folder, None, files)
        for name, lines in sheets.items():
            (folder / name).write_text("\n".join(lines))
        run("--out", tmp_path / "out", code=code)
        draft = tmp_path / "out" / "site-draft.yaml"
        text = "".join(line for line in draft.read_text().splitlines(True) if line[0] != "#")
        if answers:
            run("--site-file", draft, "--json", code=2)
        for answer in answers:
            text = text.replace("'?'", answer, 1).replace("LIMIT", "40")
        Path(draft).write_text(text)
        return run("--json", "--site-file", draft)

    return drafted


def test_grades_in_a_sheet_of_its_own_name_beside_others(drafted):
    names = [f"{n:x}c0ffee" for n in TWELVE]
    files = [f"train_images/{name}.png" for name in names] + ["test_images/t1.png"]
    sheets = {
        "train.csv": ["id_code,diagnosis", *(f"{name},{n % 3}" for n, name in enumerate(names))],
        "sample_submission.csv": ["id_code,diagnosis", "t1,0"],
    }
    result = drafted("classes: [no_dr, dr]", files, sheets, ["no_dr", "dr", "dr"])
    assert (result["classes"], result["unlabelled"]) == ({"no_dr": 4, "dr": 8}, 1)


def test_both_eyes_are_named_in_the_file(drafted):
    names = [f"{n}_{eye}" for n in TWELVE for eye in ("left", "right")]
    sheets = {"trainLabels.csv": ["image,level", *(f"{x},{n % 2}" for n, x in enumerate(names))]}
    result = drafted("classes: [no_dr, dr]", [f"{x}.jpeg" for x in names], sheets, ["no_dr", "dr"])
    assert (result["used"], result["patients"]) == (24, 12)


def test_one_row_holds_both_eyes(drafted):
    files = [f"images/{n}_{eye}.jpg" for n in TWELVE for eye in ("left", "right")]
    titles = "ID,Patient Age,Left-Fundus,Right-Fundus,Left-Diagnostic Words,Right-Diagnostic Words"
    words = ["clear", "clear", "bleeds"]
    rows = [f"{n},5{n},{n}_left.jpg,{n}_right.jpg,{words[n % 3]},clear" for n in TWELVE]
    result = drafted(
        "classes: [no_dr, dr]", files, {"labels.csv": [titles, *rows]}, ["no_dr", "dr"], 2
    )
    assert (result["classes"], result["patients"]) == ({"no_dr": 20, "dr": 4}, 12)
    assert result["rows"] == {"total": 12, "used": 12, "skipped": 0, "without_file": 0}


def test_a_measured_value_is_cut_into_classes(drafted):
    rows = [f"0X{n}A,{25.5 + 3 * n},{'TEST' if n > 9 else 'TRAIN'},50" for n in TWELVE]
    sheets = {
        "FileList.csv": ["FileName,EF,Split,FPS", *rows],
        "Tracings.csv": ["FileName,X1,Y1,Frame", *(f"0X{n}A.png,{n},2,3" for n in TWELVE)],
    }
    result = drafted(
        "classes: [low, fair]", [f"V/0X{n}A.png" for n in TWELVE], sheets, ["low", "fair"]
    )
    assert (result["classes"], result["splits"]["test"]) == ({"low": 5, "fair": 7}, 2)


def test_a_column_for_each_finding_in_two_sheets(drafted):
    files = [
        f"{'train' if n < 20 else 'valid'}/patient{n // 2}/study{n % 2}/v.jpg" for n in range(24)
    ]
    rows = [f"Set-v1/{x},{['1.0', '', '-1.0'][n % 3]},{n % 2}.0" for n, x in enumerate(files)]
    sheets = {
        "train.csv": ["Path,Mass,Edema", *rows[:20]],
        "valid.csv": ["Path,Mass,Edema", *rows[20:]],
    }
    result = drafted(
        "classes: [Mass, Edema]\nmulti_label: true", files, sheets, ["present", "absent"]
    )
    assert (result["classes"], result["patients"]) == ({"Mass": 16, "Edema": 12}, 12)
    assert (result["rows"]["used"], result["splits"]["validation"]) == (24, 2)


def test_a_draft_names_the_lesion_model_by_its_whole_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := Path("export")).mkdir()
    (folder / "labels.csv").write_text("file,label\n1.png,B\n2.png,M\n")
    (folder / "site.yaml").write_text("lesion_model: {release: ../finder, classes: [mass]}")
    readings = dict.fromkeys(("1.png", "2.png"), DecodeFailure(reason="unread"))
    text = draft_site_file(folder, Export.at(folder, None), readings, STUDY, labelled=True)
    named = Path(yaml.safe_load(text)["lesion_model"]["release"])
    assert named.is_absolute() and named.resolve() == (tmp_path / "finder").resolve()
