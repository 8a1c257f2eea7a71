"""One round of local training, a batch at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fedward_client.training.corrections import GradientCorrections
from fedward_client.training.device import explaining_gpu_memory, training_dtype
from fedward_core.process import retain_heap
from fedward_core.progress import Progress
from fedward_core.study.config import OptimiserConfig
from fedward_core.training.site import TrainingJob
from fedward_strategies.nn.network import Network

HEAD_RATE = 10
"""Under AdamW, what starts from nothing learns this much faster than a pretrained backbone."""
MOMENTUM = 0.9
WARM_UP_STEPS = 4
"""Adam starts each round with no history, and its first steps would all be full size."""
MIN_STEPS = 6
"""A small site takes more epochs, or its round would be over before the warm-up."""
LOSS_SCALE = 2.0**16
"""Under float16, small gradients would be rounded to zero unless the loss were this much larger."""


def epochs_and_steps(rows: int, config: OptimiserConfig) -> tuple[int, int]:
    """How many epochs a round has, and how many steps an epoch."""
    # Even batches: a last one of a single example would break batch normalisation.
    steps = max(1, round(rows / config.batch_size))
    return max(config.epochs, math.ceil(MIN_STEPS / steps)), steps


@retain_heap()
@explaining_gpu_memory("train", "ask for a smaller 'batch_size' or 'image_size'")
def train_round(
    network: Network,
    job: TrainingJob,
    seed: Sequence[int],
    corrections: GradientCorrections,
    progress: Progress,
) -> float:
    """Train in place all that requires a gradient, and return the mean loss."""
    device, config = network.device, job.config
    # Seeded by the round alone, so that a round done again after a restart comes out the same.
    random = np.random.default_rng(seed)
    torch.manual_seed(int(random.integers(2**62)))
    epochs, steps = epochs_and_steps(job.rows, config)
    batches = [
        batch
        for _ in range(epochs)
        for batch in np.array_split(random.permutation(job.rows), steps)
    ]
    optimiser = _optimiser(network, config)
    warm_up = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / WARM_UP_STEPS)
    )
    scale = LOSS_SCALE if training_dtype(device) is torch.float16 else None
    total = torch.zeros((), device=device)

    network.train()
    for step, batch in enumerate(batches):
        progress("Training", step, len(batches))
        loss = job.loss(batch, random)
        if scale is None:
            loss.backward()
        else:
            scale = _scaled_backward(loss, network, scale)
        corrections.add_pull()
        optimiser.step()
        corrections.add_push(1 / len(batches))
        optimiser.zero_grad()
        warm_up.step()
        total += loss.detach()
        del loss  # Under float16 it still holds the batch's activations.
    return total.item() / len(batches)


def _scaled_backward(loss: torch.Tensor, network: Network, scale: float) -> float:
    """Fill in the gradients under float16, and return the scale at which none overflowed.

    PyTorch's GradScaler skips the step instead, and a round has too few steps to lose any.
    """
    while True:
        (loss * scale).backward(retain_graph=True)
        gradients = [each.grad for each in network.parameters() if each.grad is not None]
        # At a scale of one, training has diverged, which the site reports as it would anywhere.
        if scale <= 1 or torch.nn.utils.get_total_norm(gradients).isfinite():
            break
        network.zero_grad()
        scale /= 2
    for gradient in gradients:
        gradient.div_(scale)
    return scale


def _optimiser(network: Network, config: OptimiserConfig) -> torch.optim.Optimizer:
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    fresh = set(network.fresh_parameters()) if config.optimiser == "adamw" else set()
    groups: list[dict[str, Any]] = [
        {"params": [each for each in trained if each not in fresh]},
        {"params": [each for each in trained if each in fresh], "lr": config.rate * HEAD_RATE},
    ]
    options: dict[str, Any] = {"lr": config.rate, "fused": True}
    if config.weight_decay is not None:
        options["weight_decay"] = config.weight_decay
    if config.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=MOMENTUM, **options)
    return (torch.optim.AdamW if config.optimiser == "adamw" else torch.optim.Adam)(
        groups, **options
    )
