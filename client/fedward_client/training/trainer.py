"""One round of local training, a batch at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fedward_client.training.device import training_dtype
from fedward_client.training.steering import Steering
from fedward_core.local import Lesson
from fedward_core.machine import freed_memory_kept
from fedward_core.progress import Progress
from fedward_core.study import Regime
from fedward_strategies.recipes.standard.model import Network

HEAD_RATE = 10
"""Under AdamW, what starts from nothing learns this much faster than a pretrained backbone."""
MOMENTUM = 0.9
WARM_UP_STEPS = 4
"""Adam starts each round with no history, and its first steps would all be full size."""
MIN_STEPS = 6
"""A small site takes more epochs, or its round would be over before the warm-up."""


def epochs_and_steps(rows: int, regime: Regime) -> tuple[int, int]:
    """How many epochs a round has, and how many steps an epoch."""
    # Even batches: a last one of a single example would break batch normalisation.
    steps = max(1, round(rows / regime.batch_size))
    return max(regime.epochs, math.ceil(MIN_STEPS / steps)), steps


@freed_memory_kept()
def train_round(
    network: Network, lesson: Lesson, seed: Sequence[int], steering: Steering, progress: Progress
) -> float:
    """Train in place all that requires a gradient, and return the mean loss."""
    device, regime = network.device, lesson.regime
    # Seeded by the round alone, so that a round done again after a restart comes out the same.
    random = np.random.default_rng(seed)
    torch.manual_seed(int(random.integers(2**62)))
    epochs, steps = epochs_and_steps(lesson.rows, regime)
    batches = [
        batch
        for _ in range(epochs)
        for batch in np.array_split(random.permutation(lesson.rows), steps)
    ]
    optimiser = _optimiser(network, regime)
    warm_up = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / WARM_UP_STEPS)
    )
    scaler = torch.amp.GradScaler(device.type, enabled=training_dtype(device) is torch.float16)
    total = torch.zeros((), device=device)

    network.train()
    for step, batch in enumerate(batches):
        progress("Training", step, len(batches))
        loss = lesson.loss(batch, random)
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


def _optimiser(network: Network, regime: Regime) -> torch.optim.Optimizer:
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    fresh = set(network.fresh_parameters()) if regime.optimiser == "adamw" else set()
    groups: list[dict[str, Any]] = [
        {"params": [each for each in trained if each not in fresh]},
        {"params": [each for each in trained if each in fresh], "lr": regime.rate * HEAD_RATE},
    ]
    options: dict[str, Any] = {"lr": regime.rate, "fused": True}
    if regime.weight_decay is not None:
        options["weight_decay"] = regime.weight_decay
    if regime.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=MOMENTUM, **options)
    return (torch.optim.AdamW if regime.optimiser == "adamw" else torch.optim.Adam)(
        groups, **options
    )
