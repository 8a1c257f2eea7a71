"""Where each defect that is not ruled out shows: its key frames, and boxes on them."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw
from pydantic import JsonValue

from fedward_client.data.dataset import Dataset
from fedward_client.data.decoded import Box, Geometry
from fedward_client.data.imaging.source import sample
from fedward_client.data.reading.frames import prepared_frames
from fedward_client.inference import extras
from fedward_client.inference.explanations.drawing import font_for, scan_frames
from fedward_core.arrays import Pixels
from fedward_core.errors import InputError
from fedward_core.records import Record
from fedward_core.report import PALETTE
from fedward_core.report.formatting import one_line
from fedward_core.study.config import Preprocessing
from fedward_core.training.data import Outputs
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.recipes.chdnet.detector import Found, kind_of
from fedward_strategies.recipes.chdnet.model import Network
from fedward_strategies.statistics.conformal import prediction_sets

MAX_FRAMES_SEARCHED = 256
_TILE_WIDTH = 480
_CAPTION_HEIGHT = 26
_BOX_COLOUR = PALETTE[2]
"""Green, which Doppler's red and blue leave free."""


class DetectedBox(Record):
    """A box in the pixels of the user's file. `x1` and `y1` are exclusive."""

    defect: str
    frame: int
    x0: int
    y0: int
    x1: int
    y1: int
    score: float
    width_mm: float | None
    height_mm: float | None


class Locations(Record):
    """Where in a file each suspected defect shows."""

    key_frames: dict[str, list[int]]
    """By defect, the best first. Frames count from 0."""
    boxes: list[DetectedBox]
    frames_searched: int | None


class KeyFramesAndBoxes(extras.PredictionExtras[Network]):
    """Key frames and boxes for each defect that is not ruled out."""

    def columns(self, dataset: Dataset, index: int, outputs: Outputs) -> dict[str, JsonValue]:
        return self._locate(dataset, index, self._suspected(outputs)).model_dump(mode="json")

    def pictures(
        self, dataset: Dataset, index: int, columns: Mapping[str, JsonValue]
    ) -> dict[str, Image.Image]:
        """A row of key frames for each defect."""
        found = Locations.model_validate(columns)
        if not found.key_frames:
            return {}
        frames = scan_frames(dataset, index, set().union(*found.key_frames.values()))
        rows = [
            [self._captioned(frames[number], defect, number, found.boxes) for number in numbers]
            for defect, numbers in found.key_frames.items()
        ]
        return {"key-frames": Image.fromarray(np.vstack([np.hstack(row) for row in rows]))}

    def _captioned(
        self, frame: Pixels, defect: str, number: int, boxes: Sequence[DetectedBox]
    ) -> Pixels:
        """Where no installed font has the defect's script, its number stands in."""
        tile = _tile(frame, [box for box in boxes if (box.defect, box.frame) == (defect, number)])
        caption = f"Frame {number}: {one_line(defect)}"
        if not (font := font_for(caption, 16)):
            caption = f"Frame {number}: class {self.network.study.classes.index(defect) + 1}"
        place = (6, tile.height - _CAPTION_HEIGHT + 4)
        ImageDraw.Draw(tile).text(place, caption, fill="white", font=font, font_size=16)
        return np.asarray(tile)

    def _suspected(self, outputs: Outputs) -> list[int]:
        """Those predicted or in the set. Of classes that exclude each other, only the likeliest."""
        network = self.network
        task, logits = network.task, outputs.logits
        in_set = task.present(prediction_sets(logits, self.rule.thresholds, task))
        (possible,) = in_set | task.predicted(logits)
        suspected = [n for n in network.defects if possible[n]]
        return sorted(suspected, key=lambda n: -logits[0, n])[:1] if task.exclusive else suspected

    def _locate(self, dataset: Dataset, index: int, defects: Sequence[int]) -> Locations:
        if not defects:
            return Locations(key_frames={}, boxes=[], frames_searched=None)
        network, picture = self.network, dataset.examples[index].picture
        study = network.study
        numbers, frames = frames_to_search(dataset, index, study.preprocessing)
        by_frame = network.frame_features(frames) if len(frames) > 1 else None
        key_frames, boxes = {}, list[DetectedBox]()
        for defect in defects:
            name = study.classes[defect]
            rows = [0] if by_frame is None else network.key_frames(by_frame, defect)
            key_frames[name] = [numbers[row] for row in rows]
            if not network.finds_boxes:
                continue
            on_each = network.boxes(as_batch([frames[rows]], network.device)[0])
            for number, found in zip(key_frames[name], on_each, strict=True):
                own = (each for each in found if each.kind == kind_of([defect], study))
                boxes += filter(None, (_finding(b, name, number, picture.geometry) for b in own))
        return Locations(key_frames=key_frames, boxes=boxes, frames_searched=len(numbers))


def frames_to_search(
    dataset: Dataset, index: int, preprocessing: Preprocessing
) -> tuple[Sequence[int], Pixels]:
    """The diagnosis rests on a sample, but the best frame may lie between two of those."""
    picture = dataset.examples[index].picture
    numbers = sample(picture.stored_frames, MAX_FRAMES_SEARCHED)
    try:
        frames = prepared_frames(dataset, index, numbers, preprocessing)
    except InputError:  # A damaged frame outside the sample must not cost the whole batch.
        return picture.frame_numbers, dataset.pixels(index)
    return numbers, np.stack([*frames.values()])


def _finding(found: Found, defect: str, frame: int, geometry: Geometry) -> DetectedBox | None:
    x0, y0, x1, y1 = map(round, geometry.carry_back(Box(*found.box)) or (0, 0, 0, 0))
    if x0 == x1 or y0 == y1:
        return None
    scale = geometry.mm_per_pixel
    return DetectedBox(
        defect=defect,
        frame=frame,
        x0=x0,
        y0=y0,
        x1=x1,
        y1=y1,
        score=round(found.score, 3),
        width_mm=round((x1 - x0) * scale[0], 1) if scale else None,
        height_mm=round((y1 - y0) * scale[1], 1) if scale else None,
    )


def _tile(frame: Pixels, boxes: Sequence[DetectedBox]) -> Image.Image:
    zoom = _TILE_WIDTH / max(frame.shape[:2])
    size = (max(1, round(frame.shape[1] * zoom)), max(1, round(frame.shape[0] * zoom)))
    tile = Image.new("RGB", (_TILE_WIDTH, size[1] + _CAPTION_HEIGHT))
    tile.paste(Image.fromarray(frame).resize(size, Image.Resampling.BICUBIC))
    draw = ImageDraw.Draw(tile)
    for box in boxes:
        corners = [zoom * each for each in (box.x0, box.y0, box.x1, box.y1)]
        draw.rectangle(corners, outline=_BOX_COLOUR, width=3)
        extent = "" if box.width_mm is None else f", {box.width_mm:g} x {box.height_mm:g} mm"
        words = f"{box.score:.2f}{extent}"
        left = min(corners[0], _TILE_WIDTH - draw.textlength(words, font_size=14))
        place = (left, max(0, corners[1] - 18))
        draw.text(place, words, fill="white", font_size=14, stroke_width=2, stroke_fill="black")
    return tile
