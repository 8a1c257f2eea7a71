import gdcm
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_frames, get_frame
from pydicom.pixels import apply_modality_lut, apply_voi_lut, convert_color_space

from fedward_client.data.imaging.dicom.codecs import decode_jpeg, decode_rle
from tests.client.data.made import (
    colours,
    dicom,
    item,
    jpeg,
    pixels_of,
    read,
    reason_for,
    save,
    speckle,
)

COLOUR = colours()
YBR = convert_color_space(COLOUR, "RGB", "YBR_FULL")
GREY = speckle(0, 64, 96)
DEEP = GREY.astype(np.uint16)


def packed_422(ybr):
    pairs = ybr.reshape(-1, 2, 3)
    return np.column_stack([pairs[:, :, 0], pairs[:, 0, 1:]]).tobytes()


def baseline(**options):
    return {"syntax": uid.JPEGBaseline8Bit, "fragments": [jpeg(COLOUR, **options)]}


def palette(table, bits):
    elements = {}
    for channel, colour in enumerate(("Red", "Green", "Blue")):
        elements[f"{colour}PaletteColorLookupTableDescriptor"] = [len(table), 0, bits]
        elements[f"{colour}PaletteColorLookupTableData"] = table[:, channel].tobytes()
    return elements


def worst_difference(tmp_path, path, plain):
    return abs(pixels_of(path) - pixels_of(save(tmp_path / "plain.png", plain))).max()


@pytest.mark.parametrize(
    ("stored", "photometric", "elements", "tolerance"),
    [
        (COLOUR, "RGB", {}, 0),
        (COLOUR, "RGB", {"PlanarConfiguration": 1}, 0),
        (COLOUR, "RGB", {"syntax": uid.ImplicitVRLittleEndian}, 0),
        (COLOUR, "RGB", {"syntax": uid.ExplicitVRBigEndian}, 0),
        (COLOUR, "RGB", {"syntax": uid.DeflatedExplicitVRLittleEndian}, 0),
        (COLOUR, "RGB", {"syntax": uid.RLELossless}, 0),
        (COLOUR, "RGB", {"syntax": uid.JPEGLSLossless}, 0),
        (COLOUR, "RGB", {"syntax": uid.JPEG2000Lossless}, 0),
        (COLOUR, "YBR_RCT", {"syntax": uid.JPEG2000Lossless}, 0),
        (COLOUR.astype(np.uint16) * 257, "RGB", {}, 0),
        (YBR, "YBR_FULL", {}, 2),
        (YBR, "YBR_FULL", {"PlanarConfiguration": 1}, 2),
        (YBR, "YBR_FULL", {"syntax": uid.RLELossless}, 2),
        (YBR, "YBR_FULL_422", {"PixelData": packed_422(YBR)}, 4),
        (COLOUR, "YBR_FULL_422", baseline(subsampling=1), 7),
        (COLOUR, "RGB", baseline(keep_rgb=True), 7),
        # The header is wrong here, as it often is: the JPEG itself says that it is YCbCr.
        (COLOUR, "RGB", baseline(), 7),
    ],
)
def test_every_colour_form_gives_the_same_pixels(
    tmp_path, stored, photometric, elements, tolerance
):
    path = dicom(tmp_path / "IM1", [stored], photometric, **elements)
    assert worst_difference(tmp_path, path, COLOUR) <= tolerance


@pytest.mark.parametrize(
    "syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless"]
)
@pytest.mark.parametrize(
    ("stored", "photometric", "elements", "plain"),
    [
        (COLOUR, "RGB", {}, COLOUR),
        (COLOUR, "RGB", {"PlanarConfiguration": 1}, COLOUR),
        (YBR, "YBR_FULL", {}, COLOUR),
        (4095 - DEEP * 16, "MONOCHROME1", {"BitsStored": 12}, GREY),
    ],
)
def test_files_compressed_by_gdcm_match(tmp_path, syntax, stored, photometric, elements, plain):
    path = dicom(tmp_path / "IM1", [stored], photometric, **elements)
    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(tmp_path / "IM2"))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    assert worst_difference(tmp_path, tmp_path / "IM2", plain) <= 2


def test_an_unmarked_rgb_jpeg_is_not_converted(tmp_path):
    content = jpeg(COLOUR, keep_rgb=True)
    for named, numbered in (
        (b"R\x11\0G\x11\0B", b"\1\x11\0\2\x11\0\3"),
        (b"R\0G\0B", b"\1\0\2\0\3"),
    ):
        assert named in content
        content = content.replace(named, numbered, 1)
    fragment = content.replace(b"Adobe", b"other")
    path = dicom(tmp_path / "IM1", [COLOUR], syntax=uid.JPEGBaseline8Bit, fragments=[fragment])
    assert worst_difference(tmp_path, path, COLOUR) <= 7


