"""One answer for each image, examination or patient, from the predictions for its files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from fedward_client.inference.decision_rule import DecisionRule
from fedward_client.inference.results import Answer, Prediction
from fedward_core.arrays import Floats
from fedward_core.study.config import Study
from fedward_strategies.statistics.decision import Decision, decided, unit_log_odds


@dataclass(frozen=True)
class ScoredFile:
    """A file that is owed an answer, whether or not it could be read."""

    file: str
    unit: tuple[str, str, str]
    logits: Floats | None
    doubt: str
    """Why the model cannot judge the file, if it cannot."""


def answered(
    rows: Sequence[Prediction], files: Sequence[ScoredFile], rule: DecisionRule, study: Study
) -> tuple[list[Prediction], list[Answer]]:
    """The rows with their unit's decision, and the units' answers."""
    if rule.decision is None:
        return list(rows), []
    units = defaultdict(list)
    for each in files:
        units[each.unit].append(each)
    answers = [_answer(unit, rule, study) for unit in units.values()]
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


def _answer(files: Sequence[ScoredFile], rule: DecisionRule, study: Study) -> Answer:
    """A file that cannot be judged leaves its unit without a diagnosis: it may be the ill eye."""
    assert rule.decision is not None
    doubts = [f"{each.file}: {each.doubt}" for each in files if each.doubt]
    reason = "the model is unfit" if rule.unfit_reasons else "; ".join(doubts)
    logits = np.array([each.logits for each in files if each.logits is not None])
    decision, probability = Decision.CANNOT_ASSESS, None
    if len(logits):
        log_odds = unit_log_odds(logits, np.zeros(len(logits), np.int64), study)
        decision = list(Decision)[decided(log_odds, rule.decision, np.array([bool(reason)]))[0]]
        probability = float(expit(log_odds[0]))
    patient, exam, _ = files[0].unit
    return Answer(
        patient, exam, tuple(each.file for each in files), decision.value, probability, reason
    )
