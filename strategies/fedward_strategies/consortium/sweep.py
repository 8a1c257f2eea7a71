"""A sweep: each setting trains from the same state, and validation patients choose among them.

The stages before training are shared, so a frozen backbone is run over the images once.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from string import ascii_lowercase
from typing import Any

import numpy as np
from pydantic import ValidationError

from fedward_core.arrays import Floats
from fedward_core.errors import did_you_mean
from fedward_core.protocol.messages import Request, Step
from fedward_core.study.config import STRATEGIES, Study
from fedward_core.study.release import SweepRow
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_core.training.site import SiteScorer
from fedward_strategies.consortium.continuing import rankings
from fedward_strategies.driver import Skippable, Stage, StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.stages.train import LOSS_CLIP, clipped_loss, validation_patients
from fedward_strategies.statistics.metrics import auc_from, concordance
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy
from fedward_strategies.statistics.randomised_response import unbiased
from fedward_strategies.statistics.task import adjustment, task_of

MAX_SETTINGS = 16
HEAD_KEYS = ("penalty", "learning_rate", "rounds")
KEYS = (
    *HEAD_KEYS,
    "strategy",
    "strategy_options",
    "patience",
    "optimiser",
    "schedule",
    "batch_size",
    "local_epochs",
)
"""Those that change training alone, and neither the network nor what it is shown."""
SCORING_PART = 0.1
"""Of training's share of `epsilon`."""
NOISE = 0.6


def settings_of(study: Study) -> list[Study]:
    """A study for each combination of the sweep's values."""
    keys = sorted(study.sweep)  # A charter's encoding does not keep the order of keys.
    values = [study.sweep[key] for key in keys]
    combinations = (dict(zip(keys, v, strict=True)) for v in product(*values))
    return [Study.model_validate(dict(study) | each | {"sweep": {}}) for each in combinations]


def with_first_values(written: dict[str, Any]) -> dict[str, Any]:
    """A study file whose swept keys have a value of their own, by which its defaults are chosen."""
    sweep = written.get("sweep")
    lists = sweep.items() if isinstance(sweep, dict) else ()
    swept = {key: each for key, each in lists if key in KEYS and isinstance(each, list | tuple)}
    # Any strategy but the default makes a head train by averaging, as every setting then must.
    swept["strategy"] = sorted(swept.get("strategy", ()), key=lambda name: name == "fedavg")
    return written | {key: values[0] for key, values in swept.items() if values}


def chosen_study(study: Study, rows: tuple[SweepRow, ...]) -> Study:
    """`study` itself, unless its sweep has chosen."""
    return next((settings_of(study)[n] for n, row in enumerate(rows) if row.chosen), study)


def sweep_faults(study: Study) -> Iterator[str]:
    if unknown := [key for key in study.sweep if key not in KEYS]:
        hint = did_you_mean(unknown[0], KEYS) if unknown[0] not in Study.model_fields else ""
        yield (
            f"a sweep cannot vary '{unknown[0]}'.{hint} Its settings share one network and one "
            f"split, and may differ in {', '.join(KEYS)}"
        )
    elif not 2 <= (count := math.prod(map(len, study.sweep.values()))) <= MAX_SETTINGS:
        yield (
            f"a sweep compares from 2 to {MAX_SETTINGS} settings, and these values combine into "
            f"{count}: list {'more' if count < 2 else 'fewer'}"
        )
    else:
        yield from _faults_of_values(study)


def _faults_of_values(study: Study) -> Iterator[str]:
    try:
        settings = settings_of(study)
    except ValidationError as error:
        for each in error.errors():
            value = f"{each['loc'][0]} cannot be {each['input']!r}: " if each["loc"] else ""
            yield f"in the sweep, {value}{each['msg'].removeprefix('Value error, ')}"
        return
    if len({each.digest() for each in settings}) < len(settings):
        yield "the sweep lists a value twice"
    if not all(each.rounds for each in settings):
        yield "every setting of a sweep trains: 'rounds' cannot be 0"
    if any(each.strategy == "fedbn" or each.strategy not in STRATEGIES for each in settings):
        yield "a sweep takes neither fedbn nor a plug-in as its 'strategy'"
    unread = set(study.sweep) - set(HEAD_KEYS) if study.folds else set()
    for key in sorted(unread if study.is_frozen else {"penalty"} & set(study.sweep)):
        how = "a head trained by noisy gradient descent" if study.folds else "fine-tuning"
        yield f"'{key}' has no effect on {how}: take it out of the sweep"


