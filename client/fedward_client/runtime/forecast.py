"""What a study will ask of this machine, estimated before it is approved and without PyTorch."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedward_client.data.dataset import Example
from fedward_client.home import SiteHome
from fedward_client.training.features.store import MAX_TOKEN_BYTES
from fedward_core.errors import FedwardError
from fedward_core.study.charter import Charter
from fedward_core.training.weights import Role
from fedward_strategies.stages.descent import EVIDENCE
from fedward_strategies.stages.locate import FINDER

PROCESS_BYTES = 1e9
"""PyTorch, Flower and the decoders, with no study."""
EXAMPLE_BYTES = 8e3
"""What a site keeps in memory about each file, as robustness/large_site measures it."""
EXAMPLE_SECONDS = 2e-3
"""Listing, hashing and loading a file, whatever the network."""
PIXELS_A_POSITION = 16**2
"""ResNets, ConvNeXts and vision transformers all use each weight about once for this many."""
PATCH_SIDE = 14
ACTIVATION_BYTES = 0.03
"""Kept for the backward pass, for each use of a trained weight."""
TRAINING_SHARE = 0.6
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Forecast:
    """A study's rough needs at this site in bytes and seconds, beside what the machine has."""

    memory: float
    total_memory: int
    disk: float
    """Beyond the image cache, which reading the data has filled already."""
    free_disk: int
    seconds: float
    """Of this site's own work on its processor. Waiting for the others comes on top."""

    def lines(self) -> list[str]:
        memory = f"Memory: about {_size(self.memory)}, of {_size(self.total_memory)}."
        if self.memory > self.total_memory:
            memory += " IT MAY NOT FIT: add memory, or ask for a smaller model or batch size."
        return [
            memory,
            f"Disk: about {_size(self.disk)} more, of {_size(self.free_disk)} free.",
            f"Time: roughly {_duration(self.seconds)} of work on this processor, give or take a "
            "factor of three. A GPU takes less.",
        ]

    def require_disk(self) -> None:
        """A full disk would stop the study at every site."""
        if self.disk > self.free_disk:
            raise FedwardError(
                f"The study needs about {_size(self.disk)} in the site's home, whose disk "
                f"has {_size(self.free_disk)} free.",
                "Free some space or enlarge the volume, and approve again.",
            )


def forecast(home: SiteHome, charter: Charter, examples: Sequence[Example]) -> Forecast:
    """For a study of `examples`, from the sizes in its charter and a timed matrix product."""
    study, layout = charter.study, charter.layout
    frames = sum(example.frames for example in examples)
    weights, trained = layout.size(), layout.size(Role.TRAINED)
    positions = study.image_size**2 / PIXELS_A_POSITION
    head_inputs = max((t.shape[-1] for t in layout.tensors if t.name == "head.weight"), default=0)
    features = 4 * len(examples) * (head_inputs + layout.embedding_width)
    finder = sum(t.size for t in layout.tensors if t.name == FINDER)
    if first := sum(t.size for t in layout.tensors if t.name == EVIDENCE):
        finder = (head_inputs - first) // 2  # Attention adds two means of every kept layer.
    tokens = 2 * finder * (study.image_size / PATCH_SIDE) ** 2 * len(examples)

    # The head of a frozen backbone trains on stored features, which costs next to nothing.
    tuned = {*layout.other_stages, *(() if study.is_frozen else ("train",))}
    if study.sweep and not study.is_frozen:
        tuned |= {stage for stage, _ in charter.plan if stage.startswith("train")}
    rounds = {stage: count for stage, count in charter.plan if stage in tuned}
    epochs = study.local_epochs * (
        sum(rounds.values()) + study.compare_alone * rounds.get("train", 0)
    )
    # A backward pass costs twice a forward one, through the layers that learn.
    passes = 1 + epochs * TRAINING_SHARE * (1 + 2 * trained / max(weights, 1))
    operations = 2 * weights * positions * frames * passes

    batch = study.batch_size * frames / max(1, len(examples))
    activations = ACTIVATION_BYTES * trained * positions * batch if rounds else 0
    # Several copies of the model pass through a round, and an optimiser keeps more of its part.
    models = 4 * (4 * weights + 8 * trained)
    return Forecast(
        memory=PROCESS_BYTES + EXAMPLE_BYTES * len(examples) + models + activations + features,
        total_memory=_total_memory(),
        # Features are stored once, and mapped twice more while a head trains.
        disk=3 * features
        + min(tokens, MAX_TOKEN_BYTES)
        + 4 * (3 * weights + 4 * trained)
        + 4e3 * len(examples),
        free_disk=shutil.disk_usage(home.path).free,
        seconds=operations / _operations_a_second()
        + EXAMPLE_SECONDS * len(examples) * (1 + epochs),
    )


def _operations_a_second(side: int = 512) -> float:
    matrix, taken = np.ones((side, side), np.float32), []
    for _ in range(4):
        started = time.perf_counter()
        matrix @ matrix
        taken.append(time.perf_counter() - started)
    return 2 * side**3 / min(taken)


def _total_memory() -> int:
    """A container may be allowed less than the machine has."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e8 else f"{max(size / 1e6, 1):.0f} MB"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return "a minute"
