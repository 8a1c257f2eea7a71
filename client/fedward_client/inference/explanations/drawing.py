"""An explanation's maps, laid over the original picture."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from fedward_client.data.decoded import Geometry
from fedward_client.inference.explanations.maps import Explanation
from fedward_core.arrays import Pixels

COARSE_OPACITY = 0.5
"""At Grad-CAM's peak, which is where a reader most needs to see the tissue."""
FINE_OPACITY = 0.9
_COLOURS = ("#1f5fd0", "#fff020", "#20d080")
"""Blue at the least, yellow at the most and green between, which show on a red retina too."""


def drawn(original: Pixels, found: Explanation, geometry: Geometry) -> dict[str, Image.Image]:
    """By kind. Each has the original's size."""
    pictures = {
        "gradcam": _overlaid(original, found.grad_cam, geometry, COARSE_OPACITY),
        "guided-gradcam": _overlaid(original, found.guided_grad_cam, geometry, FINE_OPACITY),
        "saliency": _overlaid(original, found.saliency, geometry, FINE_OPACITY),
    }
    if found.box:
        x0, y0, x1, y1 = found.box
        corners, width = (x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), 1 + geometry.width // 400
        pen = ImageDraw.Draw(pictures["gradcam"])
        pen.rectangle(corners, outline="black", width=2 * width)
        pen.rectangle(corners, outline="white", width=width)
    return pictures


def _overlaid(
    original: Pixels, heat: NDArray[np.float32], geometry: Geometry, opacity: float
) -> Image.Image:
    x0, y0, x1, y1 = map(round, geometry.crop)
    levels = Image.fromarray(np.rint(255 * heat).astype(np.uint8))
    levels = levels.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR)
    picture, colours = Image.fromarray(original), ImageOps.colorize(levels, *_COLOURS)
    picture.paste(colours, (x0, y0), levels.point(lambda level: opacity * level))
    return picture
