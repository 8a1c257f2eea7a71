"""A model's weights as one flat float32 vector, and the table that names its parts."""

import math
from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from pydantic import Field

from fedward_core.files import sha256
from fedward_core.records import Record

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Weights = NDArray[np.float32]
else:
    Weights = Any  # Every charter has a layout, and asking for a status should not load NumPy.


class Role(StrEnum):
    """In the order of the flat vector, so that what the stage `train` sums is a prefix."""

    TRAINED = "trained"
    RUNNING_MEAN = "running-mean"
    RUNNING_VARIANCE = "running-variance"
    FROZEN = "frozen"


class TensorSpec(Record):
    """The name, shape and role of one tensor in the flat weights."""

    name: str
    shape: tuple[int, ...]
    role: Role
    normalises: bool = False
    """Whether it belongs to a normalisation layer."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Layout(Record):
    """The table of a model's tensors, in the order of the flat weights."""

    tensors: tuple[TensorSpec, ...]
    embedding_width: int
    other_stages: dict[str, dict[str, Role]] = Field(default_factory=dict)
    """A tensor's own role is for the stage `train`. These are the tensors that others change."""

    def of_stage(self, stage: str) -> "Layout":
        """The same tensors in the same order, with the roles that they have in `stage`."""
        if (roles := self.other_stages.get(stage)) is None:
            return self
        tensors = (
            t.model_copy(update={"role": roles.get(t.name, Role.FROZEN)}) for t in self.tensors
        )
        return Layout(tensors=tuple(tensors), embedding_width=self.embedding_width)

    def shape_of(self, name: str) -> tuple[int, ...]:
        return next(tensor.shape for tensor in self.tensors if tensor.name == name)

    def summed(self) -> list[TensorSpec]:
        """In the order of a sum."""
        return [t for role in list(Role)[:-1] for t in self.tensors if t.role == role]

    def size(self, *roles: Role) -> int:
        """How many values have one of `roles`; with none given, how many there are."""
        return sum(tensor.size for tensor in self.tensors if not roles or tensor.role in roles)

    def split(self, weights: Weights) -> dict[str, Weights]:
        """Views of `weights`, by tensor name."""
        import numpy as np

        pieces = np.split(weights, np.cumsum([tensor.size for tensor in self.tensors])[:-1])
        return {t.name: p.reshape(t.shape) for t, p in zip(self.tensors, pieces, strict=True)}

    def join(self, named: Mapping[str, Weights]) -> Weights:
        import numpy as np

        return np.concatenate([named[t.name].ravel() for t in self.tensors], dtype=np.float32)


def weights_digest(weights: Weights) -> str:
    return sha256(weights.data)
