import numpy as np
import pytest

from fedward_client.data import load as loading
from fedward_client.data.load import stream_inputs
from fedward_core.errors import InputError
from tests.client.data.loading import load_inputs, owed
from tests.client.data.made import STUDY, blob, dicom, save, site, speckle


def test_a_sheet_gives_who_and_what_but_no_label(folder, cache):
    save(folder / "m.png", blob())
    save(folder / "c_mask.png", blob(value=0))
    sheet = (
        "file,patient,exam,view,phase,mask,label,split\na.png,p,1,A4C,end-diastole,m.png,odd,odd"
    )
    first, *others = load_inputs([site(folder, sheet)], STUDY.preprocessing, cache).examples
    assert (first.patient, first.exam, first.view, first.phase) == ("p", "1", "4CH", "ED")
    assert first.labels is None
    assert [each.patient for each in others] == [f"{folder}/b.png", f"{folder}/c.png"]


def test_patients_of_two_folders_stay_apart_in_every_part(tmp_path, cache, monkeypatch):
    folders = [site(tmp_path / n, "file,patient\na.png,1\nb.png,2\nc.png,1") for n in "xy"]
    for seed, born in enumerate(["19600101", "19600101", "19710101"]):
        dicom(folders[seed % 2] / f"d{seed}", [speckle(seed)], PatientID="7", PatientBirthDate=born)
    whole = load_inputs(folders, STUDY.preprocessing, cache)
    names = [example.patient for example in whole.examples]
    assert [names.index(name) for name in names] == [0, 1, 0, 3, 4, 5, 6, 5, 3]

    monkeypatch.setattr(loading, "_CHUNK", 2)
    parts = []
    for part in stream_inputs(folders, STUDY.preprocessing):
        assert not any(earlier.cache.exists() for earlier in parts)
        assert all(part.pixels(index).any() for index in range(len(part.examples)))
        parts.append(part)
    owners = parts[-1].owners
    assert [owners[each.file].patient for part in parts for each in part.examples] == names


def test_whatever_a_sheet_lists_and_gives_no_image_is_owed_by_its_patient(folder, cache):
    sheet = "file,patient\na.png,A\ngone.png,A\nIM2,B\nc_lesion.png,C\nshut/1.png,D\nnotes,E"
    site(folder, sheet, ["a.png"])
    (folder / "IM2").write_bytes(b"")
    save(folder / "c_lesion.png", blob(value=0))
    (folder / "notes").mkdir()
    (folder / "notes" / "a.txt").write_text("none")
    dataset = load_inputs([folder], STUDY.preprocessing, cache)
    assert sorted(each.patient for each in owed(dataset)) == list("ABCDE")


def test_a_missing_side_of_a_listed_examination_is_owed(folder, cache):
    dicom(folder / "l", [speckle(0)], AccessionNumber="A1", PatientID="p", ImageLaterality="L")
    site(folder, "accession,side\nA1,L\nA1,R", ())
    dataset = load_inputs([folder], STUDY.preprocessing, cache)
    assert [(each.patient, each.exam) for each in owed(dataset)] == [("p", "A1")]


@pytest.mark.parametrize("rows", ["b.png,B,hard, irregular", "b.png,B,\nb.png,C,", "b.png,1E+11,"])
def test_a_faulty_row_never_lets_the_other_files_decide(folder, cache, rows):
    site(folder, f"file,patient,note\na.png,B,\n{rows}", ["a.png", "b.png"])
    sound, doubted = load_inputs([folder], STUDY.preprocessing, cache).examples
    assert not sound.not_assessable and "row 3" in doubted.not_assessable
    with pytest.raises(InputError, match="row 3"):
        list(stream_inputs([folder], STUDY.preprocessing, grouped=True))


@pytest.mark.parametrize(
    ("headers", "sheet", "people"),
    [
        ([{"StudyInstanceUID": f"1.{n}"} for n in range(10)], None, 10),
        ([{"PatientBirthDate": born} for born in ("", "19500101", "19800101")], None, 3),
        ([{"IssuerOfPatientID": issuer} for issuer in ("", "A", "B")], None, 3),
        ([{}, {}], "file,patient\n0,case-1", 1),
        ([{"AccessionNumber": "A1"}, {"AccessionNumber": "A1", "PatientID": ""}], None, 1),
    ],
)
def test_prediction_knows_patients_by_the_study_s_rule(folder, cache, headers, sheet, people):
    for seed, header in enumerate(headers):
        dicom(folder / str(seed), [speckle(seed)], **{"PatientID": "12345"} | header)
    dataset = load_inputs([site(folder, sheet, ())], STUDY.preprocessing, cache)
    assert len({example.patient for example in dataset.examples}) == people


def test_what_must_get_no_diagnosis_is_told_from_clutter(folder, cache):
    dicom(folder / "breast", [speckle(0)], BodyPartExamined="BREAST")
    dicom(folder / "ct", [speckle(1)], Modality="CT")
    dicom(folder / "liver", [speckle(2)], BodyPartExamined="LIVER")
    dicom(folder / "mamma", [speckle(3)], BodyPartExamined="MAMMA")
    dicom(folder / "blank", [np.zeros((72, 96), np.uint8)], PatientID="p")
    (folder / "notes.txt").write_text("none")
    dataset = load_inputs([folder], STUDY.preprocessing, cache)
    reasons = [example.not_assessable.partition(",")[0] for example in dataset.examples]
    assert reasons == ["", "of DICOM modality CT", "of the body part LIVER", ""]
    assert [(each.file, each.patient) for each in owed(dataset)] == [(f"{folder}/blank", "p")]
