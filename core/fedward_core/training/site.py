"""What a recipe may ask of the site that it runs at. The client implements it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Floats, Integers, Pixels
from fedward_core.progress import Progress
from fedward_core.study.config import OptimiserConfig
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Outputs, Sample
from fedward_core.training.weights import Weights

if TYPE_CHECKING:
    from torch import Tensor, nn


Loss = Callable[["Tensor", "Tensor"], "Tensor"]
"""From logits and 0/1 targets, both (batch, classes), to the batch's mean loss."""


@dataclass(frozen=True)
class TrainingJob:
    """One round of training that a recipe spells out itself."""

    rows: int
    """The numbers below this are shuffled and dealt into batches."""
    loss: Callable[[Integers, np.random.Generator], "Tensor"]
    """A batch's mean. It draws only from the generator and from PyTorch's, which are seeded."""
    config: OptimiserConfig
    patients: Integers | None = None
    """Whose each row is. If given, rows are drawn so that each patient weighs one."""


@dataclass(frozen=True)
class Objective:
    """What a site minimises in one round of averaged training."""

    loss: Loss
    penalty: float
    """On the squared weights of a frozen backbone's head, for each training example."""
    after_whole_round: bool = True
    """False if the last round lacked a site or was abandoned."""
    job: TrainingJob | None = None
    """In place of `loss` on randomly varied training examples."""


@dataclass(frozen=True)
class Update:
    """What one round of local training changed, and its loss."""

    change: Weights
    """In the weights that are summed."""
    loss: float
    """The mean during training."""


class SiteData(Protocol):
    """A site's examples for one study."""

    progress: Progress

    def cases(self, split: Split) -> Labels:
        """With randomised labels, so a tally of them needs `unbiased`. It may run the network."""

    def patient_count(self, split: Split) -> int: ...

    def samples(self, split: Split) -> Sequence[Sample]:
        """Row for row with `cases(split)`."""

    def unlabelled(self) -> Sequence[Sample]:
        """Of training patients only, and none unless the recipe learns from such."""


class SiteScorer(SiteData, Protocol):
    """What the model that the current request names makes of a site's examples."""

    def outputs(self, split: Split, temperature: float = 1.0) -> Outputs:
        """Row for row with `cases(split)`, and as if the example had never trained the head."""

    def features(self, split: Split) -> NDArray[np.float32]:
        """(n, width) What `outputs` are made from."""

    def features_for(self, samples: Sequence[Sample]) -> NDArray[np.float32]:
        """Like `features`, for examples of no split. The array is the caller's."""

    def training_features(self) -> NDArray[np.float32]:
        """Of the labelled training examples, and then of the `unlabelled`."""

    def training_patients(self) -> Integers:
        """Row for row with `training_features`. Equal numbers mean the same patient."""

    def standardised(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Like `head_inputs`, from these features."""

    def starting_logits(self) -> Floats:
        """Of the test examples, under the release that the study started from."""

    def validation_logits(self) -> Floats:
        """Of what the stage `train` fits, in training's precision."""

    def head_inputs(self, split: Split) -> NDArray[np.float32]:
        """(n, width) What the linear head multiplies by its weights. The array is the caller's."""

    def own_logits(self, split: Split, temperature: float) -> Floats:
        """Like `outputs(...).logits`, under the site's personalisation of a finished model."""


class SiteTrainer(SiteData, Protocol):
    """Local training, from the model that the current request names."""

    @property
    def weights(self) -> Weights: ...

    def loaded_network(self) -> "nn.Module":
        """The recipe's network. It is the one that a job trains."""

    def precision(self) -> AbstractContextManager[None]:
        """Training's faster, lower precision, for a pass through a network."""

    def finder_inputs(self, sample: Sample, pixels: Pixels) -> tuple["Tensor", "Tensor"]:
        """`LesionFinder.inputs` of `pixels`, which are some of the sample's frames."""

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

        `pull` is FedProx's proximal term: half of it, times the squared distance from the start,
        is added to the loss. `push` is SCAFFOLD's correction, added to the weights step by step.
        """

    def train_part(self, stage: str, job: TrainingJob, round_number: int) -> Update:
        """One round on the tensors that the layout lists under `stage`."""

    def remember(self, round_number: int, arrays: Mapping[str, Weights]) -> None:
        """Keep something for later rounds, across restarts. It never leaves the site."""

    def recall(self, before_round: int) -> Mapping[str, Weights] | None:
        """What the latest earlier round kept."""


class LocalSite(SiteScorer, SiteTrainer, Protocol):
    """All that a recipe may ask of the site that it runs at."""
