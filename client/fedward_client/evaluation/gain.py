"""What did we gain? Alone, shared and personalised, on the same test patients."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fedward_client.training.personalisation import Personalisation
from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate, Figure
from fedward_core.training.data import Labels
from fedward_strategies.statistics.decision import ScoredUnits
from fedward_strategies.statistics.metrics import MIN_EACH_SIDE, auc_difference, auc_of
from fedward_strategies.statistics.task import task_of

GAIN_FILE = "gain.json"


class ClassGain(Record):
    """AUCs are None where the test images lack a side; differences, where patients are few."""

    name: str
    patients: int
    """With the class or without it, whichever are fewer."""
    alone: float | None
    shared: float | None
    personalised: float | None
    shared_less_alone: Estimate | None
    personalised_less_alone: Estimate | None


class Gain(Record):
    """A site's test AUCs alone, under the shared model, and personalised."""

    format: Literal[1] = 1
    trained_alone: bool
    blend: float
    """The share of the site's own head in its personalised model."""
    own_layers: bool
    patients_needed: int = MIN_EACH_SIDE
    classes: tuple[ClassGain, ...]
    decision: ClassGain | None = None
    """For the clinical question, by its unit."""
    alone: tuple[Figure, ...] = ()
    gains: tuple[Figure, ...] = ()
    """Under segmentation and regression: the figures alone, and what joining added to them."""


def gain_of(
    study: Study,
    cases: Labels,
    personalisation: Personalisation,
    alone: Floats | None,
    shared: Floats,
    own: Floats,
) -> Gain:
    """From each model's logits for the test `cases`."""
    models, task = (alone, shared, own), task_of(study)
    odds = [None if logits is None else task.log_odds(logits) for logits in models]
    classes = [
        _gain(
            name, [None if o is None else o[:, n] for o in odds], cases.truth[:, n], cases.patients
        )
        for n, name in enumerate(study.classes)
    ]
    decision = None
    if study.positive:
        each = [
            None if logits is None else ScoredUnits.of(logits, cases, study) for logits in models
        ]
        units, scores = (
            ScoredUnits.of(shared, cases, study),
            [e.log_odds if e else None for e in each],
        )
        decision = _gain(" or ".join(study.positive), scores, units.positive, units.patients)
    return Gain(
        trained_alone=alone is not None,
        blend=personalisation.head.blend if personalisation.head else 0.0,
        own_layers=bool(len(personalisation.places)),
        classes=classes,
        decision=decision,
    )


def _gain(
    name: str, scores: Sequence[Floats | None], truth: Flags, patients: Integers
) -> ClassGain:
    alone, shared, own = scores

    def less_alone(values: Floats | None) -> Estimate | None:
        if values is None or alone is None:
            return None
        return auc_difference(values, alone, truth, patients)

    return ClassGain(
        name=name,
        patients=min(len(np.unique(patients[side])) for side in (truth, ~truth)),
        alone=auc_of(alone, truth),
        shared=auc_of(shared, truth),
        personalised=auc_of(own, truth),
        shared_less_alone=less_alone(shared),
        personalised_less_alone=less_alone(own),
    )
