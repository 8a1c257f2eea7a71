"""A study: what the hospitals agree to learn, and how."""

import math
import re
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    JsonValue,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fedward_core.errors import did_you_mean
from fedward_core.records import KEYWORD, Record, as_keyword
from fedward_core.study.modality import Modality
from fedward_core.study.sources import BackboneSpec, StartingRelease

NO_FINDING = ("no finding", "none")
"""Labels that mean "every class absent" in a multi-label study."""

STRATEGIES = ("fedavg", "fedprox", "fedavgm", "fedadam", "fedyogi", "scaffold", "fedbn")
"""Those that need no plug-in."""

Pool = Literal["token", "mean", "max", "min", "spread"]
Optimiser = Literal["adamw", "adam", "sgd"]

Unit = Literal["image", "exam", "patient"]

EDITION = 2
"""What a new study gets."""

TRIAL_SUFFIX = "-trial"


class Preprocessing(Record):
    """Everything that decides which pixels a model sees for a file."""

    format: int = Field(1, ge=1, le=EDITION)
    """The study's edition."""
    modality: Modality
    image_size: int
    clip_frames: int


@dataclass(frozen=True)
class OptimiserConfig:
    """How a site trains in one round."""

    rate: float
    batch_size: int
    epochs: int
    optimiser: Optimiser
    weight_decay: float | None = None
    """None leaves it to the optimiser: 0.01 under AdamW, and otherwise none."""


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class Cutoff(Record):
    """The clinical question about a number, which a study file writes under `positive`."""

    at_most: float | None = None
    at_least: float | None = None

    def model_post_init(self, context: object) -> None:
        if (self.at_most is None) == (self.at_least is None):
            raise ValueError("write either {at_most: NUMBER} or {at_least: NUMBER}")

    @property
    def number(self) -> float:
        return self.at_most or self.at_least or 0.0

    @property
    def side(self) -> int:
        """1 if larger numbers are positive, and -1 if smaller ones are."""
        return 1 if self.at_most is None else -1

    def in_words(self, target: str) -> str:
        return f"{target} at {'least' if self.side > 0 else 'most'} {self.number:.12g}"


