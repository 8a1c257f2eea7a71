"""The objects that answer an examination, for predictions that are made up."""

from dataclasses import dataclass
from types import SimpleNamespace

import highdicom
import numpy as np
import pydicom
import pytest

from fedward_client.inference.results import Answer, Prediction, Predictions
from fedward_client.pacs.assessment import assess
from fedward_client.pacs.results import results_of
from fedward_core.errors import InputError
from fedward_strategies.recipes.study_file import new_study
from tests.support.dicom_peers import image, items_of, values_of
from tests.support.dicom_tools import dsrdump, needs_dicom_tools, validator_errors

CLASSES = ("benign", "malignant")
PIXELS = np.random.default_rng(0).integers(0, 200, (40, 56), np.uint8)
OUTLINE = np.zeros(PIXELS.shape, np.uint8)
OUTLINE[5:15, 8:30], OUTLINE[20:33, 35:50] = 1, 2

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


@dataclass(frozen=True)
class Outlined(Prediction):
    outline: np.ndarray | None = None


@pytest.fixture
def answered(tmp_path):
    """Each result's dataset and path, by modality, where the model gives this `decision`."""

    def answer(decision, images=None, *, missing=0, unfit=(), replaces=None, **of_each_row):
        question = {"positive": "malignant", "unit": "exam"} if decision else {}
        study = new_study(name="lumps", modality="ultrasound", classes=CLASSES, **question)

        def predict(*paths):
            if decision == "nothing usable":
                raise InputError("There is no usable image.", "")
            files = tuple(path.as_posix() for path in paths)
            row = {"prediction": ("benign",), "set": ("benign",), "refer": False, "details": {}}
            row |= {"probabilities": {"benign": 0.875, "malignant": 0.125}, "uncertainty": 0}
            row |= {"unfamiliar": False, "undecided": (), "decision": decision} | of_each_row
            answers = [Answer("p", "e", files, decision, 0.125, f"{files[0]}: odd")] * bool(
                decision
            )
            rows = [Outlined(file, **row) for file in files]
            return Predictions(study, rows, (), ["malignant: too few patients."], answers)

        files = []
        for each in images or [image(7, 1, PIXELS), image(7, 2, PIXELS)]:
            files.append(tmp_path / f"{each.InstanceNumber}.dcm")
            each.save_as(files[-1], enforce_file_format=True)
        charter = SimpleNamespace(study=study)
        manifest = SimpleNamespace(charter=charter, unfit_reasons=unfit, digest=lambda: "ab" * 32)
        assessment = assess(SimpleNamespace(predict=predict), manifest, files, missing)
        found = {}
        for uid, content in results_of(assessment, replaces).files.items():
            (path := tmp_path / uid).write_bytes(content)
            dataset = pydicom.dcmread(path)
            found[dataset.Modality] = dataset
        return found

    return answer


@pytest.mark.parametrize("decision", ["negative", "positive", "undecided"])
def test_the_report_carries_the_decision_and_is_marked_as_research(answered, decision):
    results = answered(decision)
    report = results["SR"]
    assert values_of(report, "Decision") == [decision]
    assert values_of(report, "Probability of malignant") == [0.125]
    assert len(values_of(report, "Source of Measurement")) == 2
    assert values_of(report, "Summary image") == [results["OT"].SOPInstanceUID]
    assert "not for clinical use" in values_of(report, "Intended use")[0]
    assert report.VerificationFlag == "UNVERIFIED"
    for each in results.values():
        assert (each.ContentQualification, each.SeriesDescription[:8]) == ("RESEARCH",) * 2


@pytest.mark.parametrize(
    ("decision", "how", "reason"),
    [
        ("cannot assess", {}, "Image 1 of series 1: odd."),
        (None, {"unfamiliar": True}, "unlike those"),
        ("positive", {"unfit": ["It is no better than chance."]}, "no better than chance"),
        ("negative", {"missing": 1}, "Images are missing"),
        ("nothing usable", {}, "not a usable examination image"),
        ("positive", {"images": [image(7, 1, PIXELS, Modality="CT")]}, "modality is CT"),
    ],
)
def test_what_cannot_be_assessed_gets_no_diagnosis(answered, decision, how, reason):
    results = answered(decision, outline=OUTLINE, **how)
    said = str(list(items_of(results["SR"])))
    assert set(values_of(results["SR"], "Decision")) == {"cannot assess"} and reason in said
    assert not any(word in said for word in (*CLASSES, "Probability", "negative", "positive"))
    assert "SEG" not in results


def test_without_a_question_each_image_gets_its_set(answered):
    report = answered(None, refer=True, set=CLASSES)["SR"]
    assert values_of(report, "Summary") == ["2 images: 2 refer."]
    assert values_of(report, "Probability of benign") == [0.875] * 2
    assert "Not ruled out: benign, malignant." in values_of(report, "Meaning")[0]


