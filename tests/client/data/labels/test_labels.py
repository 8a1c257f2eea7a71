import os

import numpy as np
import pytest

from fedward_client.data.load import load_batch
from fedward_core.errors import InputError
from fedward_strategies.recipes.study_file import new_study, read_study
from tests.client.data.loading import load_inputs
from tests.client.data.made import STUDY, dicom, save, site, speckle


def labels(dataset):
    return {example.file: example.labels for example in dataset.examples}


@pytest.fixture
def pacs(folder):
    """Two examinations of one patient, one of another, and a CT slice that came along."""
    for seed, (file, patient, accession, modality) in enumerate(
        [
            ("S1/IM1", "0001234", "123456789012", "US"),
            ("S1/IM2", "0001234", "123456789012", "US"),
            ("S2/IM1", "0001234", "A2", "US"),
            ("S3/IM1", "555", "A3", "US"),
            ("S4/IM1", "555", "A4", "CT"),
        ]
    ):
        ids = {"PatientID": patient, "AccessionNumber": accession, "Modality": modality}
        dicom(folder / file, [speckle(seed)], StudyInstanceUID=f"1.2.{file[1]}", **ids)
    (folder / "S1" / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0")
    return lambda sheet, **options: site(folder, sheet, files=(), **options)


@pytest.mark.parametrize(
    ("column", "name", "files"),
    [
        ("file", "S1", {"S1/IM1", "S1/IM2"}),
        ("file", "s1\\im2", {"S1/IM2"}),
        ("file", "D:\\PACS\\export\\S2\\IM1", {"S2/IM1"}),
        ("file", "./S2/", {"S2/IM1"}),
        ("file", "export/S2/IM1", {"S2/IM1"}),
        ("file", "IM2", {"S1/IM2"}),
        ("file", "A2", {"S2/IM1"}),
        ("file", "555", {"S3/IM1"}),
        ("Accession Number", "123456789012", {"S1/IM1", "S1/IM2"}),
        ("StudyInstanceUID", "1.2.3", {"S3/IM1"}),
        ("patient", "0001234", {"S1/IM1", "S1/IM2", "S2/IM1"}),
    ],
)
def test_a_row_may_name_a_file_a_folder_or_a_dicom_id(pacs, load, column, name, files):
    dataset = load(pacs(f"{column},label\n{name},benign"))
    assert {file for file, label in labels(dataset).items() if label == (1,)} == files
    assert len(dataset.examples) == 4
    assert {skip.file for skip in dataset.skipped} == {"S1/Thumbs.db", "S4/IM1"}


@pytest.mark.parametrize(
    ("column", "name", "reason"),
    [
        ("patient", "1234", "'0001234': leading zeros"),
        ("accession", "1.23E+11", "digits are lost"),
        ("file", "IM1", "ambiguous"),
        ("file", "S9/IM2", "not found"),
        ("accession", "A4", "modality CT"),
        ("file", "S1/Thumbs.db", "not an image"),
    ],
)
def test_a_name_is_never_guessed(pacs, surveyed, column, name, reason):
    found = surveyed(pacs(f"{column},label\n{name},benign"))
    (skip,) = found.blocking
    assert (skip.file, skip.rows) == (name, (2,))
    assert reason in skip.reason
    assert set(labels(found.dataset).values()) == {None}


def test_a_name_that_is_one_patient_s_folder_and_another_s_id_is_ambiguous(pacs, folder, surveyed):
    (folder / "S2").rename(folder / "555")
    (skip,) = surveyed(pacs("file,label\n555,benign")).blocking
    assert "ambiguous" in skip.reason


def test_a_damaged_image_of_a_labelled_examination_stops_the_study(pacs, folder, load):
    path = folder / "S1" / "IM2"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"S1/IM2 \(row 2\): truncated"):
        load(pacs("accession,label\n123456789012,benign"))


def test_a_sheet_s_name_for_a_patient_reaches_their_unlisted_files(pacs, load):
    dataset = load(pacs("file,patient,label\nS1/IM1,case-1,benign"))
    assert [example.patient for example in dataset.examples] == ["case-1"] * 3 + ["555"]


