import os
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from tests.client.data.made import (
    colours,
    dicom,
    jpeg,
    numbered,
    pixels_of,
    read,
    reason_for,
    save,
    speckle,
    video,
)

COLOUR = colours()
GREY = speckle(0, 64, 96)


def test_the_image_is_padded_not_stretched(tmp_path):
    (frame,) = pixels_of(save(tmp_path / "a.png", COLOUR))
    assert np.array_equal(frame[16:80], COLOUR)
    assert not frame[:16].any() and not frame[80:].any()


def test_every_format_has_the_same_orientation(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    paths = [
        dicom(tmp_path / "IM1", [COLOUR]),
        save(tmp_path / "a.jpg", np.rot90(COLOUR), exif=turned, quality=95),
        save(tmp_path / "a.tif", np.rot90(COLOUR), exif=turned),
        save(tmp_path / "a.bmp", COLOUR),
        save(tmp_path / "png-in-disguise.dcm", COLOUR, format="PNG"),
        video(tmp_path / "a.mp4", [COLOUR] * 3),
        video(tmp_path / "phone.mp4", [np.rot90(COLOUR, -1).copy()] * 3, turn=90),
        video(tmp_path / "a.avi", [COLOUR] * 3, "mjpeg"),
    ]
    plain = pixels_of(save(tmp_path / "a.png", COLOUR))
    for path in paths:
        assert abs(pixels_of(path) - plain).mean() < 2, path.name


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("factor", [257, 16, 4])
def test_deep_grey_is_scaled_not_clipped(tmp_path, name, factor):
    deep = pixels_of(save(tmp_path / name, GREY.astype(np.uint16) * factor))
    assert abs(deep - pixels_of(save(tmp_path / "plain.png", GREY))).max() <= 1


def test_transparent_pixels_are_black_whatever_they_hide(tmp_path):
    alpha = np.full(GREY.shape, 255, np.uint8)
    alpha[:, :20] = 0
    seen = pixels_of(save(tmp_path / "a.png", np.dstack([COLOUR, alpha])))
    assert np.array_equal(seen[0, 16:80], COLOUR * (alpha > 0)[..., None])


@pytest.mark.parametrize("level", [np.uint8(0), np.uint8(250), np.uint16(3000)])
def test_a_nearly_constant_image_is_flagged(tmp_path, level):
    noise = np.random.default_rng(0).integers(0, 3, (200, 200), np.uint8)
    assert "nearly constant" in reason_for(save(tmp_path / "a.png", level + noise))


def test_a_dark_image_is_not_blank(tmp_path):
    assert pixels_of(save(tmp_path / "a.png", GREY // 16)).max() > 6


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("empty.dcm", b"", "empty"),
        ("report.jpg", b"%PDF-1.7\n", "PDF"),
        ("Thumbs.db", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "thumbnail"),
        ("._a.png", b"\0\x05\x16\x07" + bytes(80), "macOS"),
        ("notes.txt", b"BMI was not recorded for these patients", "not an image"),
        ("phone.heic", b"\0\0\0\x18ftypheic" + bytes(80), "HEIC"),
        ("cut.jpg", jpeg(GREY)[:2000], "truncated"),
    ],
)
def test_other_files_are_skipped_for_what_they_are(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    assert reason in reason_for(tmp_path / name)


def test_a_pipe_is_skipped_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    assert "not a regular file" in reason_for(tmp_path / "a.png")


def test_oversized_files_are_refused_by_name_and_the_rest_are_read(folder):
    good = save(folder / "good.png", GREY)
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0)
    content = good.read_bytes()
    (folder / "bomb.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    dicom(folder / "wide.dcm", [GREY], Rows=65_000, Columns=65_000)
    dicom(folder / "long.dcm", [GREY], NumberOfFrames=2_000_000_000)
    os.truncate(dicom(folder / "huge.dcm", [GREY]), 5 * 2**30)
    dataset = read(folder)
    assert [example.file for example in dataset.examples] == [good.as_posix()]
    assert {
        skip.file.rpartition("/")[2]: skip.reason.split(":")[0] for skip in dataset.skipped
    } == {
        "bomb.png": "too large",
        "wide.dcm": "too large",
        "long.dcm": "too long",
        "huge.dcm": "too large",
    }


def test_a_file_that_needs_too_much_memory_meets_the_cap(tmp_path):
    """Its header holds an element that claims 3 GiB, which pydicom sets out to read."""
    path = dicom(tmp_path / "IM1", [GREY], syntax=uid.ImplicitVRLittleEndian)
    modality = b"\x08\0\x60\0\x02\0\0\0"
    path.write_bytes(path.read_bytes().replace(modality, modality[:4] + b"\0\0\0\xc0"))
    assert "decoding it needs over" in reason_for(path)


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    paths = [save(folder / name, COLOUR) for name in ("a.png", "a.jpg", "a.tif", "a.bmp")]
    for syntax in (uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless):
        paths.append(dicom(folder / syntax, [COLOUR], syntax=syntax))
    return [*paths, video(folder / "a.mp4", numbered(10))]


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1))
def test_damage_anywhere_gives_an_example_or_a_reason(sound_files, tmp_path_factory, seed):
    random = np.random.default_rng(seed)
    folder = tmp_path_factory.mktemp("damaged") / "export"
    folder.mkdir()
    for path in sound_files:
        content = np.fromfile(path, np.uint8)
        content[random.integers(0, min(len(content), 900), 4)] = random.integers(0, 256, 4)
        content.tofile(folder / path.name)
    dataset = read(folder)
    assert len(dataset.examples) + len(dataset.skipped) == len(sound_files)
    assert all(skip.reason for skip in dataset.skipped)
