"""The clinical question, from a study file to the answers that a clinic reads."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict
from io import StringIO
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import fedward
from fedward.cli import main
from fedward.simulation.output import Output
from fedward_client.evaluation.results import SiteResults
from fedward_client.home import SiteHome
from fedward_client.inference.model import Model
from fedward_core.files import write_csv
from tests.client.data.made import dicom
from tests.support.command import COMMAND, read_rows
from tests.support.small_study import TINY, without_processes

SIDE, RADIUS = 64, 13
COLUMNS = ("file", "label", "patient", "exam", "reader", "mask")
STUDY = TINY | {"name": "masses", "classes": ["normal", "mass"], "positive": "mass"}
STUDY |= {"trainable": "head", "pooling": ["mean"], "rounds": 6, "compare_alone": False}
SIZES = {"a": 36, "b": 18, "c": 18}


def command(*arguments):
    """`fedward`, in this process, since another would spend seconds on loading PyTorch."""
    out, err, handler = StringIO(), StringIO(), signal.getsignal(signal.SIGTERM)
    with (
        mock.patch.object(sys, "argv", ["fedward", *map(str, arguments)]),
        without_processes(),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    signal.signal(signal.SIGTERM, handler)
    return SimpleNamespace(code=ended.value.code, out=out.getvalue(), err=err.getvalue())


def scan(random, contrast):
    """Grainy tissue with a disc that is brighter by `contrast`, and where the disc is."""
    grain = gaussian_filter(random.normal(size=(SIDE, SIDE)), 1)
    centre = random.integers(RADIUS, SIDE - RADIUS, (2, 1, 1))
    disc = np.hypot(*(np.indices(grain.shape) - centre)) <= RADIUS
    grey = 100 + 18 * grain / grain.std() + contrast * disc
    return grey.clip(5, 255).astype(np.uint8), disc


def write_site(folder, seed, patients, *, outlines=False, contrast=None, words=("normal", "mass")):
    """Every other patient is ill, and every third has two views. The two classes overlap.

    The reader finds the masses of every fourth patient alone, and raises no false alarm.
    """
    random, rows = np.random.default_rng(seed), []
    folder.mkdir()
    for n in range(patients):
        ill, patient = n % 2, f"p{seed}-{n}"
        shown = max(random.normal(20 + 70 * ill, 30), 0) if contrast is None else contrast(n)
        for view in range(1 + (n % 3 == 0)):
            image, disc = scan(random, shown)
            file, mask = f"{n}-{view}.png", f"{n}-{view}_mask.png" if outlines and ill else ""
            Image.fromarray(image).save(folder / file)
            if mask:
                Image.fromarray(disc).save(folder / mask)
            rows.append((file, words[ill], patient, f"{patient}-e", words[n % 4 == 1], mask))
    write_csv(folder / "labels.csv", COLUMNS, rows)
    return folder


def simulate(root, folders, **keys):
    (root / "study.yaml").write_text(json.dumps(STUDY | keys))
    sites = (word for each in folders for word in ("--site", f"{each.name}={each}"))
    return command("simulate", root / "study.yaml", *sites, "--out", root / "out", "--repeatable")


def finished(root, folders, *, fit=True, **keys):
    result, output = simulate(root, folders, **keys), Output(root / "out")
    assert result.code == 0, result.err
    summary = json.loads(output.summary.read_text())
    assert (summary["status"], summary["fit"]) == ("complete", fit), summary["unfit_reasons"]
    assert ("The release is UNFIT" in result.out) != fit
    return output


def write_sites(root, **how):
    return [write_site(root / name, n, SIZES[name], **how) for n, name in enumerate(SIZES)]


@pytest.fixture(scope="module")
def by_exam(tmp_path_factory):
    """A lesion finder on a tiny transformer. The small site has no outlines."""
    root, sizes = tmp_path_factory.mktemp("by-exam"), {"large": 80, "b": 30, "c": 30, "small": 14}
    folders = [
        write_site(root / name, n, sizes[name], outlines=name != "small")
        for n, name in enumerate(sizes)
    ]
    transformer = {"model": "test_vit", "image_size": SIDE, "find_lesions": True, "pooling": []}
    return finished(root, folders, unit="exam", **transformer)


@pytest.fixture(scope="module")
def by_patient(tmp_path_factory):
    """Several findings, of which the question names two."""
    root = tmp_path_factory.mktemp("by-patient")
    folders = write_sites(root, words=("scar", "mass|cyst"), contrast=lambda n: 110 * (n % 2))
    findings = {"classes": ["scar", "mass", "cyst"], "positive": ["mass", "cyst"]}
    return finished(root, folders, unit="patient", multi_label=True, sensitivity=0.8, **findings)


@pytest.fixture(scope="module")
def unfit(tmp_path_factory):
    """By image, from labels that the images say nothing of."""
    root = tmp_path_factory.mktemp("unfit")
    return finished(root, write_sites(root, contrast=lambda n: 0), fit=False)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """New patients with two examinations each, from no mass to a plain one, and no labels."""
    folder, random, rows = tmp_path_factory.mktemp("clinic"), np.random.default_rng(9), []
    for n, contrast in enumerate(np.linspace(0, 110, 32)):
        Image.fromarray(scan(random, contrast)[0]).save(folder / f"{n:02}.png")
        rows.append((f"{n:02}.png", f"p{n // 4}", f"e{n // 2}"))
    write_csv(folder / "labels.csv", ("file", "patient", "exam"), rows)
    return folder


def predicted(output, inputs, folder, *options):
    files = folder / "files.csv", folder / "answers.csv"
    result = command(
        "predict", output.release, inputs, "--csv", files[0], "--answers", files[1], *options
    )
    assert result.code == 0, result.err
    return *map(read_rows, files), result


def results_of(output, site):
    return SiteResults.load(output.site(site).studies()[0].results)


@pytest.mark.parametrize(
    ("study", "files", "named"), [("by_exam", 2, ["mass"]), ("by_patient", 4, ["mass", "cyst"])]
)
def test_a_unit_gets_one_answer_from_all_its_files(request, study, files, named, clinic, tmp_path):
    rows, answers, _ = predicted(request.getfixturevalue(study), clinic, tmp_path)
    assert (len(rows), len(answers)) == (32, 32 // files)
    assert list(answers[0]) == ["patient", "exam", "files", "decision", "p_positive", "reason"]
    for n, answer in enumerate(answers):
        own = rows[n * files : (n + 1) * files]
        assert answer["files"].split("|") == [row["file"] for row in own]
        assert answer["patient"] == f"p{n * files // 4}"
        assert answer["exam"] == (f"e{n}" if study == "by_exam" else "")
        for row in own:
            assert all(row[key] == answer[key] for key in ("decision", "p_positive"))
            assert (row["refer"] == "false") == (row["decision"] == "negative")
        each = np.array([max(float(row[f"p_{name}"]) for name in named) for row in own])
        odds = np.mean(each / (1 - each))
        assert float(answer["p_positive"]) == pytest.approx(odds / (1 + odds), abs=1e-6)
    assert (answers[0]["decision"], answers[-1]["decision"]) == ("negative", "positive")


def test_python_the_terminal_and_json_give_the_same_answers(by_exam, clinic):
    home = by_exam.site("large").path
    answers = fedward.load(by_exam.release, home=home).predict(clinic).answers
    assert all(isinstance(each, fedward.Answer) for each in answers)
    in_order = [each.decision for each in sorted(answers, key=lambda each: each.p_positive)]
    decided = [each for each in in_order if each != "cannot assess"]
    assert decided == sorted(decided, key=["negative", "undecided", "positive"].index)
    assert set(decided) == {"negative", "undecided", "positive"}

    as_json = json.loads(command("predict", by_exam.release, clinic, "--home", home, "--json").out)
    assert as_json["answers"] == json.loads(json.dumps([asdict(each) for each in answers]))
    said = command("predict", by_exam.release, clinic, "--home", home)
    assert "p0 e0: negative, ruled out" in said.out and "p7 e15: positive, work up" in said.out
    assert "at least 95% of patients with mass are not ruled out" in said.err


def test_one_file_that_cannot_be_judged_leaves_its_unit_without_a_diagnosis(by_exam, tmp_path):
    folder, random = tmp_path / "scans", np.random.default_rng(10)
    healthy = scan(random, 0)[0]
    dicom(folder / "other.dcm", [healthy], Modality="CT")
    (folder / "unreadable.png").write_bytes(b"\x89PNG\r\n\x1a\nno image")
    (folder / "alone.png").write_bytes(b"\x89PNG\r\n\x1a\nnor this")
    Image.fromarray(0 * healthy).save(folder / "black.png")
    colours = random.integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(colours).resize((SIDE, SIDE)).save(folder / "unfamiliar.png")
    Image.fromarray(healthy).save(folder / "sound.png")
    sheet = [(path.name, path.stem, "e") for path in folder.iterdir()]
    for _, patient, _ in [row for row in sheet if row[1] != "alone"]:
        Image.fromarray(scan(random, 0)[0]).save(folder / f"beside-{patient}.png")
        sheet.append((f"beside-{patient}.png", patient, "e"))
    write_csv(folder / "labels.csv", ("file", "patient", "exam"), sheet)

    rows, answers, _ = predicted(by_exam, folder, tmp_path)
    answers = {each["patient"]: each for each in answers}
    assert answers.pop("sound")["decision"] == "negative"
    assert answers.keys() == {"other", "unreadable", "alone", "black", "unfamiliar"}
    for patient, answer in answers.items():
        assert answer["decision"] == "cannot assess" and f"/{patient}." in answer["reason"]
        assert (answer["p_positive"] == "") == (patient == "alone")
    others = [row for row in rows if "sound" not in row["file"]]
    assert {(row["decision"], row["refer"]) for row in others} == {("cannot assess", "true")}
    with pytest.raises(fedward.InputError, match="of DICOM modality CT"):
        fedward.load(by_exam.release).pixels(folder / "other.dcm")
    assert len(others) == 6 and all(0 < float(row["p_mass"]) < 1 for row in others)


def test_fedward_home_gives_a_sites_own_thresholds_only_if_it_has_some(
    by_exam, unfit, clinic, monkeypatch
):
    def answer(*options):
        said = command("predict", by_exam.release, clinic / "12.png", "--json", *options)
        return json.loads(said.out), "from FEDWARD_HOME" in said.err

    home = by_exam.site("large").path
    (shared, _), (own, _) = answer(), answer("--home", home)
    assert own != shared
    monkeypatch.setenv("FEDWARD_HOME", str(home))
    assert answer() == (own, True)
    for other in (by_exam.coordinator, unfit.site("a")):
        monkeypatch.setenv("FEDWARD_HOME", str(other.path))
        assert answer() == (shared, False)
        assert "no thresholds for this release" in answer("--home", other.path)[0]["error"]


def test_the_summary_counts_the_answers_that_predict_gives(by_exam):
    home, data = by_exam.site("large"), by_exam.path.parent / "large"
    tested = {row["patient"] for row in read_rows(home.splits) if row["split"] == "test"}
    answers = fedward.load(by_exam.release, home=home.path).predict(data).answers
    calls = defaultdict(list)
    for each in (each for each in answers if each.patient in tested):
        calls[int(each.patient.split("-")[1]) % 2].append(each.decision)
    well, ill = np.array(calls[0]), np.array(calls[1])
    figures = json.loads(by_exam.summary.read_text())["sites"]["large"]["decision"]
    assert figures.pop("auc") > 0.75
    assert figures == pytest.approx(
        {
            "sensitivity": np.mean(ill != "negative"),
            "cleared": np.mean(well == "negative"),
            "undecided": np.mean(~np.isin([*well, *ill], ["negative", "positive"])),
        }
    )


def test_the_readers_are_compared_on_the_same_patients(by_exam):
    home, results = by_exam.site("large"), results_of(by_exam, "large")
    tested = {row["patient"] for row in read_rows(home.splits) if row["split"] == "test"}
    found = [number % 4 == 1 for each in tested if (number := int(each.split("-")[1])) % 2]
    readers, model = results.reader.readers, results.reader.model
    assert (readers.sensitivity.value, readers.cleared.value) == pytest.approx((np.mean(found), 1))
    assert model == results.decision
    difference = results.reader.sensitivity_difference
    assert difference.value == pytest.approx(model.sensitivity.value - np.mean(found))
    assert difference.low < difference.value < difference.high and difference.patients == len(found)


def test_a_small_site_is_told_its_weaker_promise(by_exam):
    large, small = (results_of(by_exam, site).promise for site in ("large", "small"))
    assert large.patients >= large.needed == 19 and large.assured == 0.95
    assert 0 < small.patients < 19 and small.rules_out and small.assured < 0.9
    home = by_exam.site("small").path
    usual, strict = (fedward.load(by_exam.release, home=home, strict=e) for e in (False, True))
    assert f"have {small.patients}, need 19" in usual.notes[0]
    assert f"count on only {small.assured:.0%}" in usual.notes[0]
    assert "nobody is ruled out" in strict.notes[0]
    healthy = [by_exam.path.parent / "small" / f"{n}-0.png" for n in range(0, 14, 2)]
    assert not all(row.refer for row in usual.predict(*healthy).rows)
    assert all(row.refer for row in strict.predict(*healthy).rows)


def test_a_newcomer_with_fainter_masses_gets_a_threshold_that_finds_them(by_exam, tmp_path):
    def faint(n):
        return n % 2 * (15 + n % 30)

    def missed(home):
        answers = fedward.load(by_exam.release, home=home).predict(later).answers
        return sum(int(e.patient.split("-")[1]) % 2 and e.decision == "negative" for e in answers)

    own, later = (write_site(tmp_path / f"{n}", n, 44, contrast=faint) for n in (20, 21))
    said = command("calibrate", by_exam.release, own, "--home", tmp_path / "home")
    assert "Negatives cleared" in said.out and "UNFIT" not in said.out
    promise = SiteResults.load(SiteHome(tmp_path / "home").studies()[0].results).promise
    assert (promise.patients, promise.assured) == (22, 0.95)
    assert "approximate" not in promise.in_words
    assert missed(tmp_path / "home") <= 3 and missed(None) >= 7


def test_a_newcomer_is_told_when_the_model_is_unfit_there_or_anywhere(
    by_exam, unfit, clinic, tmp_path
):
    backwards = write_site(tmp_path / "own", 22, 40, words=("mass", "normal"))
    for output, folder, reason in ((by_exam, backwards, "backwards"), (unfit, clinic, "chance")):
        said = command("calibrate", output.release, folder, "--home", tmp_path / reason)
        assert said.code == 0 and "UNFIT" in said.out and reason in said.out
        (row,) = (
            fedward.load(output.release, home=tmp_path / reason).predict(clinic / "00.png").rows
        )
        assert (row.decision, row.refer) == ("cannot assess", True)


def test_a_drift_check_with_labels_tells_when_disease_is_missed(by_exam, tmp_path):
    home = by_exam.site("large").path
    usual = fedward.drift(write_site(tmp_path / "usual", 30, 30), home=home)
    assert (usual.coverage.decision.positives, usual.coverage.decision.negatives) == (15, 15)
    assert not usual.promise_failed
    hidden = fedward.drift(write_site(tmp_path / "hidden", 31, 30, contrast=lambda n: 0), home=home)
    assert hidden.coverage.decision.sensitivity.value < 0.5
    assert hidden.promise_failed and hidden.headline == "Promise failed"


def test_the_lesion_finder_points_at_the_mass_though_a_site_had_no_outlines(by_exam, tmp_path):
    steps = by_exam.coordinator.path.glob("studies/*/steps/locate-0001/*.upload")
    assert {path.stem for path in steps} == {"large", "b", "c"}
    random, discs = np.random.default_rng(11), {}
    for n in range(6):
        image, discs[tmp_path / f"{n}.png"] = scan(random, 100)
        Image.fromarray(image).save(tmp_path / f"{n}.png")
    rows = fedward.load(by_exam.release).predict(*discs, explain=tmp_path / "why").rows
    for row, disc in zip(rows, discs.values(), strict=True):
        x0, y0, x1, y1 = row.details["explanations"][0]["box"]
        assert disc[(y0 + y1) // 2, (x0 + x1) // 2]
        assert disc[y0:y1, x0:x1].mean() > 3 * disc.mean()


def test_onnx_gives_the_same_decisions(by_exam, clinic, tmp_path):
    home = by_exam.site("large").path
    result = command("export", by_exam.release, "--home", home, "--out", tmp_path / "onnx")
    assert result.code == 0, result.err
    described = json.loads((tmp_path / "onnx" / "model.json").read_text())
    assert (described["positive"], described["unit"], described["fit"]) == (["mass"], "exam", True)
    assert described["notes"][0].startswith("The input `unit` numbers each example's examination")
    assert described["notes"][0] in result.err
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    model, seen = fedward.load(by_exam.release, home=home), set()
    answers = model.predict(clinic).answers[1::2]
    # One batch for all: every examination's first view, and then every second view.
    pixels = np.stack([model.pixels(each.files[view]) for view in (0, 1) for each in answers])
    with pytest.raises(ValueError, match=r"\['unit'\]\) are missing"):
        session.run(None, {"pixels": pixels})
    inputs = {"pixels": pixels, "unit": np.tile(2**40 - np.arange(len(answers)), 2)}
    found = session.run(["decision", "p_positive", "refer"], inputs)
    for number, answer in enumerate(answers):
        calls, probability, refer = (each[number :: len(answers)] for each in found)
        assert [described["decisions"][each] for each in calls] == [answer.decision] * 2
        assert probability == pytest.approx([answer.p_positive] * 2, abs=1e-3)
        assert refer.tolist() == [answer.decision != "negative"] * 2
        is_ruled_out = answer.p_positive < described["negative_below"]
        assert answer.reason or is_ruled_out == (answer.decision == "negative")
        seen.add(answer.decision)
    assert seen >= {"negative", "positive"}


def test_an_unfit_release_is_complete_and_refers_every_image(unfit, clinic, tmp_path):
    (reason,) = json.loads(unfit.summary.read_text())["unfit_reasons"]
    assert "better than chance" in reason
    for options in ((), ("--home", unfit.site("a").path)):
        rows, answers, result = predicted(unfit, clinic, tmp_path, *options)
        assert [each["files"] for each in answers] == [row["file"] for row in rows]
        assert {each["reason"] for each in answers} == {"the model is unfit"}
        told = {(row["decision"], row["refer"], row["set"]) for row in rows}
        assert told == {("cannot assess", "true", "normal|mass")}
        assert all(float(row["p_positive"]) == pytest.approx(float(row["p_mass"])) for row in rows)
        assert reason in result.err


def test_swapped_labels_at_one_site_stop_the_study(tmp_path):
    usual, swapped = ("normal", "mass"), ("mass", "normal")
    folders = [
        write_site(tmp_path / f"s{n}", n, size, words=words, contrast=lambda n: 110 * (n % 2))
        for n, (size, words) in enumerate([(36, usual), (36, usual), (24, swapped)])
    ]
    result = simulate(tmp_path, folders)
    assert result.code == 1 and "labels disagree" in result.err
    assert not Output(tmp_path / "out").release.exists()


def test_a_study_without_a_question_keeps_its_columns_and_has_no_answers(lesions, clinic, tmp_path):
    arguments = ("predict", lesions.release, clinic / "00.png")
    assert command(*arguments, "--csv", tmp_path / "p.csv").code == 0
    assert list(read_rows(tmp_path / "p.csv")[0]) == [
        *("file", "prediction", "set", "refer", "p_normal", "p_benign", "p_malignant"),
        *("uncertainty", "unfamiliar"),
    ]
    result = command(*arguments, "--answers", tmp_path / "answers.csv")
    assert result.code == 2 and "asks no clinical question" in result.err


@pytest.mark.parametrize("option", ["--csv", "--answers"])
def test_a_file_that_cannot_be_written_is_refused_first(by_exam, clinic, tmp_path, option):
    (tmp_path / "file").touch()
    with mock.patch.object(Model, "predict") as predict:
        for path in (tmp_path, tmp_path / "file" / "p.csv"):
            result = command("predict", by_exam.release, clinic, option, path)
            assert result.code == 2 and f"Cannot write {path}" in result.err
    predict.assert_not_called()


def test_sigterm_leaves_no_pixels_behind(by_exam, clinic, tmp_path):
    arguments = [*COMMAND, "predict", by_exam.release, *[clinic] * 100]
    with subprocess.Popen(arguments, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        while len(list(tmp_path.glob("fedward-*/**/*"))) < 5:
            assert process.poll() is None, "it ended before any pixels were seen"
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == 130
    assert not list(tmp_path.glob("fedward-*"))