class Study(Record):
    """Every setting of a study, as a charter holds it. `recipes.study_file` fills one in.

    Stored charters rest on the defaults here, so never change one. A recipe has its own.
    """

    name: Text
    modality: Annotated[Modality, KEYWORD]
    task: Annotated[Literal["classification", "segmentation", "regression"], KEYWORD] = (
        "classification"
    )
    target: Text | None = None
    """Under regression, the sheet's column that holds the number."""
    measure: Annotated[Literal["ejection-fraction"] | None, KEYWORD] = None
    """Under regression, how the number follows from outlines. None: a network reads it off."""
    cutoff: Cutoff | None = None
    classes: tuple[Text, ...] = Field(min_length=1, max_length=100)
    """Under segmentation, the structures. Under regression, the question or else the target."""
    multi_label: bool = False
    definitions: dict[Text, Sentence] = Field(default_factory=dict)
    """What each class means, so that every site labels alike."""
    positive: tuple[Text, ...] = ()
    """The classes that the clinical question is about. Empty: the study asks none."""
    sensitivity: float | None = Field(None, ge=0.5, le=0.999)
    """The share of positives that may not be ruled out. None: the study's confidence."""
    specificity: float = Field(0.8, ge=0.5, le=0.999)
    """The share of negatives that may not be called positive."""
    unit: Annotated[Unit, KEYWORD] = "image"
    """What gets one answer."""
    edition: int = Field(1, ge=1, le=EDITION)
    """Which image preparation and which head the study has. A release keeps its own for good."""
    recipe: Annotated[str, KEYWORD] = Field("standard", pattern=r"^[a-z0-9-]{1,100}$")
    preset: Annotated[Literal["practical", "paper"], KEYWORD] = "practical"
    recipe_options: dict[Text, JsonValue] = Field(default_factory=dict, validate_default=True)
    """All of them, so that a charter means the same whatever a later version's defaults are."""
    strategy: Annotated[str, KEYWORD] = Field("fedavg", pattern=r"^[a-z0-9-]{1,100}$")
    strategy_options: dict[Text, float] = Field(default_factory=dict, max_length=20)
    start_from: StartingRelease | None = None
    """The release whose model is trained on, or with no rounds only tested."""
    sweep: dict[Text, tuple[JsonValue, ...]] = Field(default_factory=dict, max_length=20)
    """Keys, each with the values to compare. Every combination trains, and one is released."""
    census: bool = False
    """Whether the study only counts its patients."""
    rounds: int = Field(8, ge=0, le=1000)
    patience: int = Field(5, ge=0, le=1000)
    """Training stops after this many rounds without a lower validation loss. Zero: never."""
    seed: int = Field(0, ge=0, lt=2**32)
    split_seed: int | None = Field(None, ge=0, lt=2**32)
    """Decides the splits. None: the `seed` does."""
    test_from: date | None = None
    """For a temporal test: patients first examined on or after this day are the test patients."""
    # With no colon: timm would download and configure whatever `hf-hub:...` points at.
    model: str = Field("resnet18", pattern=r"^([\w.-]{1,100}/)?[\w.-]{1,100}$")
    backbone: BackboneSpec | None = None
    """How `model` is built, if it comes from the Hugging Face hub or a folder."""
    pretrained: bool | str = Field(True, union_mode="left_to_right")
    image_size: int = Field(224, ge=16, le=1024)
    clip_frames: int = Field(8, ge=1, le=64)
    trainable: Annotated[str, KEYWORD] = "all"
    pooling: tuple[Pool, ...] = Field((), max_length=5)
    """What a frozen backbone's head reads from several layers. Empty: the backbone's own output."""
    folds: int = Field(0, ge=0, le=10)
    """From 1, a frozen backbone's head is trained by noisy gradient descent, and not by averaging.
    From 2, it is cross-fitted: training patients calibrate too, a fold at a time."""
    find_lesions: bool = False
    """Whether the head reads the region that a lesion finder, learnt from outlines, points at."""
    penalty: float = Field(0.3, gt=0, le=1e4)
    patches_kept: float = Field(1.0, gt=0, le=1)
    learning_rate: float = Field(1e-3, gt=0, le=1)
    optimiser: Annotated[Optimiser, KEYWORD] = "adamw"
    schedule: Annotated[Literal["cosine", "steps", "constant"], KEYWORD] = "cosine"
    augmentation: Annotated[Literal["full", "mirror-and-turn", "mirror", "none"], KEYWORD] = "full"
    batch_size: int = Field(16, ge=2, le=1024)
    local_epochs: int = Field(1, ge=1, le=100)
    confidence: float = Field(0.95, ge=0.5, le=0.999)
    guarantee: Annotated[Literal["per-class", "overall"], KEYWORD] = "per-class"
    epsilon: float | None = Field(None, ge=0.1, le=50)
    """If set, every sum is differentially private for each patient."""
    delta: float = Field(1e-5, ge=1e-9, le=1e-5)
    repeatable: bool = False
    """Whether the noise follows from the seed, and so hides nothing. For simulations only."""
    check_labels: bool = True
    """Whether a study stops where the sites' labels contradict each other."""
    personalise: bool = True
    compare_alone: bool = True
    """Whether each site also trains by itself, to learn what it gained."""
    noise_sweep: bool = False
    tsne: bool = False
    """Whether each site's report has a noise sweep, and a t-SNE map."""

    @model_validator(mode="before")
    @classmethod
    def _with_the_number_as_a_class(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        positive = given.get("positive")
        if as_keyword(given.get("task")) != "regression":
            if isinstance(positive, dict) or any(map(given.get, ("target", "measure", "cutoff"))):
                raise ValueError("'target', 'measure' and a cutoff need 'task: regression'")
            return given
        if not isinstance(target := given.get("target"), str) or not target.strip():
            raise ValueError("regression needs 'target': the sheet's column that holds the number")
        written = positive if isinstance(positive, dict) else given.get("cutoff")
        cutoff = None if written is None else Cutoff.model_validate(written)
        names = [cutoff.in_words(target.strip()) if cutoff else target.strip()]
        if given.get("classes", names) not in (names, tuple(names)):
            raise ValueError("regression has a 'target', and no 'classes'")
        if positive and not cutoff:
            raise ValueError("under regression, write 'positive' like {at_most: 40}")
        return given | {"cutoff": cutoff, "classes": names, "positive": names * bool(cutoff)}

    @field_validator("positive", mode="before")
    @classmethod
    def _one_or_several(cls, positive: Any) -> Any:
        return [positive] if isinstance(positive, str) else positive

    @field_validator("positive", "definitions")
    @classmethod
    def _of_the_classes(cls, named: Any, info: ValidationInfo) -> Any:
        """In the spelling of `classes`, since case does not count."""
        spelt = {name.casefold(): name for name in info.data.get("classes", named)}
        for name in named:
            if name.casefold() not in spelt:
                hint = did_you_mean(name, spelt.values()).removesuffix(".")
                raise ValueError(f"'{name}' is not one of the classes{hint and '.'}{hint}")
        if isinstance(named, dict):
            return {spelt[name.casefold()]: meaning for name, meaning in named.items()}
        return tuple(dict.fromkeys(spelt[name.casefold()] for name in named))

    @field_validator("trainable")
    @classmethod
    def _known_extent(cls, trainable: str) -> str:
        if not re.fullmatch(r"all|head|last-[1-9][0-9]?", trainable):
            raise ValueError("write all, head or last-N, as in last-2")
        return trainable

    @field_validator("pretrained")
    @classmethod
    def _not_blank(cls, pretrained: bool | str) -> bool | str:
        if pretrained == "":
            raise ValueError("write true, false or the path of a .safetensors file")
        return pretrained

    @field_validator("classes")
    @classmethod
    def _distinct_and_joinable(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        folded = [name.casefold() for name in classes]
        for name in classes:
            if "|" in name:
                raise ValueError(f"'{name}' holds a vertical bar, which separates classes")
            if folded.count(name.casefold()) > 1:
                raise ValueError(f"'{name}' is listed twice (case does not count)")
        return classes

    def model_post_init(self, context: object) -> None:
        is_private = self.epsilon and self.rounds and not self.census
        if is_private and (not self.is_frozen or self.patience or self.strategy != "fedavg"):
            raise ValueError(
                "'epsilon' trains a head by noisy gradient descent, for every round: leave out "
                "'trainable', 'strategy' and 'patience'"
            )
        if self.folds and (not self.is_frozen or self.strategy != "fedavg"):
            raise ValueError("'folds' needs 'trainable: head', and no 'strategy'")
        if is_private and (self.edition > 1 or self.start_from) and not self.folds:
            raise ValueError("'epsilon' trains a head by noisy gradient descent: leave out 'folds'")
        # A site keeps only its latest layers, which would not fit an earlier round's model.
        if self.strategy == "fedbn" and self.patience:
            raise ValueError("fedbn cannot go back to an earlier round: leave out 'patience'")
        if self.pooling and not self.is_frozen:
            raise ValueError("'pooling' reads a frozen backbone, so it needs 'trainable: head'")
        is_exclusive = self.task == "classification" and not self.multi_label
        if self.task == "segmentation" and self.positive:
            raise ValueError("segmentation asks no clinical question: leave out 'positive'")
        if is_exclusive and len(self.classes) < 2:
            raise ValueError("a study needs at least two classes, or 'multi_label: true'")
        if is_exclusive and len(self.positive) == len(self.classes):
            raise ValueError("'positive' names every class, so nothing could be ruled out")
        if not self.positive and (self.sensitivity or (self.unit != "image" and not self.target)):
            raise ValueError("'sensitivity' and 'unit' belong to a question: add 'positive'")
        if self.multi_label and any(name.casefold() in NO_FINDING for name in self.classes):
            raise ValueError(
                "'No Finding' and 'none' mean that every class is absent; take them out of classes"
            )

    @property
    def kind(self) -> str:
        """Its key in the tables of tasks."""
        return self.measure or self.task

    @property
    def splitting_seed(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed

    @property
    def promised_sensitivity(self) -> float:
        return self.sensitivity or self.confidence

    @property
    def is_cross_fitted(self) -> bool:
        return self.folds > 1

    @property
    def is_trial(self) -> bool:
        """Whether it is a trial, or a recalibration of one, whose name goes on after the suffix."""
        return self.rounds == 1 and TRIAL_SUFFIX in self.name

    @property
    def unit_in_words(self) -> str:
        return "examination" if self.unit == "exam" else self.unit

    @property
    def is_frozen(self) -> bool:
        """Whether the head alone is trained."""
        return self.trainable == "head"

    def shared(self) -> "Study":
        """As the sites get it: where the coordinator keeps its weights is nothing to them."""
        start = self.start_from and self.start_from.model_copy(update={"folder": None})
        changes = {"pretrained": self.pretrained is not False, "start_from": start}
        return self.model_copy(update=changes)

    def rate_in(self, round_number: int, rounds: int | None = None) -> float:
        """`rounds` is the stage's, where it has another number than the study."""
        done = (round_number - 1) / (rounds or self.rounds)
        if self.schedule == "cosine":
            return self.learning_rate * (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * (0.1 ** int(4 * done) if self.schedule == "steps" else 1)

    def optimiser_in(self, round_number: int, rounds: int | None = None) -> OptimiserConfig:
        rate = self.rate_in(round_number, rounds)
        return OptimiserConfig(rate, self.batch_size, self.local_epochs, self.optimiser)

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(
            format=self.edition,
            modality=self.modality,
            image_size=self.image_size,
            clip_frames=self.clip_frames,
        )