def test_results_repeat_the_patient_as_the_scanner_wrote_it(answered):
    odd = {"SpecificCharacterSet": "ISO_IR 144", "PatientName": "Тест^Ю", "PatientSex": "U"}
    odd |= {"StudyDate": "2027.01.01", "IssuerOfPatientID": "NORTH"}
    source = image(7, 1, PIXELS, **odd)
    del source.AccessionNumber
    results = answered("positive", [source], outline=OUTLINE)
    assert results.keys() == {"SR", "OT", "SEG"}
    for each in results.values():
        for keyword in (*[*odd][1:], "PatientID", "StudyInstanceUID"):
            assert str(each.get(keyword)) == str(source.get(keyword))


def test_a_retired_class_is_answered_like_any(answered):
    retired = image(7, 1, PIXELS, SOPClassUID="1.2.840.10008.5.1.4.1.1.6")
    stored = answered("positive", [retired], outline=OUTLINE)["SEG"]
    assert stored.SourceImageSequence[0].ReferencedSOPClassUID == retired.SOPClassUID


def test_outlines_of_another_size_are_left_out_and_the_report_says_so(answered):
    report = answered("positive", outline=OUTLINE[1:])["SR"]
    assert values_of(report, "Decision") == ["positive"]
    assert "could not be stored" in values_of(report, "Comment")[-1]


def loop():
    frames = image(7, 1, PIXELS, SOPClassUID=pydicom.uid.UltrasoundMultiFrameImageStorage)
    frames.NumberOfFrames, frames.PixelData = 3, frames.PixelData * 3
    return frames, np.stack([0 * OUTLINE, OUTLINE, 0 * OUTLINE])


def test_outlines_come_back_from_the_segmentation_and_show_in_the_summary(answered):
    source = image(7, 1, PIXELS)
    results = answered("positive", [source], outline=OUTLINE)
    stored = highdicom.seg.segread(results["SEG"].filename)
    labels = stored.get_pixels_by_source_instance([source.SOPInstanceUID], combine_segments=True)
    assert np.array_equal(labels[0], OUTLINE)
    assert [each.SegmentLabel for each in stored.SegmentSequence] == list(CLASSES)
    plain = answered("positive", [source])["OT"].pixel_array
    assert (results["OT"].pixel_array != plain).any(axis=2).sum() > 200


@pytest.mark.parametrize("frame", range(3))
def test_the_summary_shows_a_frame_of_a_loop_that_has_an_outline(answered, frame):
    source, outlines = loop()
    drawn = answered("positive", [source], outline=np.roll(outlines, frame, axis=0))["OT"]
    plain = answered("positive", [source])["OT"].pixel_array
    assert (drawn.pixel_array != plain).any(axis=2).sum() > 200


@pytest.mark.parametrize(
    ("low", "missing", "decision"), [(2.0, 0, "decided"), (None, 0, "refer"), (2.0, 1, "refer")]
)
def test_a_number_is_decided_only_with_its_interval_and_all_its_images(
    tmp_path, low, missing, decision
):
    study = new_study(name="w", modality="ultrasound", task="regression", target="kg", unit="exam")
    image(7, 1, PIXELS, Modality="us").save_as(path := tmp_path / "a", enforce_file_format=True)
    answer = Answer("p", "e", (str(path),), "measured", None, "", 3.0, low, low and 4.0)
    model = SimpleNamespace(predict=lambda _: Predictions(study, (), (), (), [answer]))
    manifest = SimpleNamespace(charter=SimpleNamespace(study=study), unfit_reasons=())
    (finding,) = assess(model, manifest, [path], missing).findings
    assert finding.decision == decision and finding.text.startswith("Measured: ")


def test_a_loops_outlines_name_their_frame(answered):
    source, outlines = loop()
    stored = highdicom.seg.segread(answered("positive", [source], outline=outlines)["SEG"].filename)
    labels = stored.get_pixels_by_source_frame(source.SOPInstanceUID, [2], combine_segments=True)
    assert np.array_equal(labels[0], OUTLINE)


@needs_dicom_tools
@pytest.mark.parametrize("given", [(image(7, 1, PIXELS), OUTLINE), loop()], ids=["still", "loop"])
def test_the_validator_accepts_every_kind_of_object(answered, given):
    results = answered("positive", given[:1], outline=given[1], replaces=("2.25.1", "2.25.2"))
    assert {kind: validator_errors(each.filename) for kind, each in results.items()} == {
        kind: [] for kind in ("SEG", "OT", "SR")
    }
    assert "Work up for malignant" in dsrdump(results["SR"].filename)
