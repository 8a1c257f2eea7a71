"""What did we gain? Alone, shared and personalised, on the same test patients."""

from typing import Literal

import numpy as np

from fedward_client.training.personalisation import Personalisation
from fedward_core.arrays import Floats
from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate
from fedward_core.training.data import Labels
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
    format: Literal[1] = 1
    trained_alone: bool
    blend: float
    """The share of the site's own head in its personalised model."""
    own_layers: bool
    patients_needed: int = MIN_EACH_SIDE
    classes: tuple[ClassGain, ...]


def gain_of(
    study: Study,
    cases: Labels,
    personalisation: Personalisation,
    alone: Floats | None,
    shared: Floats,
    own: Floats,
) -> Gain:
    """From each model's logits for the test `cases`."""
    evidence = [
        None if logits is None else task_of(study).log_odds(logits)
        for logits in (alone, shared, own)
    ]

    def for_class(index: int) -> ClassGain:
        truth = cases.truth[:, index]
        by_itself, by_all, by_both = (None if each is None else each[:, index] for each in evidence)

        def less_alone(values: Floats | None) -> Estimate | None:
            if values is None or by_itself is None:
                return None
            return auc_difference(values, by_itself, truth, cases.patients)

        return ClassGain(
            name=study.classes[index],
            patients=min(len(np.unique(cases.patients[side])) for side in (truth, ~truth)),
            alone=auc_of(by_itself, truth),
            shared=auc_of(by_all, truth),
            personalised=auc_of(by_both, truth),
            shared_less_alone=less_alone(by_all),
            personalised_less_alone=less_alone(by_both),
        )

    return Gain(
        trained_alone=alone is not None,
        blend=personalisation.head.blend if personalisation.head else 0.0,
        own_layers=bool(len(personalisation.places)),
        classes=tuple(map(for_class, range(len(study.classes)))),
    )
