"""A study is a sequence of pure stages, and this is the one loop that runs them.

Running, resuming and auditing differ only in where the sums come from.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from fedward_core.arrays import Floats
from fedward_core.errors import FedwardError
from fedward_core.protocol.messages import Request, Step
from fedward_core.protocol.ring import Ring
from fedward_core.records import Record
from fedward_core.study.census import Census
from fedward_core.study.release import Calibration, Comparison, Evaluation, Scaling, SweepRow
from fedward_core.study.splits import Split
from fedward_core.training.weights import Weights, weights_digest
from fedward_strategies.secure_sum.fixed_point import Words, decode
from fedward_strategies.statistics.descent import Descent


@dataclass(frozen=True)
class SumResult:
    """The result of one secure sum."""

    ring: Ring
    words: Words
    absent: tuple[str, ...] = ()
    """The sites of the roster that neither contributed nor declined."""

    def decoded(self, segment: int = 0) -> Floats:
        return decode(self.ring, self.words, segment)


@dataclass(frozen=True)
class GlobalWeights:
    """The shared model's weights, and their hash."""

    weights: Weights
    digest: str

    @classmethod
    def of(cls, weights: Weights) -> "GlobalWeights":
        return cls(weights, weights_digest(weights))


@dataclass(frozen=True)
class Best:
    """The model with the lowest validation loss so far."""

    after_round: int
    loss: float
    model: GlobalWeights


@dataclass(frozen=True)
class Count:
    """How many sites and patients stand behind a split or a group."""

    sites: int
    patients: int
    examples: int
    """What sites are weighted by. Under protocol 2 it is the patients again."""


@dataclass(frozen=True)
class Absence:
    """The sites that were away for one sum."""

    step: Step
    sites: tuple[str, ...]


@dataclass(frozen=True)
class StudyState:
    """All that the coordinator knows, which is only ever what the sums so far say."""

    model: GlobalWeights
    counts: dict[Split, Count] = field(default_factory=dict)
    groups: dict[str, Count] = field(default_factory=dict)
    """Those of the plan's groups that are large enough to be summed."""
    training_losses: tuple[float | None, ...] = ()
    """During each round. None where a site was absent, since the sum is then no mean."""
    validation_losses: tuple[float | None, ...] = ()
    """Of the initial model, and then after each round. Empty if validation patients are few."""
    part_losses: dict[str, tuple[float | None, ...]] = field(default_factory=dict)
    """For each further stage that makes the model, an entry for each of its sums so far."""
    update_noise: tuple[float, ...] = ()
    """In each large tensor of the latest averaged round, if that had every site."""
    memory: tuple[NDArray[Any], ...] = ()
    """The strategy's, or the present stage's."""
    descents: dict[str, Descent] = field(default_factory=dict)
    """By stage. A site works out from them how it would have scored patients who never trained."""
    count_noise: float = 0.0
    """The standard deviation of each count of patients."""
    best: Best | None = None
    stopped_early: bool = False
    """If so, `model` is the best one and not the last."""
    temperature: float = 1.0
    scaling: Scaling | None = None
    calibration: Calibration | None = None
    evaluation: Evaluation | None = None
    unfit_reasons: tuple[str, ...] = ()
    start: "StudyState | None" = None
    """Under `start_from`, the model and temperature of that release."""
    comparison: tuple[Comparison, ...] = ()
    sweep: tuple[SweepRow, ...] = ()
    """The settings that have been scored."""
    setting: "StudyState | None" = None
    leader: "StudyState | None" = None
    """During a sweep: the state of the setting in training, and that of the best so far."""
    census: Census | None = None
    absences: tuple[Absence, ...] = ()
    abandoned: tuple[Step, ...] = ()
    """Rounds that were given up after the decision to reveal. They count as disclosed."""

    @property
    def partial(self) -> bool:
        return bool(self.absences or self.abandoned)

    def sums_of(self, stage: str) -> tuple[float | None, ...]:
        """An entry for each of a further stage's sums so far: its loss, if it has one."""
        return self.part_losses.get(stage, ())

    def after_sum(self, stage: str, loss: float | None = None) -> "StudyState":
        return replace(self, part_losses=self.part_losses | {stage: (*self.sums_of(stage), loss)})

    def trained_on(self, group: str | None) -> Count | None:
        """Without a group, the labelled training examples."""
        return self.groups.get(group) if group else self.counts[Split.TRAIN]

    def missed(self) -> dict[str, list[Step]]:
        """The sums that each site was absent from."""
        missed: dict[str, list[Step]] = {}
        for absence in self.absences:
            for site in absence.sites:
                missed.setdefault(site, []).append(absence.step)
        return dict(sorted(missed.items()))


class Stage(Protocol):
    """The coordinator's half of a stage. It reads nothing but its arguments."""

    name: str
    title: str
    """What a status line calls it."""
    discloses: str
    """What leaves a site in it, as the site is told before it approves."""
    rounds: int
    """The most sums that it may ask for."""
    ring: Ring

    def next(self, state: StudyState) -> Request | None:
        """What to ask of the sites, or None once the stage is over."""

    def fold(self, state: StudyState, total: SumResult) -> StudyState: ...


@runtime_checkable
class Skippable(Protocol):
    """A stage that can do without one of its sums."""

    def skip(self, state: StudyState) -> StudyState: ...


Source = Callable[[Request, StudyState], SumResult | None]
"""None means that the step was abandoned."""


def titles_of(stages: Sequence[Stage]) -> dict[str, str]:
    return {stage.name: stage.title for stage in stages}


def request_of(
    stage: Stage,
    state: StudyState,
    inputs: Record | None = None,
    round_number: int = 1,
    ring: Ring | None = None,
) -> Request:
    return Request(
        step=Step(stage=stage.name, round=round_number),
        ring=ring or stage.ring,
        weights=state.model.digest,
        inputs=inputs.model_dump(mode="json") if inputs else {},
    )


def drive(stages: Sequence[Stage], state: StudyState, source: Source) -> StudyState:
    for stage in stages:
        while (request := stage.next(state)) is not None:
            state = _after(stage, state, request.step, source(request, state))
    return state


def _after(stage: Stage, state: StudyState, step: Step, total: SumResult | None) -> StudyState:
    if total is None:
        if not isinstance(stage, Skippable):
            raise FedwardError(
                f"{step} was abandoned, and the study cannot do without it.", "Launch a new study."
            )
        return replace(stage.skip(state), abandoned=(*state.abandoned, step))
    if total.absent:
        state = replace(state, absences=(*state.absences, Absence(step, total.absent)))
    return stage.fold(state, total)
