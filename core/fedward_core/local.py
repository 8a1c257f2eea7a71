"""What a recipe may ask of the site that it runs at. The client implements it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from fedward_core.splits import Split
from fedward_core.weights import Weights

if TYPE_CHECKING:
    from torch import Tensor

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]

Loss = Callable[["Tensor", "Tensor"], "Tensor"]
"""From logits and 0/1 targets, both (batch, classes), to the batch's mean loss."""


@dataclass(frozen=True)
class Cases:
    """Labelled examples, without their pixels."""

    patients: Integers
    """(n,) Equal numbers mean the same patient."""
    truth: Flags
    """(n, classes) One true class a row, or any number in a multi-label study."""

    def __len__(self) -> int:
        return len(self.patients)

    @property
    def patient_count(self) -> int:
        return len(np.unique(self.patients))


@dataclass(frozen=True)
class Outputs:
    """What a model makes of n examples."""

    logits: Floats
    """(n, classes) With dropout off, and divided by the temperature."""
    embeddings: NDArray[np.float32]
    """(n, width) What the image looks like to the network, for distances and drift."""
    uncertainty: Floats
    """(n,) Variance of the class probabilities over MC-dropout passes, averaged over classes."""


@dataclass(frozen=True)
class Objective:
    loss: Loss
    penalty: float
    """On the squared weights of a frozen backbone's head, for each training example."""
    after_whole_round: bool = True
    """False if the last round lacked a site or was abandoned."""


@dataclass(frozen=True)
class Update:
    change: Weights
    """In the weights that are summed."""
    loss: float
    """The mean during training."""


class LocalSite(Protocol):
    """The site's data, under the model that the current request names."""

    @property
    def weights(self) -> Weights: ...

    def cases(self, split: Split) -> Cases: ...

    def outputs(self, split: Split, temperature: float = 1.0, *, rough: bool = False) -> Outputs:
        """Row for row with `cases(split)`. `rough` allows training's faster, lower precision."""

    def head_inputs(self, split: Split) -> NDArray[np.float32]:
        """(n, width) What the linear head multiplies by its weights."""

    def own_logits(self, split: Split, temperature: float) -> Floats:
        """Like `outputs(...).logits`, under the site's personalisation of a finished model."""

    def train(
        self,
        objective: Objective,
        round_number: int,
        *,
        start: Weights | None = None,
        pull: float = 0.0,
        push: Weights | None = None,
    ) -> Update:
        """One round of local training, from `start` or else from `weights`.

        `pull` / 2 times the squared distance from the start is added to the loss. `push` is added
        to the trained weights, a part after each step.
        """

    def remember(self, round_number: int, arrays: Mapping[str, Weights]) -> None:
        """Keep something for later rounds, across restarts. It never leaves the site."""

    def recall(self, before_round: int) -> Mapping[str, Weights] | None:
        """What the latest earlier round kept."""