def test_a_split_patient_and_a_misspelt_exclusion_are_noticed(pacs, surveyed):
    sheet = "file,patient,label\nS1/IM1,case-1,benign\nS2/IM1,case-2,benign"
    split, idle = surveyed(pacs(sheet, site_file="exclude: [S3/IM7]")).notices
    assert "several patients of DICOM id 0001234" in split.text
    assert idle.file == "s3/im7"


def test_a_suffix_may_be_left_out(folder, load):
    site(folder, "file,label\na,benign", files=["images/a.png"])
    (folder / "images" / "a.txt").write_text("a note")
    assert labels(load(folder)) == {"images/a.png": (1,)}


def test_a_site_maps_its_words_and_blank_stays_unlabelled(folder, load):
    sheet = "file,label\na.png,Malignant \nb.png,m\nc.png,恶性\nd.png,\ne.png,unsure"
    words = "labels:\n  M: malignant\n  恶性: malignant\n  unsure: unlabelled\n"
    dataset = load(site(folder, sheet, [f"{name}.png" for name in "abcdef"], words))
    assert list(labels(dataset).values()) == [(2,), (2,), (2,), None, None, None]


def test_an_unknown_word_names_its_row_and_the_classes(folder, load):
    with pytest.raises(InputError) as raised:
        load(site(folder, "file,label\na.png,benign\nb.png,malignat"))
    for part in ("row 3", "'malignat'", "normal, benign, malignant", "Did you mean 'malignant'"):
        assert part in str(raised.value)


@pytest.mark.parametrize(
    ("site_file", "message"),
    [
        ("labels: {M: cancer}", "maps 'M' to an unknown class 'cancer'"),
        ("labels: {'': normal}", "blank label always means unlabelled"),
        ("labels: {m: normal, M: benign}", "one meaning"),
        ("columns: {patient: MRN}", "no column 'MRN'"),
        ("exclued: [a.png]", "Did you mean 'exclude'"),
        ("encoding: chinese-excel", "line 1"),
    ],
)
def test_a_wrong_site_file_is_refused(folder, load, site_file, message):
    with pytest.raises(InputError, match=message):
        load(site(folder, "file,label\na.png,benign", site_file=site_file))


def test_multi_label_tells_all_absent_from_unlabelled(folder, load):
    study = new_study(name="x", modality="chest-xray", classes=("Mass", "Edema"), multi_label=True)
    sheet = "file,label\na.png,Edema | mass\nb.png,No Finding\nc.png,"
    assert list(labels(load(site(folder, sheet), study)).values()) == [(0, 1), (), None]
    with pytest.raises(InputError, match="contradicts itself"):
        load(site(folder, "file,label\na.png,Mass|none"), study)


def test_rows_that_disagree_about_a_file_stop_the_study(folder, load):
    with pytest.raises(InputError, match=r"a.png \(row 2, 3\).*benign and normal"):
        load(site(folder, "file,label\na.png,benign\nA.PNG,normal"))


def test_a_box_drawn_on_a_larger_image_stops_the_study(folder, load):
    with pytest.raises(InputError, match="outside the image of 96 by 72"):
        load(site(folder, "file,label,x0,y0,x1,y1\na.png,benign,10,10,300,200"))


