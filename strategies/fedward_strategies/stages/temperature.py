"""Fit the temperature, on patients whom the model that scores them never saw."""

import math
from dataclasses import replace

import numpy as np

from fedward_core.arrays import Floats
from fedward_core.protocol.messages import Request
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_core.training.site import SiteScorer
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.stages.train import clipped_loss, validation_patients
from fedward_strategies.stages.updates import LOSS_NOISE
from fedward_strategies.statistics.descent import rows_by_patient
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy
from fedward_strategies.statistics.randomised_response import unbiased
from fedward_strategies.statistics.task import adjustment, task_of

TEMPERATURES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
MAX_SLOPE = 3.0
NOISE = 1.0


class TemperatureStage:
    """Sums the loss's slope at each of a few temperatures, and finds where it is zero."""

    name = "temperature"
    title = "Fitting the temperature"
    discloses = "the validation patients' loss, and its slope at eight temperatures"
    rounds = 1

    def __init__(self, study: Study, privacy: Privacy) -> None:
        self._study, self._privacy = study, privacy
        sensitivity = MAX_SLOPE * math.sqrt(len(TEMPERATURES))
        self._deviation = privacy.deviation(self.name, NOISE, sensitivity)
        self.ring = statistics_ring(1 + len(TEMPERATURES), fraction_bits=16)

    def next(self, state: StudyState) -> Request | None:
        is_due = validation_patients(state) and not state.sums_of(self.name)
        return request_of(self, state) if is_due else None

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        loss, *slopes = total.decoded().tolist()
        patients = validation_patients(state)
        if state.validation_losses:
            last = None if state.stopped_early or total.absent else loss / patients
            state = replace(state, validation_losses=(*state.validation_losses, last))
        doubt = 2 * self._privacy.in_sum(self._deviation) + patients / 100
        return replace(
            state.after_sum(self.name),
            temperature=best_temperature(slopes, doubt),
        )

    def contribution(self, site: SiteScorer) -> Contribution | None:
        study, labels = self._study, site.cases(Split.VALIDATION)
        if not len(labels) and not study.epsilon:
            return None
        task, logits = task_of(study), site.outputs(Split.VALIDATION).logits
        priors = adjustment(site.cases(Split.TRAIN), study)
        scaled = logits[:, None] / np.array(TEMPERATURES)[:, None]

        def tally(labels: Labels) -> Floats:
            totals = np.zeros(len(TEMPERATURES))
            errors = task.probabilities(scaled + priors) - labels.truth[:, None]
            slopes = (errors * scaled).sum(axis=2) / task.questions(len(priors))
            for rows in rows_by_patient(labels.patients):
                totals += np.nan_to_num(slopes[rows].mean(axis=0)).clip(-MAX_SLOPE, MAX_SLOPE)
            loss = 0 if study.epsilon else clipped_loss(logits + priors, labels, task)
            return np.append(loss, totals)

        of_loss = self._privacy.deviation(self.name, LOSS_NOISE, 0)
        deviations = np.append(of_loss, np.full(len(TEMPERATURES), self._deviation))
        return [Exact(unbiased(tally, labels), deviations)]


def best_temperature(slopes: list[float], doubt: float) -> float:
    """A positive slope means that the model is too sure. Slopes within `doubt` count as zero."""
    place = TEMPERATURES.index(1.0)
    way = 1 if slopes[place] > 0 else -1
    while way * slopes[place] > doubt and 0 <= place + way < len(TEMPERATURES):
        here, there = way * slopes[place], way * slopes[place + way]
        if there < 0:
            step = TEMPERATURES[place + way] - TEMPERATURES[place]
            return round(TEMPERATURES[place] + step * here / (here - there), 3)
        place += way
    return TEMPERATURES[place]
