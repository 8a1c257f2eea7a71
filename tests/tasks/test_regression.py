"""A real study of a number in the millions, and how sheets and study files give numbers."""

import shutil

import numpy as np
import onnxruntime
import pytest
from pydantic import ValidationError

import fedward
from fedward_client.calibration.site import SiteCalibration
from fedward_client.consent.overlap import Disclosure
from fedward_client.data.load import load_site
from fedward_client.data.study_data import StudyData
from fedward_client.evaluation.gain import GAIN_FILE, Gain
from fedward_client.home import SiteHome
from fedward_client.inference.decision_rule import rule_for
from fedward_client.inference.export import export
from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_core.study.release import read_release
from fedward_strategies.recipes.study_file import new_study
from tests.support.command import read_rows
from tests.tasks import hearts
from tests.tasks.hearts import FRACTION, OUTLINES, WEIGHT, results_of, study_folder, value_of

GUESSING = 4e5
"""The mean error of always answering the median."""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return hearts.three_sites(tmp_path_factory.mktemp("hearts"))


@pytest.fixture(scope="module")
def run(sources, tmp_path_factory):
    return hearts.finished(tmp_path_factory.mktemp("weight"), sources, WEIGHT, pooled=True)


def test_a_frozen_head_learns_the_number_and_passes_its_audit(run):
    manifest = read_release(run.release).manifest
    assert not manifest.unfit_reasons and hearts.audited(run).ok
    assert value_of(results_of(run).figures, "mae") < 0.7 * GUESSING
    assert 0.02 * GUESSING < value_of(manifest.evaluation.figures, "mae") < 0.8 * GUESSING
    assert value_of(Gain.load(study_folder(run).path / GAIN_FILE).alone, "mae") < GUESSING
    summary = hearts.summary_of(run)
    assert summary["mae"] == value_of(results_of(run).figures, "mae") and summary["coverage"] > 0.5
    assert summary["pooled"][0]["estimate"]["value"] < 0.7 * GUESSING