def test_twelve_bit_jpeg_keeps_its_values(shared_data):
    """The expected maximum is the one that the scanner wrote in the header."""
    dataset = pydicom.dcmread(shared_data / "dicom" / "other" / "JPGExtended.dcm")
    values, _ = decode_jpeg(get_frame(dataset.PixelData, 0), dataset)
    assert values.max() == pytest.approx(dataset.LargestImagePixelValue, rel=0.1)


def test_a_jpeg_with_an_adobe_marker_is_not_converted_twice(tmp_path):
    content = jpeg(COLOUR)
    adobe = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x01"
    after_jfif = 4 + int.from_bytes(content[4:6])
    fragment = content[:2] + adobe + content[after_jfif:]
    path = dicom(
        tmp_path / "IM1",
        [COLOUR],
        "YBR_FULL_422",
        syntax=uid.JPEGBaseline8Bit,
        fragments=[fragment],
    )
    assert worst_difference(tmp_path, path, COLOUR) <= 7


@pytest.mark.parametrize(
    ("factor", "dtype", "bits"), [(257, "<u2", 16), (1, "<u2", 16), (1, "u1", 8)]
)
def test_a_palette_matches_the_plain_image(tmp_path, factor, dtype, bits):
    table, indices = np.unique(COLOUR.reshape(-1, 3), axis=0, return_inverse=True)
    stored = indices.reshape(COLOUR.shape[:2]).astype(np.uint16)
    elements = palette(table.astype(dtype) * factor, bits)
    path = dicom(tmp_path / "IM1", [stored], "PALETTE COLOR", **elements)
    assert worst_difference(tmp_path, path, COLOUR) == 0


def lut(values, first=0, bits=16):
    table = item(LUTDescriptor=[len(values), first, bits])
    table.add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return [table]


WINDOW = {"WindowCenter": 1128, "WindowWidth": 256}


@pytest.mark.parametrize(
    ("stored", "photometric", "elements"),
    [
        (GREY, "MONOCHROME2", {}),
        (255 - GREY, "MONOCHROME1", {}),
        (255 - GREY, "MONOCHROME1", {"PresentationLUTShape": "INVERSE"}),
        (4095 - DEEP * 16, "MONOCHROME1", {"BitsStored": 12}),
        (DEEP * 16, "MONOCHROME2", {"BitsStored": 12}),
        (DEEP * 16, "MONOCHROME2", {}),
        (DEEP * 16 | 0x8000, "MONOCHROME2", {"BitsStored": 12}),
        ((DEEP * 257).astype(">u2"), "MONOCHROME2", {"syntax": uid.ExplicitVRBigEndian}),
        (DEEP + 1000, "MONOCHROME2", WINDOW),
        (1255 - DEEP, "MONOCHROME1", WINDOW),
        (DEEP * 2, "MONOCHROME2", {"RescaleSlope": 0.5, "RescaleIntercept": 1000, **WINDOW}),
        (
            GREY.astype(np.int16) - 500,
            "MONOCHROME2",
            {"WindowCenter": [-372, 0], "WindowWidth": [256, 9]},
        ),
        (DEEP + 700, "MONOCHROME2", {"VOILUTSequence": lut(np.arange(256) * 257, first=700)}),
        (255 - DEEP, "MONOCHROME2", {"ModalityLUTSequence": lut(1255 - np.arange(256)), **WINDOW}),
        (
            DEEP + 1000,
            "MONOCHROME2",
            {"SharedFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**WINDOW)])]},
        ),
    ],
)
def test_every_grey_form_gives_the_same_pixels(tmp_path, stored, photometric, elements):
    path = dicom(tmp_path / "IM1", [stored], photometric, **elements)
    assert worst_difference(tmp_path, path, GREY) <= 1


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_agree_with_pydicom(tmp_path, function):
    window = {"WindowCenter": 100, "WindowWidth": 60, "VOILUTFunction": function}
    path = dicom(tmp_path / "IM1", [GREY], **window)
    dataset = pydicom.dcmread(path)
    expected = apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset)
    assert worst_difference(tmp_path, path, expected.round().astype(np.uint8)) <= 1


