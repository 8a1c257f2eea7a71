"""Odd but valid pixel data gives the image that a plain file of it gives."""

import av
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from fedward_client.data.imaging.levels import unsigned_range
from tests.client.data.made import (
    colours,
    dicom,
    item,
    jpeg,
    nifti,
    pixels_of,
    read,
    reason_for,
    save,
    speckle,
    video,
)

GREY = speckle(0)
DEEP = GREY.astype(np.uint16) * 16


def shown(path, edition=2):
    """The first frame without its padding."""
    return pixels_of(path, edition=edition)[0, 12:84]


def difference(path, expected=GREY, edition=2):
    return abs(shown(path, edition) - np.atleast_3d(expected)).mean()


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("hot", [4095, 4096, 30000, 65535])
def test_grey_levels_do_not_hang_on_the_brightest_pixels(tmp_path, hot, edition):
    values = DEEP.copy()
    values[0, :20] = hot
    # A release of format 1 was calibrated with the darker image, which is not ruined.
    darker = edition == 1 and hot == 4096
    expected = GREY / 4 if darker else GREY
    assert difference(save(tmp_path / "a.png", values), expected, edition) < 1.5
    assert difference(dicom(tmp_path / "a.dcm", [values]), expected, edition) < 1.5


def test_white_never_jumps_as_an_image_gets_brighter():
    ramp = np.linspace(0, 1, 2000)
    tops = np.geomspace(200, 65000, 600)
    whites = [unsigned_range((ramp * top).astype(np.uint16), legacy=False)[1] for top in tops]
    assert np.diff(np.log(whites)).min() >= 0 and np.diff(np.log(whites)).max() < 0.05


def test_colour_and_loops_are_scaled_as_a_grey_still_is(tmp_path):
    deep = np.dstack([DEEP] * 3)
    codec = av.CodecContext.create("png", "w")
    codec.width, codec.height, codec.pix_fmt = 96, 72, "rgb48be"
    (packet,) = codec.encode(av.VideoFrame.from_ndarray(deep, "rgb48le")) + codec.encode(None)
    (tmp_path / "a.png").write_bytes(bytes(packet))
    for path in (
        tmp_path / "a.png",
        dicom(tmp_path / "b", [deep]),
        dicom(tmp_path / "c", [DEEP] * 3),
    ):
        assert difference(path) < 1.5


