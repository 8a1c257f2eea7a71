"""One round of local training through the backbone."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward_client.training.augment import VARIATIONS, augment
from fedward_client.training.batches import as_batch
from fedward_client.training.device import training_dtype, training_precision
from fedward_client.training.steering import Steering
from fedward_core.local import Integers, Loss
from fedward_core.progress import Progress
from fedward_core.study import Modality, Study
from fedward_strategies.recipes.standard.model import Network

FRAMES_PER_STEP = 2
"""A clip's frames are much alike, so a step sees few of them, drawn afresh each time."""
HEAD_RATE = 10
"""The head starts from nothing, and learns this much faster than a pretrained backbone."""
WARM_UP_STEPS = 4
"""Adam starts each round with no history, and its first steps would all be full size."""
MIN_STEPS = 6
"""A small site takes more epochs, or its round would be over before the warm-up."""


BatchLogits = Callable[[Integers, np.random.Generator], Tensor]
"""The network's logits for these training examples, each varied at random."""


def varied_logits(
    network: Network, pixels: Callable[[int], NDArray[np.uint8]], modality: Modality
) -> BatchLogits:
    device = network.head.weight.device

    def logits(rows: Integers, random: np.random.Generator) -> Tensor:
        clips = [pixels(row) for row in rows]
        frames, counts = as_batch(
            [clip[random.permutation(len(clip))[:FRAMES_PER_STEP]] for clip in clips], device
        )
        frames = augment(frames, VARIATIONS[modality])
        with training_precision(device):
            result: Tensor = network(frames, counts)
        return result

    return logits


def train_round(
    network: Network,
    logits_of: BatchLogits,
    targets: Tensor,
    loss_of: Loss,
    study: Study,
    round_number: int,
    steering: Steering,
    progress: Progress,
) -> float:
    """Train `network` in place on examples 0 to len(targets) - 1, and return the mean loss."""
    device = targets.device
    # Seeded by the round alone, so that a round done again after a restart comes out the same.
    random = np.random.default_rng([study.seed, round_number])
    torch.manual_seed(int(random.integers(2**62)))
    # Even batches: a last one of a single example would break batch normalisation.
    steps = max(1, round(len(targets) / study.batch_size))
    batches = [
        batch
        for _ in range(max(study.local_epochs, math.ceil(MIN_STEPS / steps)))
        for batch in np.array_split(random.permutation(len(targets)), steps)
    ]
    optimiser = _optimiser(network, study, round_number)
    warm_up = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / WARM_UP_STEPS)
    )
    scaler = torch.amp.GradScaler(device.type, enabled=training_dtype(device) is torch.float16)
    total = torch.zeros((), device=device)

    network.train()
    for step, batch in enumerate(batches):
        progress("Training", step, len(batches))
        loss = loss_of(logits_of(batch, random).float(), targets[batch])
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        steering.add_pull()
        scaler.step(optimiser)
        steering.add_push(1 / len(batches))
        scaler.update()
        optimiser.zero_grad()
        warm_up.step()
        total += loss.detach()
    return total.item() / len(batches)


def _optimiser(network: Network, study: Study, round_number: int) -> torch.optim.Optimizer:
    rate = study.rate_in(round_number)
    backbone = [parameter for parameter in network.backbone.parameters() if parameter.requires_grad]
    head: dict[str, Any] = {"params": network.head.parameters(), "lr": rate * HEAD_RATE}
    return torch.optim.AdamW([{"params": backbone}, head], lr=rate, fused=True)
