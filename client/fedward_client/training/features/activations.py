"""What a transformer's frozen blocks make of a site's stills, kept from one round to the next."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fedward_client.training.device import training_precision
from fedward_client.training.features.batches import frames_per_batch
from fedward_core.arrays import Floats, Integers
from fedward_core.progress import Progress
from fedward_core.study.modality import Augmentation
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample, SplitData
from fedward_strategies.nn.augment import as_batch, augment, augmentation_of
from fedward_strategies.nn.network import Network
from fedward_strategies.nn.split_vit import SplitViT

KEPT = 4
"""Variations of each training image at a time. Each serves two epochs, this many apart."""
MAX_BYTES = 2 * 2**30
_STORED = torch.bfloat16


class ActivationCache:
    """They hold for as long as the frozen weights do."""

    def __init__(self, split_vit: SplitViT, split_data: SplitData) -> None:
        self._split_vit = split_vit
        self._network = split_vit.network
        self._samples = split_data.samples
        self._variations: dict[int, tuple[int, Tensor]] = {}
        """By place: which variation is there, and its tokens."""
        self._validation: Tensor | None = None

    @classmethod
    def where_possible(cls, network: Network, split_data: SplitData) -> Self | None:
        if (split_vit := SplitViT.of(network)) is None:
            return None
        training = split_data.samples[Split.TRAIN]
        validation = split_data.samples.get(Split.VALIDATION, ())
        frames = KEPT * len(training) + len(validation)
        if frames * split_vit.values_per_frame * _STORED.itemsize > MAX_BYTES:
            return None
        # A clip is varied above all by drawing other frames of it in each epoch.
        are_stills = all(len(each.frames()) == 1 for each in (*training, *validation))
        return cls(split_vit, split_data) if are_stills else None

    def training_logits(self, rows: Integers, epoch: int, progress: Progress) -> Tensor:
        """`epoch` counts from zero over the whole study."""
        place = epoch % KEPT
        number = place + KEPT * (epoch // (2 * KEPT))
        if place not in self._variations or self._variations[place][0] != number:
            self._variations.pop(place, None)
            self._variations[place] = number, self._varied(number, progress)
        return self._upper(self._variations[place][1][rows])

    @torch.no_grad()
    def validation_logits(self, progress: Progress) -> Floats:
        self._network.eval()
        if self._validation is None:
            self._validation = self._lower(self._samples[Split.VALIDATION], None, progress)
        logits = []
        for batch in self._validation.split(frames_per_batch(self._network)):
            logits.append(self._upper(batch).cpu().double())
            progress("Scoring", sum(map(len, logits)), len(self._validation))
        return torch.cat(logits).numpy()

    def _varied(self, number: int, progress: Progress) -> Tensor:
        """A restart loses them all, so each has its own seed and leaves the round's draws alone."""
        study, device = self._network.study, self._network.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            # No round has the number zero.
            torch.manual_seed(int(np.random.default_rng((study.seed, 0, number)).integers(2**62)))
            return self._lower(self._samples[Split.TRAIN], augmentation_of(study), progress)

    @torch.no_grad()
    def _lower(
        self, samples: Sequence[Sample], augmentation: Augmentation | None, progress: Progress
    ) -> Tensor:
        device, step = self._network.device, frames_per_batch(self._network)
        kept = torch.empty(len(samples), self._split_vit.values_per_frame, dtype=_STORED)
        for start in range(0, len(samples), step):
            progress("Running the frozen layers", start, len(samples))
            frames, _ = as_batch([each.frames() for each in samples[start : start + step]], device)
            frames = augment(frames, augmentation) if augmentation else frames
            with training_precision(device):
                tokens = self._split_vit.lower(frames)
            kept[start : start + step] = tokens.flatten(1)
        return kept.view(len(samples), *tokens.shape[1:])

    def _upper(self, tokens: Tensor) -> Tensor:
        device = self._network.device
        with training_precision(device):
            return self._split_vit.upper(tokens.to(device).float())
