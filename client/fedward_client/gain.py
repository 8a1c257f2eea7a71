"""What did we gain? Alone, shared and personalised, on the same test patients."""

from typing import Literal

import numpy as np

from fedward_client.personalisation import Personalisation
from fedward_core.local import Cases, Flags, Floats
from fedward_core.records import Record
from fedward_core.release import Estimate
from fedward_core.study import Study
from fedward_strategies import metrics
from fedward_strategies.comparison import MIN_EACH_SIDE, auc_difference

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
    cases: Cases,
    personalisation: Personalisation,
    alone: Floats | None,
    shared: Floats,
    own: Floats,
) -> Gain:
    """From each model's logits for the test `cases`."""
    evidence = [
        None if logits is None else metrics.evidence(logits, study.multi_label)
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


def auc_of(values: Floats | None, truth: Flags) -> float | None:
    curve = None if values is None else metrics.exact_roc(values, truth)
    return curve and metrics.area(curve)


def class_aucs(logits: Floats, truth: Flags, multi_label: bool) -> list[float | None]:
    """Each class against the rest."""
    columns = zip(metrics.evidence(logits, multi_label).T, truth.T, strict=True)
    return [auc_of(*column) for column in columns]