def test_each_patient_gets_one_value_with_an_interval(run, later, tmp_path):
    model = fedward.load(run.release, home=run.site("large").path)
    predictions = model.predict(later)
    predictions.write_csv(tmp_path / "rows.csv")
    predictions.write_answers(tmp_path / "answers.csv")
    true = {row["patient"]: float(row["grams"]) for row in read_rows(later / "labels.csv")}
    answers, rows = read_rows(tmp_path / "answers.csv"), read_rows(tmp_path / "rows.csv")
    held = [float(a["low"]) <= true[a["patient"]] <= float(a["high"]) for a in answers]
    assert len(held) == 24 and np.mean(held) >= 0.6
    assert rows[0]["value"] == rows[1]["value"] == answers[0]["value"] and "decision" not in rows[0]
    with pytest.raises(InputError, match="draws no outlines"):
        predictions.write_masks(tmp_path)

    files = [later / f"p9-{n}_{phase}.png" for phase in ("ED", "ES") for n in (0, 1)]
    assert model.predict(files[0], explain=tmp_path / "why").rows[0].details["pictures"]
    release = read_release(run.release)
    export(release, b"", rule_for(release.manifest, run.site("large").path), tmp_path / "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    inputs = {"pixels": np.array(list(map(model.pixels, files))), "unit": np.array([7, 3, 7, 3])}
    whose = [next(a for a in answers if a["patient"] == file.name[:4]) for file in files]
    for name, found in zip(("value", "high"), session.run(["value", "high"], inputs), strict=True):
        assert found == pytest.approx([float(each[name]) for each in whose], rel=1e-4)


def test_a_network_that_learnt_nothing_is_unfit_and_bounds_nothing(sources, later, tmp_path):
    untrained = {"trainable": "all", "pooling": [], "rounds": 2, "learning_rate": 1e-9}
    written = WEIGHT | untrained | {"target": "ef", "positive": {"at_least": 50}, "patience": 1}
    run = hearts.finished(tmp_path, sources, written | {"compare_alone": False})
    assert "better than chance" in read_release(run.release).manifest.unfit_reasons[0]
    (row,) = fedward.load(run.release).predict(later / "p9-0_ED.png").rows
    assert (row.decision, row.refer, row.low, row.high) == ("cannot assess", True, None, None)


def test_drift_counts_a_number_without_an_interval_as_referred(run, later, tmp_path):
    home = shutil.copytree(run.site("large").path, tmp_path / "home")
    assert fedward.drift(later, home=home).referred.value < 0.5
    path = SiteHome(home).studies()[0].calibration
    SiteCalibration.load(path).model_copy(update={"unfit_reasons": ("It failed.",)}).save(path)
    assert all(row.refer for row in fedward.load(run.release, home=home).predict(later).rows)
    assert fedward.drift(later, home=home).referred.value == 1


@pytest.mark.parametrize("written", [WEIGHT, OUTLINES | {"classes": ["ventricle"]}])
def test_a_corrected_number_or_outline_makes_a_study_a_risky_repeat(run, tmp_path, written):
    folder, study = hearts.write_stills(tmp_path / "site", 3, 10), new_study(**written)
    charter = read_release(run.release).manifest.charter.model_copy(update={"study": study})

    def summed():
        data = StudyData(load_site(folder, study, tmp_path / "cache"), study)
        return Disclosure.of(charter, data).data

    before = summed()
    assert summed() == before
    hearts.rewrite(folder, lambda rows: [row.update(grams=3e6) for row in rows[:2]])
    shutil.copy(folder / "masks/p3-0_ES.png", folder / "masks/p3-0_ED.png")
    assert summed() != before


def test_a_sheet_gives_numbers_as_people_write_them(tmp_path):
    folder, study = hearts.write_stills(tmp_path / "site", 3, 3), new_study(**FRACTION)

    def numbers(*cells):
        hearts.rewrite(
            folder, lambda rows: [r.update(ef=c) for r, c in zip(rows, cells, strict=True)]
        )
        return [(e.number, e.labels) for e in load_site(folder, study, tmp_path / "cache").examples]

    assert numbers("40", "", "55,5", "55.5 %", "n/a", "") == [
        *[(40, (0,))] * 2,
        *[(55.5, ())] * 2,
        *[(None, ())] * 2,
    ]
    for first, reason in {"0.4": "in percent", "low": "plain number", "41": "40 and 41"}.items():
        with pytest.raises(InputError, match=reason):
            numbers(first, "40", "", "", "", "")
    other = new_study(**WEIGHT | {"target": "gram"})
    with pytest.raises(InputError, match=r"no column 'gram'.*grams"):
        load_site(folder, other, tmp_path / "cache")
    (folder / "site.yaml").write_text("columns: {target: grams, label: gone}\nlabels: {a: b}")
    assert load_site(folder, other, tmp_path / "cache").examples[0].number > 2e6


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (WEIGHT | {"target": None}, "needs 'target'"),
        (WEIGHT | {"classes": ["a", "b"]}, "no 'classes'"),
        (WEIGHT | {"positive": "high"}, "at_most"),
        (WEIGHT | {"positive": {"at_most": 1, "at_least": 2}}, "either"),
        (WEIGHT | {"epsilon": 3}, "only classification can use 'epsilon'"),
        (WEIGHT | {"recipe": "manet"}, "only classification can use 'recipe'"),
        (OUTLINES | {"positive": "ventricle"}, "no clinical question"),
        (OUTLINES | {"trainable": "head"}, "whole network"),
        (OUTLINES | {"target": "ef"}, "need 'task: regression'"),
        (FRACTION | {"modality": "fundus"}, "modality: echo"),
        (FRACTION | {"positive": {"at_most": 0.4}}, "in percent"),
    ],
)
def test_a_study_file_that_cannot_work_says_why(written, words):
    with pytest.raises(ValidationError, match=words):
        new_study(**written)


def test_a_stored_study_cannot_name_another_question_than_it_asks():
    stored = new_study(**FRACTION).model_dump(mode="json")
    assert Study.model_validate(stored).positive == ("EF at most 40",)
    with pytest.raises(ValidationError):
        Study.model_validate(stored | {"cutoff": {"at_most": 60}})
