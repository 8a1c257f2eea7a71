"""Made-up images, and the files that scanners and staff would save them as."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageDraw
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from scipy import ndimage

from fedward_core.study.config import Preprocessing
from fedward_strategies.recipes.study_file import new_study
from tests.client.data.loading import load_inputs

STUDY = new_study(
    name="breast",
    modality="breast-ultrasound",
    classes=("normal", "benign", "malignant"),
    image_size=96,
)


def speckle(seed, height=72, width=96):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(height, width)), 1)
    return np.clip(110 + 35 * noise / noise.std(), 15, 250).astype(np.uint8)


def tissue(seed, height=160, width=200):
    """Speckle that is blurred across the beam, as a scanner's is, around a dark lesion."""
    noise = np.random.default_rng(seed).normal(size=(height, width))
    noise = ndimage.gaussian_filter(noise, (1, 3))
    y, x = np.mgrid[:height, :width]
    lesion = np.hypot((x - width / 2) / 40, (y - height / 2) / 25) < 1
    gain = ndimage.gaussian_filter(np.where(lesion, 0.4, 1), 2)
    return np.clip(gain * (120 + 25 * noise / noise.std()), 10, 235).astype(np.uint8)


def measured(pixels, ink="white", width=2, slanted=False):
    """`tissue` with a caliper at each end of its lesion's axes."""
    image = Image.fromarray(pixels).convert("RGB")
    arms = ((5, 5), (5, -5)) if slanted else ((6, 0), (0, 6))
    for x, y in ((60, 80), (140, 80), (100, 55), (100, 105)):
        for across, down in arms:
            ImageDraw.Draw(image).line((x - across, y - down, x + across, y + down), ink, width)
    return np.asarray(image)


def blob(box=(30, 20, 60, 50), value=255, height=72, width=96):
    """A mask of one rectangle."""
    mask = np.zeros((height, width), np.uint8)
    mask[box[1] : box[3], box[0] : box[2]] = value
    return mask


def nifti(path, frames, spacing=(1, 1)):
    """Write frames of shape (count, rows, columns) with the first axis across, as ITK does."""
    import nibabel

    path.parent.mkdir(parents=True, exist_ok=True)
    image = nibabel.Nifti1Image(np.asarray(frames).T.squeeze(), np.diag([*spacing, 1, 1]))
    image.header.set_xyzt_units("mm")
    nibabel.save(image, path)
    return path


def colours(height=64, width=96):
    """Smooth, and changed by any flip, turn or swap of channels."""
    y, x = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    return np.dstack([30 + 200 * x, 30 + 200 * y, 220 - 180 * x * y]).astype(np.uint8)


def screen(seed=0, banner="DOE^JANE 1970-01-01 ID 4711", *, panel=0, border=0, strip=False):
    """An ultrasound screen with red text on it, and where its grey fan is."""
    y, x = np.mgrid[:480, :640]
    depth = 220 if strip else 370
    fan = (np.hypot(x - 320, y - 70) < depth) & (abs(x - 320) < 0.75 * (y - 70))
    grey = np.where(fan, speckle(seed, 480, 640), 0).astype(np.uint8)
    grey[:48] = panel
    if strip:
        grey[320:450, 40:600] = speckle(seed + 1, 130, 560)
    if border:
        grey[:14] = grey[-14:] = grey[:, :14] = grey[:, -14:] = border
    picture = Image.fromarray(grey).convert("RGB")
    for place, size in (((24, 18), 22), ((24, 90), 14), ((24, 108), 14), ((420, 76), 14)):
        ImageDraw.Draw(picture).text(place, banner, fill=(255, 0, 0), font_size=size)
    return np.asarray(picture), fan


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def jpeg(pixels, **options):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", **{"quality": 95, **options})
    return content.getvalue()


def dicom(path, frames, photometric=None, *, syntax=None, fragments=None, **elements):
    """Write frames of shape (count, rows, columns[, 3]), or `fragments` that encode them."""
    frames = np.asarray(frames)
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax or uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.UltrasoundImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.Modality = "US"
    dataset.NumberOfFrames, dataset.Rows, dataset.Columns = frames.shape[:3]
    dataset.SamplesPerPixel = 3 if frames.ndim == 4 else 1
    dataset.PhotometricInterpretation = photometric or (
        "RGB" if frames.ndim == 4 else "MONOCHROME2"
    )
    dataset.BitsAllocated = dataset.BitsStored = 8 * frames.itemsize
    dataset.PixelRepresentation = int(frames.dtype.kind == "i")
    if frames.ndim == 4:
        dataset.PlanarConfiguration = 0
    dataset.update(elements)
    dataset.HighBit = dataset.BitsStored - 1
    if dataset.get("PlanarConfiguration"):
        frames = frames.transpose(0, 3, 1, 2)
    if fragments:
        dataset.PixelData = encapsulate(fragments, has_bot=False)
    elif dataset.file_meta.TransferSyntaxUID.is_compressed:
        dataset.compress(syntax, frames[0] if len(frames) == 1 else frames)
    elif "PixelData" not in dataset:
        dataset.PixelData = frames.tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def video(
    path, frames, codec="libx264", *, container=None, pixel_width=1, turn=0, mirror=False, **options
):
    """Write RGB frames. An MP4's index goes first, so that cutting the file leaves it whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", container, container_options={"movflags": "faststart"}) as file:
        stream = None
        for frame in frames:
            if stream is None:
                stream = file.add_stream(codec, rate=25, options=options)
                stream.height, stream.width = frame.shape[:2]
                stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
                stream.codec_context.sample_aspect_ratio = Fraction(pixel_width)
                if turn or mirror:
                    stream.set_display_rotation(turn, hflip=mirror)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        file.mux(stream.encode())
    return path


def numbered(count):
    """RGB frames that carry their index in binary, as ten bars that any codec keeps."""
    bits = (np.arange(count)[:, None] >> np.arange(10)) & 1
    frames = np.full((count, 80, 80, 3), 128, np.uint8)
    frames[:, :40] = (40 + 180 * bits).repeat(8, axis=1)[:, None, :, None]
    return frames


def numbers_in(frames):
    side = frames.shape[1]
    bars = frames[:, side // 4, (np.arange(10) * 2 + 1) * side // 20, 0] > 128
    return (bars @ 2 ** np.arange(10)).tolist()


def read(path, modality="chest-xray", size=96, edition=2):
    """The dataset of one file or folder. Radiographs are not cropped, so they are the default."""
    settings = Preprocessing(format=edition, modality=modality, image_size=size, clip_frames=8)
    return load_inputs([path], settings, path.parent / ".cache")


def pixels_of(path, modality="chest-xray", size=96, edition=2):
    dataset = read(path, modality, size, edition)
    assert not dataset.skipped
    return dataset.pixels(0).astype(int)


def reason_for(path):
    (skip,) = read(path).skipped
    return skip.reason


def site(folder, sheet, files=("a.png", "b.png", "c.png"), site_file=None):
    """A folder of different images, with this text as its sheet."""
    folder.mkdir(exist_ok=True)
    for seed, file in enumerate(files):
        save(folder / file, speckle(seed))
    if sheet is not None:
        (folder / "labels.csv").write_bytes(sheet.encode() if isinstance(sheet, str) else sheet)
    if site_file is not None:
        (folder / "site.yaml").write_text(site_file, encoding="utf-8")
    return folder