def training_name(index: int) -> str:
    """Of the stage that trains one setting. A stage's name has letters only."""
    return f"train{ascii_lowercase[index]}"


def label_of(index: int) -> str:
    return ascii_lowercase[index].upper()


def privacy_of_each(privacy: Privacy, settings: int) -> Privacy:
    """The settings divide training's share of `epsilon` between them."""
    return replace(privacy, mu=privacy.mu and privacy.mu * math.sqrt((1 - SCORING_PART) / settings))


class SettingStage:
    """Trains one setting in `StudyState.setting`, and leaves the study's own model as it was."""

    def __init__(self, index: int, study: Study, inner: Stage) -> None:
        self.index, self.study, self.inner = index, study, inner
        self.name, self.title = training_name(index), f"Training setting {label_of(index)}"
        self.discloses = f"setting {label_of(index)}: {inner.discloses}"
        self.rounds, self.ring = inner.rounds, inner.ring

    def next(self, state: StudyState) -> Request | None:
        request = (
            self.inner.next(state.setting or state) if len(state.sweep) == self.index else None
        )
        step = request and Step(stage=self.name, round=request.step.round)
        return request and request.model_copy(update={"step": step})

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        return replace(state, setting=self.inner.fold(_own(state), total))

    def skip(self, state: StudyState) -> StudyState:
        assert isinstance(self.inner, Skippable), "training can do without a round"
        return replace(state, setting=self.inner.skip(_own(state)))


class ScoreStage:
    """Sums one setting's AUC and loss on validation patients. The last adopts the best setting."""

    rounds = 1
    ring = statistics_ring(3, fraction_bits=16)

    def __init__(self, trained: SettingStage, sweep: Study, privacy: Privacy) -> None:
        self.trained, self._keys, self._privacy = trained, set(sweep.sweep), privacy
        self._count, label = len(settings_of(sweep)), label_of(trained.index)
        self.name, self.title = f"score{label.lower()}", f"Scoring setting {label}"
        self.discloses = f"setting {label}: its AUC and loss on the validation patients"
        part = SCORING_PART / self._count
        self._deviation = privacy.deviation("train", NOISE, math.sqrt(3), part)

    def next(self, state: StudyState) -> Request | None:
        return request_of(self, _own(state)) if len(state.sweep) == self.trained.index else None

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        excess, weight, loss = total.decoded().tolist()
        weight, trained = max(weight, 1), _own(state)
        row = SweepRow(
            setting=self.trained.study.model_dump(mode="json", include=self._keys),
            auc=round(auc_from(excess, weight), 4),
            noise=round(self._privacy.in_sum(self._deviation) / weight, 4),
            loss=None if total.absent else round(LOSS_CLIP * loss / validation_patients(state), 4),
        )
        rows = (*state.sweep, row)
        best = max(range(len(rows)), key=lambda n: rows[n].auc)
        leader = trained if best == self.trained.index else state.leader
        if len(rows) < self._count:
            return replace(state, sweep=rows, setting=None, leader=leader)
        assert leader is not None
        rows = tuple(each.model_copy(update={"chosen": n == best}) for n, each in enumerate(rows))
        return replace(leader, sweep=rows, absences=state.absences, abandoned=state.abandoned)

    def contribution(self, site: SiteScorer) -> Contribution | None:
        study, labels = self.trained.study, site.cases(Split.VALIDATION)
        if not len(labels) and not study.epsilon:
            return None
        logits = site.outputs(Split.VALIDATION).logits
        adjusted = logits + adjustment(site.cases(Split.TRAIN), study)

        def tally(labels: Labels) -> Floats:
            judged = rankings(logits, labels, study)[: 1 if study.positive else None]
            loss = clipped_loss(adjusted, labels, task_of(study)) / LOSS_CLIP
            return np.append(np.mean([concordance(*each) for each in judged], axis=0), loss)

        # One patient moves each of the three by at most one.
        return [Exact(np.nan_to_num(unbiased(tally, labels)), self._deviation)]


def _own(state: StudyState) -> StudyState:
    return state.setting or replace(state, leader=None)