def test_padding_takes_no_part_in_the_scale(tmp_path):
    values = DEEP.astype(np.int16)
    plain = shown(dicom(tmp_path / "plain", [values]))
    values[:, :8] = -32768
    padded = shown(dicom(tmp_path / "padded", [values], PixelPaddingValue=-32768))
    assert not padded[:, :8].any() and abs(padded - plain)[:, 8:].mean() < 5


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize(("values", "width"), [(GREY, 4096), (DEEP, 256), (DEEP, 65536)])
def test_a_window_for_another_bit_depth_is_ignored(tmp_path, values, width, edition):
    path = dicom(tmp_path / "a", [values], WindowCenter=width // 2, WindowWidth=width)
    assert difference(path, edition=edition) < 1.5


def test_a_presentation_table_is_applied(tmp_path):
    falling = np.linspace(65535, 0, 256).astype("<u2").tobytes()
    table = [item(LUTDescriptor=[256, 0, 16], LUTData=falling)]
    assert difference(dicom(tmp_path / "a", [GREY], PresentationLUTSequence=table), ~GREY) < 1


def test_a_misstated_colour_space_is_known_by_its_greys(tmp_path):
    rgb = np.dstack([GREY] * 3)
    rgb[:, :30], rgb[20:40, 40:60] = 0, (200, 40, 30)
    ybr = np.asarray(Image.fromarray(rgb).convert("YCbCr"))
    stream = jpeg(rgb, subsampling=0)
    unmarked = stream[:2] + stream[stream.index(b"\xff\xdb") :]
    for path in (
        dicom(tmp_path / "a", [ybr], "RGB"),
        dicom(tmp_path / "b", [rgb], "YBR_FULL"),
        dicom(tmp_path / "c", [rgb], "RGB", syntax=uid.JPEGBaseline8Bit, fragments=[unmarked]),
        dicom(tmp_path / "d", [ybr], "YBR_FULL_422"),
    ):
        assert difference(path, rgb) < 2, path.name


def test_a_loop_that_does_not_state_its_length_is_counted(tmp_path):
    frames = [speckle(seed) for seed in range(4)]
    packed = {"syntax": uid.JPEGBaseline8Bit, "fragments": list(map(jpeg, frames))}
    for name, options in (("raw", {}), ("jpeg", packed)):
        path = dicom(tmp_path / name, frames, NumberOfFrames=None, **options)
        assert abs(pixels_of(path)[:, 12:84, :, 0] - frames).mean() < 2


def test_excess_bytes_are_padding_only_if_the_rows_line_up(tmp_path):
    assert not difference(dicom(tmp_path / "a", [GREY], PixelData=GREY.tobytes() + bytes(1024)))
    dark_below = GREY * (np.arange(72) < 50)[:, None]
    assert "damaged" in reason_for(dicom(tmp_path / "b", [dark_below.astype("u1")], Columns=90))


def test_unequal_region_deltas_give_the_pixels_their_shape(tmp_path):
    region = item(
        RegionLocationMaxX1=95,
        RegionLocationMaxY1=71,
        PhysicalUnitsXDirection=3,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaX=0.01,
        PhysicalDeltaY=0.02,
    )
    path = dicom(tmp_path / "a", [GREY], SequenceOfUltrasoundRegions=[region])
    assert read(path).examples[0].picture.geometry.placed == (16, 0, 80, 96)


def test_a_mirrored_video_is_mirrored_and_a_turned_one_keeps_its_shape(tmp_path):
    frames = [colours(72, 96)] * 2
    assert difference(video(tmp_path / "a.mp4", frames, mirror=True), frames[0][:, ::-1]) < 4
    turned = video(tmp_path / "b.mp4", frames, turn=90, pixel_width=2)
    assert read(turned).examples[0].picture.geometry.placed == (30, 0, 66, 96)


@pytest.mark.parametrize("name", ["a.pgm", "a.jp2", "a.nii", "a.nii.gz"])
def test_further_formats_are_read(tmp_path, name):
    path = nifti(tmp_path / name, [GREY]) if "nii" in name else save(tmp_path / name, GREY)
    assert not difference(path)


def test_a_nifti_loop_has_its_frames_and_spacing_and_a_cut_one_is_refused(tmp_path):
    frames = np.array([speckle(seed) for seed in range(3)], np.float32)
    path = nifti(tmp_path / "a.nii.gz", frames, spacing=(0.25, 0.25))
    assert np.array_equal(pixels_of(path)[:, 12:84, :, 0], frames)
    assert read(path).examples[0].picture.geometry.mm_per_pixel == (0.25, 0.25)
    path.write_bytes(path.read_bytes()[:-2000])
    assert "damaged" in reason_for(path)


@pytest.mark.parametrize(
    ("name", "start", "told"),
    [("a.zip", b"PK\3\4", "Unpack"), ("a.jxl", b"\xff\x0a", "JPEG XL"), ("a", b"NRRD0004", "NRRD")],
)
def test_an_unread_format_in_a_class_folder_must_be_fixed(folder, surveyed, name, start, told):
    save(folder / "benign" / "b.png", GREY)
    (folder / "benign" / name).write_bytes(start + bytes(600))
    (skip,) = surveyed(folder).blocking
    assert told in skip.reason + skip.remedy


def test_jpeg_xl_in_dicom_is_named(tmp_path):
    path = dicom(tmp_path / "a", [GREY], syntax=uid.JPEG2000MCLossless, fragments=[b"\xff\x0a"])
    content = path.read_bytes()
    path.write_bytes(
        content.replace(b"1.2.4.92", b"1.2.4.110\0").replace(b"UI\x16\0", b"UI\x18\0", 1)
    )
    assert "JPEG XL" in reason_for(path)
