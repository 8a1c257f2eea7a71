"""Outlines, margins and sizes for a user's files."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from PIL.Image import Image
from pydantic import JsonValue
from scipy.special import expit

from fedward_client.data.dataset import Dataset
from fedward_client.inference.answers import Seen
from fedward_client.inference.explanations.drawing import scan_frames
from fedward_client.inference.results import Prediction
from fedward_client.tasks.drawing import MARGIN_COLOUR, by_structure, carried_back, sizes_of, traced
from fedward_client.tasks.masks import Outlines, as_png, from_png
from fedward_client.tasks.model import TaskModel
from fedward_strategies.tasks.outlines import label_map, margin_limits


class OutlineModel(TaskModel):
    """A release of `task: segmentation`. A clip's sizes and margins are of its middle frame."""

    def _see(self, dataset: Dataset, index: int) -> Seen:
        image, classes = dataset.examples[index].picture, self.study.classes
        maps, outputs = self._outlined(dataset.pixels(index))
        seen, middle = self._blank_row(dataset, index, outputs), list(maps)[len(maps) // 2]
        shown = carried_back(maps.pop(middle), image.geometry)
        labels = label_map(shown)
        frames = {image.frame_numbers[middle]: as_png(labels)}
        for place, each in maps.items():
            frames[image.frame_numbers[place]] = as_png(
                label_map(carried_back(each, image.geometry))
            )
        # Nothing is promised for an unfamiliar image, so nothing is excluded from its margin.
        limits = margin_limits((None,) * len(classes) if seen.doubt else self._rule.thresholds)
        details: dict[str, JsonValue] = {"frame": image.frame_numbers[middle]}
        margins, drawn, possible = {}, [], []
        for number, (name, logits, limit) in enumerate(zip(classes, shown, limits, strict=True), 1):
            inside = labels == number
            margin = -logits <= limit
            margins[name] = as_png(margin.astype(np.uint8))
            sizes = sizes_of(inside, image.geometry) | {"margin_pixels": int(margin.sum())}
            details |= {f"{name}_{key}": size for key, size in sizes.items()}
            drawn += [name] * bool(inside.any())
            possible += [name] * bool(margin.any())
        undecided = tuple(name for name in possible if name not in drawn)
        row = replace(
            seen.row,
            prediction=tuple(drawn),
            set=tuple(possible),
            undecided=undecided,
            refer=seen.row.refer or bool(undecided),
            probabilities=dict(zip(classes, expit(outputs.logits[0]).tolist(), strict=True)),
            details=details,
            drawn=Outlines(frames, image.stored_frames, margins),
        )
        return replace(seen, row=row)

    def _pictures(self, row: Prediction, dataset: Dataset, index: int) -> Mapping[str, Image]:
        assert row.drawn is not None
        number, labels = next(iter(row.drawn.frames.items()))
        margins = [(from_png(each) > 0, MARGIN_COLOUR) for each in row.drawn.margins.values()]
        frame = scan_frames(dataset, index, [number])[number]
        return {"outline": traced(frame, [*margins, *by_structure(from_png(labels))])}
