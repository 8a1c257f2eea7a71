"""What a site changes in the shared model for its own patients. It never leaves the site."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedward_core.arrays import Floats, Integers
from fedward_core.errors import InputError
from fedward_core.files import sha256, write_atomic
from fedward_core.training.weights import Weights
from fedward_strategies.statistics.personal_head import PersonalHead

FORMAT = 1


@dataclass(frozen=True)
class Personalisation:
    """With nothing given, it is the shared model."""

    head: PersonalHead | None = None
    places: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """Where in the flat weights the site keeps `values` of its own, as under FedBN."""
    values: Weights = field(default_factory=lambda: np.zeros(0, np.float32))

    def own_weights(self, shared: Weights) -> Weights | None:
        if not len(self.places):
            return None
        weights = shared.copy()
        weights[self.places] = self.values
        return weights

    def logits(self, logits: Floats, features: NDArray[np.float32]) -> Floats:
        """From what the network gives under `own_weights`, before any temperature."""
        return self.head.logits(logits, features) if self.head else logits

    def digest(self) -> str:
        return sha256(self._content())

    def save(self, folder: Path, model: str) -> None:
        write_atomic(_path(folder, model), self._content(), private=True)

    @classmethod
    def load(cls, folder: Path, model: str) -> Self | None:
        """The one that was made in `folder` for the weights that hash to `model`, if any was."""
        if not (path := _path(folder, model)).exists():
            return None
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
            if arrays["format"].item() != FORMAT:
                raise KeyError("format")
            blend = arrays["blend"].item()
            head = PersonalHead(blend, arrays["weight"], arrays["bias"]) if blend else None
            return cls(head, arrays["places"], arrays["values"])
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise InputError(
                f"{path} is damaged or comes from a newer fedward.",
                "Restore it from a backup, or upgrade fedward.",
            ) from error

    def _content(self) -> bytes:
        head = self.head or PersonalHead(0.0, np.zeros(0), np.zeros(0))
        arrays: dict[str, Any] = {"format": FORMAT, "places": self.places, "values": self.values}
        arrays |= vars(head)
        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})


def _path(folder: Path, model: str) -> Path:
    return folder / f"own-{model[:16]}.safetensors"
