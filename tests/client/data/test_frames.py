"""Frame numbers, marks, sizes in mm, and a second look at a file."""

import numpy as np
import pytest

from fedward_client.data.decoded import Box
from fedward_client.data.reading.frames import original_frames, prepared_frames
from fedward_core.errors import InputError
from fedward_strategies.recipes.study_file import new_study
from tests.client.data.made import (
    dicom,
    item,
    numbered,
    numbers_in,
    read,
    screen,
    site,
    speckle,
    video,
)

PLAIN = {"name": "s", "modality": "chest-xray", "classes": ("vsd", "asd"), "multi_label": True}
DEFECTS = new_study(**PLAIN, image_size=40)
TITLES = "file,label,frame,x0,y0,x1,y1\n"


def test_any_frames_can_be_read_again_by_their_numbers(tmp_path):
    dataset = read(video(tmp_path / "a.mp4", numbered(50)), size=40)
    originals = original_frames(dataset, 0)
    assert list(originals) == numbers_in(dataset.pixels(0))
    assert numbers_in(np.stack([*originals.values()])) == list(originals)
    assert original_frames(dataset, 0, [7])[7].shape == (80, 80, 3)
    every = prepared_frames(dataset, 0, range(50), DEFECTS.preprocessing)
    assert numbers_in(np.stack([*every.values()])) == list(every) == list(range(50))
    assert np.array_equal([every[number] for number in originals], dataset.pixels(0))

    video(tmp_path / "a.mp4", numbered(60))
    with pytest.raises(InputError, match="changed while it was being read"):
        original_frames(dataset, 0)


def test_a_box_comes_back_from_the_crop_to_where_it_was(tmp_path):
    dataset = read(dicom(tmp_path / "a", [screen()[0]]), "echo")
    geometry, box = dataset.examples[0].picture.geometry, Box(300, 200, 350, 280)
    assert geometry.crop != (0, 0, 640, 480)
    assert geometry.carry_back(geometry.carry(box)) == pytest.approx(box)
    assert np.array_equal(original_frames(dataset, 0)[0], screen()[0])


def regions(*changes):
    plain = {"RegionLocationMaxX1": 95, "RegionLocationMaxY1": 71, "RegionSpatialFormat": 1}
    plain |= {"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}
    plain |= {"PhysicalDeltaX": -0.05, "PhysicalDeltaY": 0.025}
    return {"SequenceOfUltrasoundRegions": [item(**plain | each) for each in changes]}


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        (regions({}), (0.5, 0.25)),
        (regions({}, {"RegionSpatialFormat": 3, "PhysicalDeltaX": 0.01}), (0.5, 0.25)),
        ({"PixelSpacing": [0.2, 0.3]}, (0.3, 0.2)),
        ({}, None),
        (regions({}, {"PhysicalDeltaY": 0.04}), None),
        (regions({"RegionLocationMaxX1": 600}), None),
        (regions({"PhysicalUnitsXDirection": 0}), None),
        (regions({"PhysicalDeltaX": None}), None),
        (regions({"PhysicalDeltaX": float("nan")}), None),
        ({"PixelSpacing": [0, 0]}, None),
    ],
)
def test_millimetres_are_given_only_where_one_scale_holds(tmp_path, elements, expected):
    (example,) = read(dicom(tmp_path / "a", [speckle(0)], **elements)).examples
    assert example.picture.geometry.mm_per_pixel == expected


def test_each_defect_keeps_its_own_frames_and_boxes(folder, load):
    video(folder / "a.mp4", numbered(50))
    rows = "a.mp4,asd,30,40,40,60,80\na.mp4,vsd,7,0,0,20,20\na.mp4,vsd,8,,,,"
    dataset = load(site(folder, TITLES + rows, files=()), DEFECTS)
    (example,) = dataset.examples
    assert example.labels == (0, 1)
    assert numbers_in(dataset.key_frames(0)) == [7, 8, 30]
    assert example.marks == (
        (2, (1,), (20, 20, 30, 40)),
        (0, (0,), (0, 0, 10, 10)),
        (1, (0,), None),
    )


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ("a.mp4,asd,3,,,,\na.mp4,vsd,,,,,", "conflicting labels"),
        ("a.mp4,asd,3,,,,\na.mp4,none,4,,,,", "conflicting labels"),
        ("a.mp4,asd,3,,,,\na.mp4,asd,4,,,,\na.mp4,asd,,0,0,9,9", "a box that names none"),
    ],
)
def test_marks_that_contradict_or_say_too_little_are_refused(folder, load, rows, reason):
    video(folder / "a.mp4", numbered(10))
    with pytest.raises(InputError, match=reason):
        load(site(folder, TITLES + rows, files=()), DEFECTS)


@pytest.mark.parametrize(
    ("row", "told"), [("asd,,0,0,9,9", "no known frame"), ("asd|vsd,3,0,0,9,9", "several classes")]
)
def test_a_box_that_teaches_the_detector_nothing_is_pointed_out(folder, surveyed, row, told):
    video(folder / "a.mp4", numbered(10))
    study = new_study(**PLAIN, recipe="chdnet")
    *_, notice = surveyed(site(folder, f"{TITLES}a.mp4,{row}", files=()), study).notices
    assert told in notice.text
