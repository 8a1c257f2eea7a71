import csv

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fedward_client.data.imaging.overlays import CALIPERS, WRITING, find_overlays
from tests.client.data.made import dicom, measured, pixels_of, save, speckle, tissue


def cleaned(pixels, is_scan=True):
    image = Image.fromarray(pixels)
    found = find_overlays([image], is_scan=is_scan)
    return found.kinds, np.asarray(found.removed_from(image).convert("L"), int)


@pytest.mark.parametrize("slanted", [False, True])
@pytest.mark.parametrize(("ink", "width"), [("white", 1), ("white", 3), ("yellow", 2), ("#ddd", 2)])
def test_calipers_are_filled_in_and_nothing_else_changes(ink, width, slanted):
    plain = tissue(1)
    drawn = measured(plain, ink, width, slanted)
    kinds, clean = cleaned(drawn)
    assert CALIPERS in kinds
    assert abs(clean - plain).max() < 60
    assert np.array_equal(clean[:40], plain[:40])


def test_compressed_calipers_and_their_dotted_line_go(tmp_path):
    plain = tissue(2)
    drawn = measured(plain).copy()
    drawn[80, 68:134:3] = 255
    kinds, clean = cleaned(np.asarray(Image.open(save(tmp_path / "a.jpg", drawn, quality=85))))
    assert CALIPERS in kinds and (clean - plain).max() < 70


def test_text_and_a_drawn_outline_go():
    plain = tissue(3)
    image = Image.fromarray(plain)
    ImageDraw.Draw(image).text((20, 130), "LT MASS", 255, font_size=14)
    ImageDraw.Draw(image).ellipse((60, 55, 140, 105), outline=255, width=2)
    kinds, clean = cleaned(np.asarray(image))
    assert WRITING in kinds and (clean - plain).max() < 70


def test_speckle_calcifications_and_doppler_flow_stay():
    calcified = tissue(4)
    calcified[75:77, 90:92] = calcified[84:86, 104:106] = 255
    flow = np.dstack([tissue(5)] * 3)
    flow[60:75, 80:110] = (220, 30, 20)
    for pixels in (calcified, flow, *(speckle(seed, 200, 200) for seed in range(20))):
        assert cleaned(pixels)[0] == ()


def test_new_studies_never_see_calipers_and_old_releases_keep_their_pixels(tmp_path):
    def seen(name, frames, edition):
        return pixels_of(dicom(tmp_path / name, frames), "breast-ultrasound", 200, edition)

    for frames in ([tissue(6)], [tissue(6), tissue(7)]):
        drawn = list(map(measured, frames))
        plain = seen("plain", frames, 2)
        assert np.array_equal(plain, seen("plain", frames, 1))
        assert abs(seen("drawn", drawn, 2) - plain).max() < 60
        assert np.array_equal(seen("drawn", drawn, 1)[:, 20:180], drawn)


def test_real_calipers_are_found_and_unmarked_images_are_left(shared_data):
    def share(site, is_scan, **wanted):
        with (shared_data / site / "labels.csv").open() as sheet:
            rows = [row for row in csv.DictReader(sheet) if wanted.items() <= row.items()][:60]
        images = (Image.open(shared_data / site / row["file"]) for row in rows)
        return np.mean([CALIPERS in find_overlays([i], is_scan=is_scan).kinds for i in images])

    assert share("breast/spain", True, marks="Yes") > 0.65
    assert share("breast/spain", True, marks="No") < 0.05
    assert not share("echo/site-a", True) and not share("fundus/malaysia", False)
