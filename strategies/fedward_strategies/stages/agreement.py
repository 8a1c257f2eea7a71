"""Before training, each site checks that the other sites' labels do not contradict its own.

The sites sum, for each class, how its patients' features differ from the rest. A site takes its
own part away, and sees whether what is left ranks its own patients backwards. That shows that
sites disagree, and not which is wrong.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Flags, Floats
from fedward_core.protocol.messages import Code, Refusal, Request
from fedward_core.study.charter import MIN_SITE_PATIENTS
from fedward_core.study.config import Study
from fedward_core.training.data import Labels
from fedward_core.training.weights import Layout
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.statistics.histograms import patient_means, patient_weights
from fedward_strategies.statistics.metrics import auc_from, concordance
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy
from fedward_strategies.statistics.task import task_of

NOISE = 1.2
"""A patient adds a length of about 0.7."""
FALSE_ALARM = 0.05
"""For a whole study whose labels owe nothing to its images. Honest sites are far from that."""


class AgreementStage:
    """The first sum holds the class differences. In the second, a site that disagrees refuses."""

    name = "agree"
    title = "Checking that the sites' labels agree"
    discloses = (
        "how each class's features differ from the rest; and, unmasked, a refusal if the other "
        "sites' labels contradict this site's"
    )
    rounds = 2

    def __init__(self, study: Study, layout: Layout, privacy: Privacy) -> None:
        self._study, self._privacy = study, privacy
        classes, self.width = layout.shape_of("head.weight")
        self._deviation = privacy.deviation(self.name, NOISE, 0)
        self.ring = statistics_ring(classes * self.width, fraction_bits=12)

    def next(self, state: StudyState) -> Request | None:
        if (done := len(state.sums_of(self.name))) == self.rounds:
            return None
        ring = statistics_ring(0) if done else self.ring
        return request_of(self, state, None, done + 1, ring)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        memory = () if state.sums_of(self.name) else (total.decoded(),)
        return replace(state.after_sum(self.name), memory=memory)

    def contribution(
        self, state: StudyState, features: NDArray[np.float32], labels: Labels
    ) -> Contribution | None:
        if not len(labels):
            return None
        weights = patient_weights(labels.patients)
        inputs = features - np.average(features, axis=0, weights=weights).astype(np.float32)
        inputs /= np.maximum(inputs.std(axis=0), 1e-6)
        inputs /= np.maximum(np.linalg.norm(inputs, axis=1, keepdims=True), 1e-6)
        apart = labels.truth - np.average(labels.truth, axis=0, weights=weights)
        own = (apart.T * weights) @ inputs
        if not state.sums_of(self.name):
            return [Exact(own, self._deviation)]
        # A site that was away for the first sum is not in it, so it cannot take itself out.
        if not any(each.step.stage == self.name for each in state.absences):
            self._require_agreement(state.memory[0].reshape(own.shape) - own, inputs, labels)
        return [Exact(np.zeros(0), 0)]

    def _require_agreement(
        self, others: Floats, inputs: NDArray[np.float32], labels: Labels
    ) -> None:
        contrasts = [
            each
            for each in self._contrasts(others, labels.truth)
            if min(len(np.unique(labels.patients[side])) for side in each[2:]) >= MIN_SITE_PATIENTS
        ]
        bar = FALSE_ALARM / self._privacy.sites / max(len(contrasts), 1)
        faults = []
        for words, direction, having, lacking in contrasts:
            scores, rows = inputs @ direction, having | lacking
            sides = (
                patient_means(scores[side], labels.patients[side]) for side in (having, lacking)
            )
            # If the others' sum is mostly noise, it may point backwards by chance.
            own = inputs[having].mean(axis=0) - inputs[lacking].mean(axis=0)
            noise = self._privacy.in_sum(self._deviation) * math.sqrt(2) * np.linalg.norm(own)
            if own @ direction < -2 * noise and _chance_of_being_lower(*sides) < bar:
                auc = auc_from(*concordance(scores[rows], having[rows], labels.patients[rows]))
                faults.append(f"{words} (AUC {auc:.2f})")
        if faults:
            raise Refusal(
                Code.LABELS_DISAGREE,
                f"The other sites' labels rank this site's patients backwards: {'; '.join(faults)}."
                " Compare each site's mapping of labels with the study's definitions.",
            )

    def _contrasts(
        self, others: Floats, truth: Flags
    ) -> Iterator[tuple[str, Floats, Flags, Flags]]:
        """Each in words, with the others' direction for it, and this site's two sides."""
        names = self._study.classes
        if not task_of(self._study).exclusive:
            for name, direction, having in zip(names, others, truth.T, strict=True):
                yield f"{name} against its absence", direction, having, ~having
            return
        # A common class would otherwise outweigh a rare one in their difference.
        lengths = np.linalg.norm(others, axis=1, keepdims=True)
        even = others * (lengths.mean() / np.maximum(lengths, 1e-9))
        for a, b in combinations(range(len(names)), 2):
            yield f"{names[a]} against {names[b]}", even[a] - even[b], truth[:, a], truth[:, b]


def _chance_of_being_lower(first: Floats, second: Floats) -> float:
    """The p-value of Student's one-sided test. Ranks would tell too little at a small site."""
    from scipy.special import stdtr

    freedom = len(first) + len(second) - 2
    variance = (len(first) * first.var() + len(second) * second.var()) / freedom
    error = math.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return float(stdtr(freedom, (first.mean() - second.mean()) / max(error, 1e-12)))
