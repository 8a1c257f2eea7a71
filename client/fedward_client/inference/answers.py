"""One answer for each image, examination or patient, from the predictions for its files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from fedward_client.data.dataset import Owner, Skipped
from fedward_client.data.study_data import unit_of
from fedward_client.inference.decision_rule import DecisionRule
from fedward_client.inference.results import Answer, Prediction
from fedward_core.arrays import Floats
from fedward_core.study.config import Study
from fedward_strategies.statistics.decision import Decision, decided, unit_log_odds
from fedward_strategies.tasks.ejection import Contraction


@dataclass(frozen=True)
class Seen:
    """What a model made of one file, before its unit is put together."""

    row: Prediction
    doubt: str
    """Why the model cannot judge the file, if it cannot."""
    logits: Floats
    contraction: Contraction | None = None
    is_loop: bool = False


@dataclass
class Unit:
    """The files that get one answer."""

    patient: str
    exam: str
    seen: list[Seen] = field(default_factory=list)
    unreadable: list[Skipped] = field(default_factory=list)

    @property
    def files(self) -> tuple[str, ...]:
        return (*(each.row.file for each in self.seen), *(each.file for each in self.unreadable))

    def reason(self, rule: DecisionRule, fault: str = "") -> str:
        """Why it gets no diagnosis, if so. One file that cannot be judged may be the ill eye."""
        doubts = [f"{each.row.file}: {each.doubt}" for each in self.seen if each.doubt]
        doubts += [f"{each.file}: {each.reason}" for each in self.unreadable]
        reason = "; ".join(filter(None, [*doubts, fault]))
        return "the model is unfit" if rule.unfit_reasons else reason


@dataclass
class Read:
    """All of a prediction's inputs."""

    seen: list[Seen] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    unreadable: list[Skipped] = field(default_factory=list)
    owners: Mapping[str, Owner] = field(default_factory=dict)

    def units(self, key: Callable[[Owner], tuple[str, ...]]) -> list[Unit]:
        """A unit's `key` begins with its patient and its examination."""
        units = dict[tuple[str, ...], Unit]()

        def unit(file: str) -> Unit:
            name = key(self.owners[file])
            return units.setdefault(name, Unit(name[0], name[1]))

        for each in self.seen:
            unit(each.row.file).seen.append(each)
        for other in self.unreadable:
            unit(other.file).unreadable.append(other)
        return list(units.values())


def answered(read: Read, rule: DecisionRule, study: Study) -> tuple[list[Prediction], list[Answer]]:
    """The rows with their unit's decision, and the units' answers."""
    rows = [each.row for each in read.seen]
    if rule.decision is None:
        return rows, []
    answers = [_answer(unit, rule, study) for unit in read.units(lambda who: unit_of(who, study))]
    by_file = {file: answer for answer in answers for file in answer.files}
    return [
        replace(
            row,
            decision=by_file[row.file].decision,
            p_positive=by_file[row.file].p_positive,
            refer=by_file[row.file].decision != Decision.NEGATIVE,
        )
        for row in rows
    ], answers


def _answer(unit: Unit, rule: DecisionRule, study: Study) -> Answer:
    assert rule.decision is not None
    reason, logits = unit.reason(rule), np.array([each.logits for each in unit.seen])
    decision, probability = Decision.CANNOT_ASSESS, None
    if len(logits):
        log_odds = unit_log_odds(logits, np.zeros(len(logits), np.int64), study)
        decision = list(Decision)[decided(log_odds, rule.decision, np.array([bool(reason)]))[0]]
        probability = float(expit(log_odds[0]))
    return Answer(unit.patient, unit.exam, unit.files, decision.value, probability, reason)
