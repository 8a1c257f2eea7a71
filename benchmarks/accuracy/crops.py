"""Whether cropping eats tissue or leaves text, and whether near copies are found, on real stills.

    python -m benchmarks accuracy/crops SITE_FOLDER...

Each folder holds ultrasound stills and a labels.csv with boxes. Every still is tried as it is,
and again on a made-up scanner screen with text round it, saved as JPEG.
"""

import csv
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fedward_client.data.duplicates import near_copies
from fedward_client.data.imaging.region import find_region
from fedward_core.study.config import Preprocessing
from fedward_core.study.modality import Modality
from tests.client.data.loading import load_inputs

CORNER = (110, 70)
ZOOM = 1.5
CUT = 0.05
"""The share of a box, or of a still's light, whose loss counts as a cut."""


def kept(image: Image.Image) -> np.ndarray:
    mask = find_region([image], Modality.ULTRASOUND)
    return np.asarray(mask or Image.new("1", image.size, 1))


def on_a_screen(still: Image.Image, number: int) -> tuple[Image.Image, np.ndarray]:
    """The screen, and which of its pixels are text."""
    screen, text = Image.new("RGB", (720, 600)), Image.new("L", (720, 600))
    screen.paste((50, 55, 70) if number % 2 else (0, 0, 0), (0, 0, 720, 44))
    screen.paste(still.resize([round(ZOOM * side) for side in still.size]), CORNER)
    draw = ImageDraw.Draw(text)
    draw.text((10, 12), f"DOE^JANE  {number:07}  1970-01-01  General Hospital", 255, font_size=20)
    draw.text((10, 90), "FR 32 Hz\nGain 54\nDR 65\nMI 0.9", 255, font_size=14)
    draw.text((300, 570), "LT BREAST 10:00", 255, font_size=16)
    screen.paste("white", mask=text)
    content = io.BytesIO()
    screen.save(content, "JPEG", quality=80)
    return Image.open(content), np.asarray(text) > 127


def cuts(still: Image.Image, mask: np.ndarray, row: dict[str, str]) -> list[bool]:
    light = np.asarray(still.convert("L"))
    box_cut = False
    if row["x0"]:
        x0, y0, x1, y1 = (int(row[corner]) for corner in ("x0", "y0", "x1", "y1"))
        # The corners of a box round a heart's apex lie outside the fan, where all is black.
        box_cut = (~mask & (light > 4))[y0:y1, x0:x1].mean() > CUT
    return [light[~mask].sum() > CUT * light.sum(), box_cut]


def crops(folder: Path, rows: list[dict[str, str]]) -> None:
    outcomes = []
    for number, row in enumerate(rows):
        still = Image.open(folder / row["file"])
        screen, text = on_a_screen(still, number)
        mask = kept(screen)
        ys, xs = (
            (start + ZOOM * np.arange(length)).astype(int)
            for start, length in zip(CORNER[::-1], still.size[::-1], strict=True)
        )
        on_screen = cuts(still, mask[np.ix_(ys, xs)], row)
        outcomes.append([*cuts(still, kept(still), row), *on_screen, mask[text].any()])
    light, box, screen_light, screen_box, text_left = np.sum(outcomes, axis=0)
    print(
        f"{folder.name}: {len(rows)} stills, {sum(bool(row['x0']) for row in rows)} boxes. "
        f"As they are: {light} stills and {box} boxes cut. On a screen: {screen_light} stills "
        f"and {screen_box} boxes cut, text left on {text_left}."
    )


def copies(folder: Path, rows: list[dict[str, str]], scratch: Path) -> None:
    originals = [folder / row["file"] for row in rows]
    again = {scratch / path.name: path for path in originals[::5]}
    for path, original in again.items():
        still = Image.open(original)
        still.resize([side * 4 // 5 for side in still.size]).save(path, quality=75)
    settings = Preprocessing(modality=Modality.ULTRASOUND, image_size=224, clip_frames=8)
    examples = load_inputs([*originals, *again], settings, scratch / "cache").examples
    same = [Path(one.file).name == Path(other.file).name for one, other in near_copies(examples)]
    print(
        f"  Saved again at 80% size: {sum(same)} of {len(again)} found; "
        f"{len(same) - sum(same)} other pairs joined."
    )


def main() -> None:
    for site in map(Path, sys.argv[1:] or sys.exit(__doc__)):
        sheet = list(csv.DictReader((site / "labels.csv").read_text().splitlines()))
        crops(site, sheet)
        with tempfile.TemporaryDirectory() as temporary:
            copies(site, sheet, Path(temporary))
