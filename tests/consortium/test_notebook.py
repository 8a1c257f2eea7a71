"""The Python API gives what the commands give. The guide's test covers launching and waiting."""

import json
import shutil

import pytest

import fedward
from tests.consortium.hospitals import add_patients

KEYS = {"name": "lumps", "modality": "chest-xray", "classes": ["benign", "malignant"]}


def test_a_simulation_gives_flat_rows_that_agree_with_its_summary(demo, tmp_path):
    out = shutil.copytree(demo, tmp_path / "demo")
    summary = json.loads((demo / "summary.json").read_text())
    sites = {name: demo / "synthetic-data" / name for name in summary["sites"]}
    results = fedward.simulate(demo / "synthetic-data" / "study.yaml", sites, out)
    assert (results.state, results.fit) == ("complete", summary["fit"])
    assert results.release.is_dir() and results.report.is_file()
    losses = [each["training_loss"] for each in summary["rounds"]]
    assert [row["training_loss"] for row in results.curve] == losses
    assert {row["site"] for row in results.figures} == {*sites, "All sites"}
    for rows in (results.figures, results.curve, results.roc):
        assert len({tuple(row) for row in rows}) == 1
        assert all(isinstance(v, str | int | float | None) for r in rows for v in r.values())
    assert fedward.audit(out / "coordinator", release=results.release).ok
    assert not fedward.audit(out / "coordinator", root="0" * 32).ok


def test_a_study_may_be_a_dictionary(tmp_path):
    checked = fedward.check(add_patients(tmp_path / "a", 0, 12), KEYS, out=tmp_path / "check")
    assert checked.ok and checked.counts.patients == 12 and checked.report.is_file()
    with pytest.raises(fedward.InputError, match="rounds: Input should be"):
        fedward.check(tmp_path / "a", KEYS | {"rounds": -1})
    with pytest.raises(fedward.InputError, match="no federation"):
        fedward.launch(KEYS, tmp_path)
