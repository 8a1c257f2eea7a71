"""The frames that a sheet's boxes lie on, as the detector learns from them and is tested."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou

from fedward_core.arrays import Pixels
from fedward_core.study.config import Study
from fedward_core.study.modality import Augmentation
from fedward_core.training.data import Annotation, Sample
from fedward_strategies.nn.augment import augment
from fedward_strategies.recipes.chdnet.detector import Found, kind_of

MATCHING_OVERLAP = 0.5
"""Intersection over union."""
Corners = tuple[float, float, float, float]


@dataclass(frozen=True)
class BoxedFrame:
    """One key frame, and the boxes that were drawn on it."""

    sample: Sample
    frame: int
    boxes: Sequence[Corners]
    kinds: Sequence[int]

    def pixels(self) -> Pixels:
        """(1, size, size, 3)"""
        assert self.sample.key_frames, "a sample with annotations has them"
        return self.sample.key_frames()[self.frame, None]


def boxed_frames(sample: Sample, study: Study) -> list[BoxedFrame]:
    """One box that may be either of two defects spoils its frame: it would pass for background."""
    by_frame = defaultdict[int, list[Annotation]](list)
    for annotation in (annotation for annotation in sample.marks if annotation.box):
        by_frame[annotation.frame].append(annotation)
    frames = []
    for frame, annotations in by_frame.items():
        kinds = [
            kind
            for annotation in annotations
            if (kind := kind_of(annotation.labels, study)) is not None
        ]
        if len(kinds) == len(annotations):
            frames.append(BoxedFrame(sample, frame, [m.box for m in annotations if m.box], kinds))
    return frames


def augmented(
    frames: Tensor, boxes: Sequence[Tensor], augmentation: Augmentation
) -> tuple[Tensor, list[Tensor]]:
    """Like `augment`, with the boxes following. Nothing turns, since a box could not."""
    count, size = len(frames), frames.shape[-1]
    draws = torch.rand(count, 4, device=frames.device) * 2 - 1
    scale = (draws[:, :1] * augmentation.zoom).exp().repeat(1, 2)
    if augmentation.mirror:
        scale[:, 0] *= torch.where(draws[:, 1] < 0, -1, 1)
    shift = draws[:, 2:] * 2 * augmentation.shift
    moved = []
    for n, original in enumerate(boxes):
        # The grid runs from -1 to 1, and says where each new pixel comes from.
        corners = (((original.view(-1, 2, 2) * 2 / size - 1) - shift[n]) / scale[n] + 1) * size / 2
        cut = torch.cat([corners.amin(1), corners.amax(1)], dim=1).clamp(0, size)
        if (cut[:, 2:] - cut[:, :2]).min() < 1:
            scale[n], shift[n], cut = 1, 0, original
        moved.append(cut)
    affine = torch.cat([scale.diag_embed(), shift[:, :, None]], dim=2)
    grid = functional.affine_grid(affine, list(frames.shape), align_corners=False)
    toned = augment(frames, replace(augmentation, mirror=False, degrees=0, zoom=0, shift=0))
    return functional.grid_sample(toned, grid, align_corners=False), moved


def hits(found: Sequence[Found], drawn: BoxedFrame) -> list[int | None]:
    """For each box found, the drawn box that it matches. The likeliest chooses first."""
    if not found:
        return []
    overlaps = box_iou(torch.tensor([each.box for each in found]), torch.tensor(drawn.boxes))
    free = torch.ones(len(drawn.boxes), dtype=torch.bool)
    matched: list[int | None] = []
    for each, row in zip(found, overlaps, strict=True):
        open_to_it = row * (free & (torch.tensor(drawn.kinds) == each.kind))
        best = int(open_to_it.argmax())
        is_hit = bool(open_to_it[best] >= MATCHING_OVERLAP)
        free[best] &= not is_hit
        matched.append(best if is_hit else None)
    return matched
