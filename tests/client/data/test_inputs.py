import numpy as np

from fedward_client.data import load as loading
from fedward_client.data.load import load_inputs, stream_inputs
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
        assert part.pixels(0).any()
        parts.append(part)
    assert [example for part in parts for example in part.examples] == whole.examples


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
    assert [(each.file, each.patient) for each in dataset.unreadable] == [(f"{folder}/blank", "p")]
