"""What a recipe may ask of the site that it runs at. The client implements it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from fedward_core.footage import Footage
from fedward_core.marks import Mark
from fedward_core.progress import Progress
from fedward_core.splits import Split
from fedward_core.study import Regime
from fedward_core.weights import Weights

if TYPE_CHECKING:
    from torch import Tensor, nn

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Pixels = NDArray[np.uint8]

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
class Sample:
    """One image or clip, whose pixels are read when they are asked for."""

    patient: str
    frames: Callable[[], Pixels]
    """RGB, (frames, size, size, 3), spread evenly over a clip."""
    key_frames: Callable[[], Pixels] | None = None
    """Like `frames`, but those that `marks` lie on."""
    marks: Sequence[Mark] = ()
    footage: Footage | None = None


@dataclass(frozen=True)
class Material:
    """All that a site may learn from, calibrate on or test with."""

    cases: Mapping[Split, Cases]
    samples: Mapping[Split, Sequence[Sample]]
    """Row for row with the cases."""
    unlabelled: Sequence[Sample] = ()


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
class Lesson:
    """One round of training that a recipe spells out itself."""

    rows: int
    """The numbers below this are shuffled and dealt into batches."""
    loss: Callable[[Integers, np.random.Generator], "Tensor"]
    """A batch's mean. It draws only from the generator and from PyTorch's, which are seeded."""
    regime: Regime


@dataclass(frozen=True)
class Objective:
    loss: Loss
    penalty: float
    """On the squared weights of a frozen backbone's head, for each training example."""
    after_whole_round: bool = True
    """False if the last round lacked a site or was abandoned."""
    lesson: Lesson | None = None
    """In place of `loss` on randomly varied training examples."""


@dataclass(frozen=True)
class Update:
    change: Weights
    """In the weights that are summed."""
    loss: float
    """The mean during training."""


class LocalSite(Protocol):
    """The site's data, under the model that the current request names."""

    progress: Progress

    @property
    def weights(self) -> Weights: ...

    def cases(self, split: Split) -> Cases: ...

    def samples(self, split: Split) -> Sequence[Sample]:
        """Row for row with `cases(split)`."""

    def unlabelled(self) -> Sequence[Sample]:
        """Of training patients only, and none unless the recipe learns from such."""

    def loaded_network(self) -> "nn.Module":
        """The recipe's network. It is the one that a lesson trains."""

    def precision(self) -> AbstractContextManager[None]:
        """Training's faster, lower precision, for a pass through a network."""

    def outputs(self, split: Split, temperature: float = 1.0) -> Outputs:
        """Row for row with `cases(split)`."""

    def features(self, split: Split) -> NDArray[np.float32]:
        """(n, width) What `outputs` are made from."""

    def validation_logits(self) -> Floats:
        """Of what the stage `train` fits, in training's precision."""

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

    def train_part(self, stage: str, lesson: Lesson, round_number: int) -> Update:
        """One round on the tensors that the layout lists under `stage`."""

    def remember(self, round_number: int, arrays: Mapping[str, Weights]) -> None:
        """Keep something for later rounds, across restarts. It never leaves the site."""

    def recall(self, before_round: int) -> Mapping[str, Weights] | None:
        """What the latest earlier round kept."""
