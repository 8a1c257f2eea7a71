"""The patches from which the lesion finder learns."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from fedward_core.training.data import Sample
from fedward_core.training.site import SiteTrainer
from fedward_strategies.stages.locate import Patches

PATCHES_INSIDE, PATCHES_ANYWHERE = 16, 48
"""What one image gives."""


def patches_of(site: SiteTrainer, samples: Sequence[Sample]) -> Patches:
    """From one patient's outlined images."""
    shown = [sample.outline() for sample in samples if sample.outline]
    read = (
        site.finder_inputs(s, frame[None]) for s, (frame, _) in zip(samples, shown, strict=True)
    )
    every, lit = map(torch.cat, zip(*read, strict=True))
    outlines = torch.from_numpy(np.stack([outline for _, outline in shown])).float()
    shares = functional.adaptive_avg_pool2d(outlines, round(every.shape[1] ** 0.5)).flatten(1)
    random = np.random.default_rng(zlib.crc32(shown[0][0].tobytes()))
    inputs, targets = [], []
    for own, share, is_lit in zip(every.cpu(), shares.numpy(), lit.cpu().numpy(), strict=True):
        draws = ((share + 1e-9, PATCHES_INSIDE), (is_lit, PATCHES_ANYWHERE))
        rows = np.concatenate([random.choice(len(p), n, p=p / p.sum()) for p, n in draws])
        inputs.append(own[rows].half().numpy())
        targets.append(share[rows])
    return Patches(np.concatenate(inputs), np.concatenate(targets))
