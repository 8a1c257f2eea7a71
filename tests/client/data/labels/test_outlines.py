import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from fedward_client.data.decoded import OutlineRequest
from fedward_client.data.reading.cache import open_cache
from fedward_client.data.reading.reader import Reader
from fedward_core.progress import silent
from tests.client.data.made import STUDY, blob, dicom, nifti, save, screen, site, speckle

SHEET = "file,patient,label,mask\n"


@pytest.mark.parametrize("name", ["m.png", "m.jpg", "m.tif", "m.nii.gz"])
def test_a_mask_gives_an_outline_and_is_no_example(folder, load, name):
    site(folder, f"{SHEET}a.png,p,benign,{name}\nb.png,q,normal,none.png\nc.png,r,benign,")
    if "nii" in name:
        nifti(folder / name, [blob(value=3)])
    else:
        save(folder / name, blob())
    save(folder / "none.png", blob(value=0))
    dataset = load(folder)
    assert [example.file for example in dataset.examples] == ["a.png", "b.png", "c.png"]
    assert np.array_equal(dataset.outline(0)[12:84], blob(value=1))
    assert not dataset.outline(1).any() and dataset.outline(2) is None


def test_an_outline_follows_the_crop_as_a_box_does(folder, load):
    save(folder / "a.png", screen()[0])
    save(folder / "m.png", blob((280, 200, 380, 300), height=480, width=640))
    dataset = load(
        site(folder, "file,label,mask,x0,y0,x1,y1\na.png,benign,m.png,280,200,380,300", ())
    )
    rows, columns = np.nonzero(dataset.outline(0))
    around = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert np.allclose(around, dataset.examples[0].boxes[0], atol=1)


def test_a_withdrawal_erases_the_outline_with_its_image(folder, cache, load):
    save(folder / "m.png", blob())
    (example,) = load(site(folder, f"{SHEET}a.png,p,benign,m.png", ["a.png"])).examples
    with open_cache(cache) as index:
        assert index.forget([], index.sources_of("p")) == 2
    assert not list(cache.glob("??/*")) and example.masks


@pytest.mark.parametrize(
    ("mask", "told"),
    [("small.png", "48 by 36 pixels"), ("gone.png", "not found"), ("b.png", "no mask")],
)
def test_a_wrong_mask_is_on_the_fix_list(folder, surveyed, mask, told):
    save(folder / "small.png", blob()[::2, ::2])
    found = surveyed(site(folder, f"{SHEET}a.png,p,benign,{mask}", ["a.png", "b.png"]))
    (notice,) = found.notices
    assert told in notice.text and notice.rows == (2,)
    assert found.dataset.outline(0) is None


@pytest.fixture
def outline_of(folder, cache, load):
    """Reads a mask of one DICOM image, in a study with two structures."""
    blank = ("PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID")
    ids = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.4", "PatientID": "p"}
    dicom(folder / "a", [speckle(0)], StudyDate="", StudyTime="", **ids, **dict.fromkeys(blank, ""))
    dataset = load(folder)

    def outline_of(path):
        image = dataset.examples[0].picture
        request = OutlineRequest(image=image, frame=None, structures=("wall", "cavity"))
        (reading,) = Reader(STUDY.preprocessing, cache, silent).read_outlines([path], [request])
        if hasattr(reading, "reason"):
            return reading.reason
        return np.fromfile(cache / reading.key[:2] / reading.key, np.uint8).reshape(96, 96)[12:84]

    return outline_of


def test_several_structures_keep_their_numbers(tmp_path, outline_of):
    both = blob(value=2) + blob((70, 5, 90, 25), 1)
    assert np.array_equal(outline_of(save(tmp_path / "m.png", both)), both)
    assert "values 7, while" in outline_of(save(tmp_path / "n.png", blob(value=7)))


def test_a_dicom_segmentation_names_its_structures(folder, tmp_path, outline_of):
    def segmentation(name, labels):
        source = pydicom.dcmread(folder / "a")
        tissue = codes.SCT.Tissue
        described = [
            highdicom.seg.SegmentDescription(number, label, tissue, tissue, "MANUAL")
            for number, label in enumerate(labels, 1)
        ]
        numbers = blob(value=1) + blob((70, 5, 90, 25), 2)
        made = ("1.2.5", 2, "1.2.6", 1, "none", "none", "1", "1")
        highdicom.seg.Segmentation([source], numbers, "BINARY", described, *made).save_as(
            tmp_path / name
        )
        return tmp_path / name

    expected = blob(value=2) + blob((70, 5, 90, 25), 1)
    assert np.array_equal(outline_of(segmentation("a", ["Cavity", "Wall"])), expected)
    assert "the segment 'valve'" in outline_of(segmentation("b", ["valve", "wall"]))
