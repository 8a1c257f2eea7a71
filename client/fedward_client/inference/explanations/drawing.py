"""Drawing on a patient's original image. What lies outside the scan is hidden first."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy import ndimage

from fedward_client.data.dataset import Dataset
from fedward_client.data.decoded import Geometry
from fedward_client.data.reading.frames import original_frames
from fedward_client.inference.explanations.maps import Explanation
from fedward_core.arrays import Pixels

COARSE_OPACITY = 0.5
"""At Grad-CAM's peak, which is where a reader most needs to see the tissue."""
FINE_OPACITY = 0.9
_COLOURS = ("#1f5fd0", "#fff020", "#20d080")
"""Blue at the least, yellow at the most and green between, which show on a red retina too."""


def scan_frames(dataset: Dataset, index: int, numbers: Iterable[int]) -> dict[int, Pixels]:
    """Like `original_frames`, but black wherever the model's own view is cropped or masked.

    A screen's banner and margins name the patient, and these images get passed on.
    """
    geometry = dataset.examples[index].picture.geometry
    left, top, right, bottom = map(round, geometry.placed)
    seen = dataset.pixels(index)[:, top:bottom, left:right].any(axis=(0, 3))
    x0, y0, x1, y1 = map(round, geometry.crop)
    scan = Image.fromarray(ndimage.binary_fill_holes(seen)).resize((x1 - x0, y1 - y0))
    shown = Image.new("1", (geometry.width, geometry.height))
    shown.paste(scan, (x0, y0))
    mask = np.asarray(shown)[..., None]
    return {n: frame * mask for n, frame in original_frames(dataset, index, numbers).items()}


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | None:
    """An installed font that has every character of `text`, if there is one."""
    from matplotlib import font_manager

    # Matplotlib's font of last resort has a placeholder for every character.
    installed = (f.fname for f in font_manager.fontManager.ttflist if "Last Resort" not in f.name)
    for path in (font_manager.findfont("DejaVu Sans"), *installed):
        if all(font_manager.get_font(path).get_char_index(ord(each)) for each in text):
            return ImageFont.truetype(path, size)
    return None


def drawn(original: Pixels, found: Explanation, geometry: Geometry) -> dict[str, Image.Image]:
    """By kind. Each has the original's size."""
    images = {
        "gradcam": _overlaid(original, found.grad_cam, geometry, COARSE_OPACITY),
        "guided-gradcam": _overlaid(original, found.guided_grad_cam, geometry, FINE_OPACITY),
        "saliency": _overlaid(original, found.saliency, geometry, FINE_OPACITY),
    }
    if found.lesion is not None:
        images["lesion"] = _overlaid(original, found.lesion, geometry, COARSE_OPACITY)
    if found.box:
        x0, y0, x1, y1 = found.box
        corners, width = (x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), 1 + geometry.width // 400
        pen = ImageDraw.Draw(images.get("lesion", images["gradcam"]))
        pen.rectangle(corners, outline="black", width=2 * width)
        pen.rectangle(corners, outline="white", width=width)
    return images


def _overlaid(
    original: Pixels, heat: NDArray[np.float32], geometry: Geometry, opacity: float
) -> Image.Image:
    x0, y0, x1, y1 = map(round, geometry.crop)
    levels = Image.fromarray(np.rint(255 * heat).astype(np.uint8))
    levels = levels.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR)
    image, colours = Image.fromarray(original), ImageOps.colorize(levels, *_COLOURS)
    image.paste(colours, (x0, y0), levels.point(lambda level: opacity * level))
    return image
