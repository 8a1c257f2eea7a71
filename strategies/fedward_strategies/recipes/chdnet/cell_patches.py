"""The patches from which the frozen form's cell learns: where an example shows its defects."""

import math
import zlib
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from fedward_core.arrays import Flags
from fedward_core.training.data import Sample
from fedward_core.training.site import SiteTrainer
from fedward_strategies.recipes.base.patches import PATCHES_ANYWHERE, PATCHES_INSIDE
from fedward_strategies.recipes.chdnet.frozen import FrozenNetwork
from fedward_strategies.stages.locate import Patches

OTHER_FRAMES = 3
"""Of a clip that has no defect to search for."""
SUSPECT_SHARE = 0.05
"""Of one frame's patches. So many stand for a defect that has no box."""


@torch.no_grad()
def cell_patches(site: SiteTrainer, examples: Sequence[tuple[Sample, Flags]]) -> Patches:
    """From one patient's examples, each with its classes."""
    network = cast(FrozenNetwork, site.loaded_network())
    each = [_patches(site, network, *example) for example in examples]
    inputs, shares = zip(*((one.inputs, one.shares) for one in each), strict=True)
    return Patches(np.concatenate(inputs), np.concatenate(shares))


def _patches(site: SiteTrainer, network: FrozenNetwork, sample: Sample, truth: Flags) -> Patches:
    """A defect is in its box, or else among the suspects of its key frame, or of any frame.

    The suspects of an example without a defect teach what only looks like one.
    """
    frames, size = sample.frames(), network.study.image_size
    random = np.random.default_rng(zlib.crc32(frames[0].tobytes()))
    defects = [defect for defect in network.defects if truth[defect]]
    marks = {d: [mark for mark in sample.marks if d in mark.labels] for d in defects}
    # A still is its own key frame.
    keys = sample.key_frames() if sample.key_frames else frames[:0]
    if np.array_equal(keys, frames):
        keys = frames[:0]
    elif all(marks.values()):
        frames = frames[random.permutation(len(frames))[:OTHER_FRAMES]]
    inputs, lit = site.finder_inputs(sample, np.concatenate([keys, frames]))

    suspects, side = _suspects(network, inputs, lit).cpu(), round(inputs.shape[1] ** 0.5)
    inputs, lit = inputs.cpu(), lit.cpu()
    shares = torch.zeros(*lit.shape, network.decisions)
    for defect, own in marks.items():
        shown = shares[..., network.task.question_of(defect, len(truth))]
        for frame, _, box in own:
            found = _inside(box, side, size) if box else _strongest(suspects[frame])
            shown[frame] = shown[frame].maximum(found)
        if not own:
            shown[:] = shown.maximum(_strongest(suspects))
    likely = shares.amax(2) if shares.any() else _strongest(suspects)
    draws = ((likely.double() + 1e-9, PATCHES_INSIDE), (lit.double(), PATCHES_ANYWHERE))
    rows = np.concatenate([random.choice(p.numel(), n, p=p.ravel() / p.sum()) for p, n in draws])
    return Patches(inputs.flatten(0, 1)[rows].half().numpy(), shares.flatten(0, 1)[rows].numpy())


def _suspects(network: FrozenNetwork, inputs: Tensor, lit: Tensor) -> Tensor:
    """(frames, patches) By the lesion finder, or else by how a patch differs from other frames'."""
    if network.finder and network.finder.is_trained:
        return network.found(inputs, lit)
    if len(inputs) == 1:
        return lit
    alike = torch.einsum("fpw,gpw->fgp", inputs, inputs)
    # The nearest is the frame itself, and the next may be a neighbour that shows the same.
    return (1 - alike.topk(min(3, len(inputs)), dim=1).values[:, -1]) * lit


def _strongest(suspects: Tensor) -> Tensor:
    """1 at each of the few highest, and at all that tie with them."""
    least = suspects.ravel().topk(math.ceil(SUSPECT_SHARE * suspects.shape[-1])).values[-1]
    return (suspects >= least).float()


def _inside(box: Sequence[float], side: int, size: int) -> Tensor:
    """(patches,) The share of each that the box covers."""
    edges = torch.arange(side + 1) * size / side
    across, down = (edges.clamp(box[n], box[n + 2]).diff() * side / size for n in (0, 1))
    return torch.outer(down, across).ravel()