@pytest.mark.parametrize("shape", [{"PixelAspectRatio": [2, 1]}, {"PixelSpacing": [0.4, 0.2]}])
def test_tall_pixels_are_made_square(tmp_path, shape):
    path = dicom(tmp_path / "IM1", [COLOUR[::2]], **shape)
    assert worst_difference(tmp_path, path, COLOUR) <= 4


def test_the_header_gives_patient_and_scanner(tmp_path):
    path = dicom(
        tmp_path / "IM1",
        [GREY],
        PatientID="0001234",
        Manufacturer="Acme",
        ManufacturerModelName="Sono 9",
        SoftwareVersions=["2.1", "b"],
    )
    (example,) = read(path).examples
    assert (example.patient, example.device, example.software) == (
        "0001234",
        "Acme Sono 9",
        "2.1 b",
    )


def test_an_anonymiser_s_placeholder_is_not_a_patient(tmp_path):
    (example,) = read(dicom(tmp_path / "IM1", [GREY], PatientID="Anonymous")).examples
    assert not example.has_patient_id


@pytest.mark.parametrize("keep_meta", [True, False])
def test_a_file_without_preamble_is_read(tmp_path, keep_meta):
    path = dicom(tmp_path / "IM_0001", [GREY], syntax=uid.ImplicitVRLittleEndian)
    content = path.read_bytes()
    meta_length = 12 + int.from_bytes(content[140:144], "little")
    path.write_bytes(content[132 + (0 if keep_meta else meta_length) :])
    assert worst_difference(tmp_path, path, GREY) == 0


def test_a_wrong_row_length_is_refused_not_sheared(tmp_path):
    assert "bytes of pixels" in reason_for(dicom(tmp_path / "IM1", [GREY], Columns=90))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_a_loop_cut_after_its_last_sampled_frame_is_refused(tmp_path, syntax):
    path = dicom(tmp_path / "IM1", [GREY] * 40, syntax=syntax)
    path.write_bytes(path.read_bytes()[:-1000])
    assert "truncated" in reason_for(path)


def test_half_a_jpeg_frame_is_refused_not_filled_with_grey(tmp_path):
    half = jpeg(GREY)[:2000]
    path = dicom(tmp_path / "IM1", [GREY], syntax=uid.JPEGBaseline8Bit, fragments=[half])
    assert "damaged" in reason_for(path)


def test_real_files_are_read_or_skipped_for_what_they_are(shared_data, tmp_path):
    (tmp_path / "dicom").symlink_to(shared_data / "dicom")
    dataset = read(tmp_path / "dicom")
    reasons = {skip.file.rpartition("dicom/")[2]: skip.reason for skip in dataset.skipped}
    assert len(dataset.examples) + len(reasons) == 78
    assert not [file for file in reasons if file.startswith(("us/", "cr/"))]
    assert "SR" in reasons.pop("other/test-SR.dcm")
    assert "ECG" in reasons.pop("other/waveform_ecg.dcm")
    assert "DICOMDIR" in reasons.pop("dicomdir/DICOMDIR")
    for file, reason in reasons.items():
        original = pydicom.dcmread(shared_data / "dicom" / file)
        if "PixelData" in original:
            shown = apply_voi_lut(apply_modality_lut(original.pixel_array, original), original)
            assert reason.startswith("blank")
            assert np.ptp(shown) < 0.03 * 2**original.BitsStored
        else:
            assert "no pixel data" in reason


@pytest.mark.parametrize("name", ["US-PAL-8-10x-echo", "OBXXXX1A_rle_2frame.dcm"])
def test_real_rle_frames_agree_with_pydicom(shared_data, name):
    dataset = pydicom.dcmread(shared_data / "dicom" / "us" / name)
    frames = generate_frames(dataset.PixelData, number_of_frames=dataset.NumberOfFrames)
    assert np.array_equal([decode_rle(frame, dataset)[0] for frame in frames], dataset.pixel_array)


@pytest.mark.parametrize("name", ["DIRW0007", "examples_ybr_color.dcm", "US1_J2KI.dcm"])
def test_real_colour_files_agree_with_pydicom(shared_data, tmp_path, name):
    (tmp_path / name).symlink_to(shared_data / "dicom" / "us" / name)
    count = pydicom.dcmread(tmp_path / name).get("NumberOfFrames", 1)
    first = pydicom.pixels.pixel_array(tmp_path / name, index=count // 16)
    Image.fromarray(first).save(tmp_path / "plain.png")
    assert abs(pixels_of(tmp_path / name)[0] - pixels_of(tmp_path / "plain.png")[0]).max() <= 2
