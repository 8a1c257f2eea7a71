"""Stored releases verify, and predict what they predicted when they were written."""

import csv
import json

import pytest

import fedward

OF_LOOPS = ("chdnet", "triplet")
OF_STILLS = ("fusion", "manet", "mlicp")
STANDARD = ("fine-tuned", "frozen", "personalised", "fedbn", "private", "transformer")
RELEASES = (*OF_LOOPS, *OF_STILLS, *STANDARD, "recalibrated")
CASES = {
    **{name: (f"releases/{name}", None) for name in RELEASES},
    **{f"{name}.north": (f"releases/{name}", "sites/north") for name in RELEASES},
    "fine-tuned.newcomer": ("releases/fine-tuned", "newcomer"),
    "simulated": ("simulation/release", None),
    "simulated.north": ("simulation/release", "simulation/sites/north"),
}
"""A release and a home, by the name of their file of predictions."""


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def assert_same_cell(column, now, then):
    if column == "boxes":
        # Boxes whose scores all but tie may swap places on another processor.
        best = [max(box["score"] for box in json.loads(cell)) for cell in (now, then)]
        assert best[0] == pytest.approx(best[1], abs=2e-3)
    elif column.startswith(("p_", "pvalue_")):
        assert float(now) == pytest.approx(float(then), abs=2e-5), column
    elif column == "uncertainty":
        assert float(now) == pytest.approx(float(then), rel=1e-2, abs=1e-9)
    else:
        assert now == then, column


@pytest.mark.parametrize("name", CASES)
def test_predictions_are_the_stored_ones(name, stored, command, tmp_path):
    release, home = CASES[name]
    inputs = "inputs/loops" if name.startswith(OF_LOOPS) else "inputs/stills"
    at_home = ("--home", home) if home else ()
    command("predict", release, inputs, "--csv", tmp_path / "now.csv", *at_home)

    rows = read_rows(tmp_path / "now.csv"), read_rows(stored / "expected" / f"{name}.csv")
    for now, then in zip(*rows, strict=True):
        for column, cell in then.items():
            assert_same_cell(column, now[column], cell)


def test_python_predicts_the_same(stored):
    model = fedward.load("releases/personalised", home="sites/north")
    rows = read_rows(stored / "expected" / "personalised.north.csv")
    for now, then in zip(model.predict("inputs/stills").rows, rows, strict=True):
        assert now.probabilities["patch"] == pytest.approx(float(then["p_patch"]), abs=2e-5)
        assert "|".join(now.set) == then["set"]


@pytest.mark.parametrize("file", ["release.json", "weights.safetensors", "model-card.md"])
def test_a_changed_byte_is_refused(file, copy_of, change_a_byte):
    release = copy_of("releases/frozen")
    change_a_byte(release / file)
    with pytest.raises(fedward.FedwardError):
        fedward.load(release)


def test_a_changed_study_key_is_refused(copy_of):
    """The file stays well-formed, so only its signature can tell."""
    release = copy_of("releases/frozen")
    signed = (release / "release.json").read_bytes()
    assert b'"cosine"' in signed
    (release / "release.json").write_bytes(signed.replace(b'"cosine"', b'"constant"'))
    with pytest.raises(fedward.FedwardError):
        fedward.load(release)
