import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage

from fedward_client.data.imaging.morphology import grown, opened
from fedward_client.data.imaging.region import find_region
from fedward_core.study.modality import Modality
from tests.client.data.made import dicom, item, pixels_of, read, save, screen, site, speckle, video


def redness(pixels):
    return (pixels[..., 0] - pixels[..., 1]).max()


def bounds(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    banner=st.text("ABMW^ 0189-", min_size=1, max_size=40),
    panel=st.sampled_from([0, 40, 128, 255]),
    border=st.sampled_from([0, 60, 128]),
    strip=st.booleans(),
)
def test_the_region_is_the_fan_whatever_surrounds_it(seed, banner, panel, border, strip):
    picture, fan = screen(seed, banner, panel=panel, border=border, strip=strip)
    mask = np.asarray(find_region([Image.fromarray(picture)], Modality.ECHO))
    assert mask[fan].mean() > 0.99
    assert (mask & ~fan).sum() < 0.04 * fan.sum()


@pytest.mark.parametrize("kind", ["dicom", "jpeg", "video"])
def test_a_burned_in_name_is_masked_though_the_header_denies_it(tmp_path, kind):
    picture, fan = screen(panel=70)
    path = {
        "dicom": lambda: dicom(tmp_path / "IM1", [picture], BurnedInAnnotation="NO"),
        "jpeg": lambda: save(tmp_path / "a.jpg", picture, quality=70),
        "video": lambda: video(tmp_path / "a.mp4", [picture] * 2),
    }[kind]()
    assert redness(pixels_of(path, "chest-xray", 224)) > 60
    assert redness(pixels_of(path, "echo", 224)) < 10
    assert np.allclose(read(path, "echo").examples[0].picture.geometry.crop, bounds(fan), atol=10)


@pytest.mark.parametrize("gap", [4, 20])
def test_a_banner_just_above_a_linear_scan_is_cut_off(tmp_path, gap):
    picture = Image.new("RGB", (320, 300))
    picture.paste(Image.fromarray(speckle(0, 260, 320)), (0, 40))
    draw = ImageDraw.Draw(picture)
    draw.text((10, 40 - gap), "DOE JANE 4711", fill="red", font_size=20, anchor="ls")
    assert redness(pixels_of(save(tmp_path / "a.png", np.asarray(picture)), "ultrasound")) == 0


def region(x0, y0, x1, y1, spatial_format):
    return item(
        RegionSpatialFormat=spatial_format,
        RegionLocationMinX0=x0,
        RegionLocationMinY0=y0,
        RegionLocationMaxX1=x1,
        RegionLocationMaxY1=y1,
    )


@pytest.mark.parametrize(
    ("regions", "crop"),
    [
        ([region(20, 30, 179, 99, 1), region(0, 100, 199, 149, 3)], (20, 30, 180, 100)),
        ([region(40, 60, 359, 199, 1)], (0, 0, 200, 150)),
    ],
    ids=["a scan and a spectrum", "left over from a larger image"],
)
def test_the_scanner_s_region_is_used_where_it_fits(tmp_path, regions, crop):
    path = dicom(tmp_path / "IM1", [speckle(0, 150, 200)], SequenceOfUltrasoundRegions=regions)
    assert read(path, "echo").examples[0].picture.geometry.crop == crop


def test_colour_doppler_and_a_black_lesion_stay(tmp_path):
    picture = screen()[0].copy()
    picture[250:300, 260:310] = (0, 0, 220)
    picture[300:380, 330:420] = 0
    picture[335:345, 370:380] = (0, 200, 0)
    (frame,) = pixels_of(save(tmp_path / "a.png", picture), "echo", 224)
    assert (frame == (0, 0, 220)).all(axis=2).sum() > 300
    assert (frame == (0, 200, 0)).all(axis=2).any()


def test_a_cropped_scan_keeps_its_shadow_and_its_depth():
    scan = speckle(0, 240, 320)
    scan[60:, 200:] = scan[180:] = 0
    assert find_region([Image.fromarray(scan)], Modality.BREAST_ULTRASOUND) is None


def test_tissue_on_both_sides_of_a_shadow_stays():
    picture = np.zeros((480, 640), np.uint8)
    picture[80:400, 120:520] = speckle(0, 320, 400)
    picture[:, 410:450] = picture[250:290] = 0
    mask = find_region([Image.fromarray(picture)], Modality.BREAST_ULTRASOUND)
    assert np.allclose(mask.getbbox(), (120, 80, 520, 400), atol=3)


@pytest.mark.parametrize("surround", ["black", "white"])
def test_a_fundus_photograph_is_cropped_to_the_retina(tmp_path, surround):
    picture = Image.new("RGB", (3000, 2000), surround)
    draw = ImageDraw.Draw(picture)
    draw.ellipse((700, 200, 2300, 1800), fill=(60, 25, 10))
    draw.text((40, 40), "DOE JANE", fill="blue", font_size=110)
    dataset = read(save(tmp_path / "a.jpg", np.asarray(picture)), "fundus")
    assert np.allclose(dataset.examples[0].picture.geometry.crop, (700, 200, 2300, 1800), atol=25)
    assert not dataset.pixels(0)[0, :8, :8].any()


def test_a_box_is_carried_through_crop_and_pixel_shape(folder, load):
    picture = screen()[0].copy()
    picture[250:310, 240:330] = (0, 255, 0)
    dicom(folder / "IM1", [picture], PixelAspectRatio=[3, 2])
    dataset = load(site(folder, "file,label,x0,y0,x1,y1\nIM1,benign,240,250,330,310", files=()))
    (frame,) = dataset.pixels(0).astype(int)
    green = frame[..., 1] - frame[..., 0] > 127
    assert np.allclose(dataset.examples[0].boxes, [bounds(green)], atol=1)


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 40), st.integers(1, 25))
def test_the_filters_agree_with_scipy(seed, height, width, size):
    values = np.random.default_rng(seed).integers(0, 256, (height, width))
    assert np.array_equal(
        grown(values, size), ndimage.maximum_filter(values, size | 1, mode="nearest")
    )
    assert np.array_equal(
        opened(values, size), ndimage.grey_opening(values, size | 1, mode="nearest")
    )


def test_no_real_lesion_is_masked(shared_data):
    for sheet in (shared_data / "breast").glob("*/labels.csv"):
        rows = [row for row in csv.DictReader(sheet.read_text().splitlines()) if row["x0"]]
        for row in rows[::16]:
            with Image.open(sheet.parent / row["file"]) as picture:
                mask = find_region([picture], Modality.BREAST_ULTRASOUND)
            box = [int(row[corner]) for corner in ("x0", "y0", "x1", "y1")]
            assert mask is None or np.asarray(mask.crop(box)).mean() > 0.98, row["file"]
