"""The images of one step of pre-training: anchors, their positives, and their negatives."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fedward_core.arrays import Integers
from fedward_core.study.modality import Augmentation, Modality
from fedward_strategies.nn.augment import as_batch, augment
from fedward_strategies.recipes.triplet.anchors import REACH, Clip

POSITIVES = 16
VIEWS = 1 + POSITIVES
"""An anchor comes first, and then its positives."""
_TURN = Augmentation(mirror=False, degrees=10, zoom=0, shift=0, gain=0, gamma=0)


@dataclass(frozen=True)
class Step:
    """The images of one step of pre-training."""

    frames: Tensor
    """Each anchor's views, and then frames that serve only as negatives."""
    negatives: Tensor
    """(anchors, negatives) Places in `frames`."""

    def split(self, embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From a row for each frame to anchors, positives and negatives."""
        views = embeddings[: len(self.negatives) * VIEWS].view(len(self.negatives), VIEWS, -1)
        return views[:, 0], views[:, 1:], embeddings[self.negatives]


def step_of(
    anchors: Sequence[tuple[Clip, int]],
    clips: Sequence[Clip],
    negatives: int,
    modality: Modality,
    random: np.random.Generator,
    device: torch.device,
) -> Step:
    """An anchor's negatives are other patients' views in the same step, which cost nothing more.

    Where those are too few, further anchors are drawn from `clips`.
    """
    pixels = [clip.footage.frames()[clip.anchors[anchor]] for clip, anchor in anchors]
    frames, counts = as_batch(pixels, device)
    views = views_of(
        frames.unflatten(0, (len(counts), -1)), modality.traits.augmentation.mirror, random
    )
    patients = [clip.sample.patient for clip, _ in anchors]
    owners = [patient for patient in patients for _ in range(VIEWS)]

    spares: defaultdict[int, list[int]] = defaultdict(list)
    for patient in patients:
        others = [n for n, clip in enumerate(clips) if clip.sample.patient != patient]
        have = len(owners) - owners.count(patient)
        have += sum(len(spares[n]) for n in others if n in spares)
        for n in random.choice(others, max(0, negatives - have)).tolist():
            spares[n].append(random.choice(clips[n].anchors[:, 0]))
    owners += [clips[n].sample.patient for n, places in spares.items() for _ in places]
    frames = views.flatten(0, 1)
    if spares:
        drawn = [clips[n].footage.frames()[places] for n, places in spares.items()]
        frames = torch.cat([frames, as_batch(drawn, device)[0]])

    def negatives_of(patient: str) -> Integers:
        return random.permutation([n for n, owner in enumerate(owners) if owner != patient])

    chosen = np.stack([negatives_of(patient)[:negatives] for patient in patients])
    return Step(frames, torch.from_numpy(chosen).to(device))


def views_of(frames: Tensor, may_mirror: bool, random: np.random.Generator) -> Tensor:
    """(anchors, 7, ...) in the order of `Clip.anchors`, to (anchors, 17, ...).

    The positives are the 6 neighbours, the 3 means of those equally far away, the 2 means of
    adjacent means, the anchor mirrored, the anchor turned, and 3 of the first 11 turned and
    perhaps mirrored. Where left and right are a finding, a turn takes each mirroring's place.
    """
    anchor, plain = frames[:, :1], plain_positives(frames)
    drawn = torch.stack([each[random.permutation(len(each))[:3]] for each in plain])

    def turned(images: Tensor, augmentation: Augmentation = _TURN) -> Tensor:
        return augment(images.flatten(0, 1), augmentation).reshape(images.shape)

    mirrored = anchor.flip(-1) if may_mirror else turned(anchor)
    augmented = turned(drawn, replace(_TURN, mirror=may_mirror))
    return torch.cat([anchor, plain, mirrored, turned(anchor), augmented], dim=1)


def plain_positives(frames: Tensor) -> Tensor:
    """(anchors, 7, ...) to (anchors, 11, ...): the neighbours, their means, and those means'."""
    _, before, after = frames.tensor_split([1, 1 + REACH], dim=1)
    means = (before + after) / 2
    return torch.cat([before, after, means, (means[:, :-1] + means[:, 1:]) / 2], dim=1)