def test_a_lost_label_stops_the_study_until_its_exclusion_is_accepted(folder, tmp_path, load):
    site(folder, "file,label\na.png,benign\nb.png,normal\ngone.png,malignant")
    (folder / "b.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"(?s)b\.png.*gone\.png"):
        load(folder)
    accepted = tmp_path / "elsewhere.yaml"
    accepted.write_text("exclude: [b.png, gone.png, c.png]")
    dataset = load(folder, site_file=accepted)
    assert labels(dataset) == {"a.png": (1,)}
    assert all("excluded" in skip.reason for skip in dataset.skipped)
    assert len(dataset.skipped) == 3


def test_class_folders_give_labels_in_the_study_s_order(folder, load):
    site(folder, None, ["Malignant/x/1.png", "benign/1.png", "unlabelled/1.png", "loose.png"])
    (folder / "benign" / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    assert labels(load(folder)) == {
        "Malignant/x/1.png": (2,),
        "benign/1.png": (1,),
        "loose.png": None,
        "unlabelled/1.png": None,
    }


def test_a_misspelt_class_folder_stops_the_study(folder, load):
    with pytest.raises(InputError, match="unknown class 'malignat'"):
        load(site(folder, None, ["benign/1.png", "malignat/1.png"]))


def test_a_class_folder_that_cannot_be_opened_stops_the_study(folder, surveyed, monkeypatch):
    """Permissions would not stop a test that runs as root."""
    site(folder, None, ["benign/1.png", "malignant/1.png", "lost+found/1.png"])
    scandir = os.scandir

    def guarded(path):
        if path.endswith(("malignant", "lost+found")):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        (skip,) = surveyed(folder).blocking
    assert (skip.file, "Permission denied" in skip.reason) == ("malignant/", True)


def test_two_sheets_need_a_choice(folder, load):
    site(folder, "file,label\na.png,benign")
    (folder / "labels.xlsx").write_bytes(b"")
    with pytest.raises(InputError, match="holds both"):
        load(folder)
    assert labels(load(site(folder, None, site_file="sheet: labels.csv")))["a.png"] == (1,)


def test_a_missing_an_empty_and_a_useless_folder_are_refused(folder, load):
    with pytest.raises(InputError, match="Cannot read the folder"):
        load(folder)
    folder.mkdir()
    with pytest.raises(InputError, match="is empty"):
        load(folder)
    (folder / "notes.txt").write_text("none yet")
    with pytest.raises(InputError, match="no usable image"):
        load(folder)


def test_a_link_back_to_the_folder_is_not_followed_for_ever(folder, load):
    (site(folder, None) / "again").symlink_to(folder)
    assert list(labels(load(folder))) == ["a.png", "b.png", "c.png"]


def test_a_batch_needs_no_labels_and_stops_for_no_file(folder, cache):
    site(folder, "file,patient\na.png,p\nb.png,p\ngone.png,q")
    (folder / "c.png").write_bytes(b"")
    batch = load_batch(folder, STUDY, cache)
    assert [(example.patient, example.labels) for example in batch.examples] == [("p", None)] * 2
    assert {skip.file for skip in batch.skipped} == {"c.png", "gone.png"}


def test_inputs_are_named_as_given_and_a_missing_one_is_refused(folder, cache):
    copy = save(site(folder, None, ["x/a.png"]).parent / "copy.png", speckle(0))
    dataset = load_inputs([copy, folder], STUDY.preprocessing, cache)
    assert list(labels(dataset)) == [copy.as_posix(), f"{folder}/x/a.png"]
    with pytest.raises(InputError, match="no file or folder"):
        load_inputs([folder / "gone.png"], STUDY.preprocessing, cache)


def test_all_three_loaders_give_the_same_pixels_and_write_nothing(folder, tmp_path, load):
    site(folder, "file,label,x0,y0,x1,y1\na.png,benign,1,1,9,9", ["a.png"])
    batch = load_batch(folder, STUDY, tmp_path / "second")
    inputs = load_inputs([folder / "a.png"], STUDY.preprocessing, tmp_path / "third")
    assert np.array_equal(load(folder).pixels(0), batch.pixels(0))
    assert np.array_equal(inputs.pixels(0), batch.pixels(0))
    assert sorted(path.name for path in folder.iterdir()) == ["a.png", "labels.csv"]


@pytest.mark.parametrize(
    ("task", "name", "used", "patients"),
    [("chest", "site-c", 103, 103), ("clips", "site-b", 39, 29)],
)
def test_real_sites_load_as_they_are(shared_data, load, task, name, used, patients):
    dataset = load(shared_data / task / name, read_study(shared_data / task / "study.yaml"))
    assert (len(dataset.examples), len(dataset.skipped)) == (used, 0)
    assert len({example.patient for example in dataset.examples}) == patients
