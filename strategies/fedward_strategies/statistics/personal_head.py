"""A site's own head, fitted to its training patients and blended into the shared model's logits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Flags, Floats, in_chunks
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.training.data import Labels
from fedward_strategies.statistics.decision import positive_classes
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.task import adjustment, task_of

MIN_PENALTY = 0.3
"""The shared head's steps are few, which holds it back as a penalty does. This one converges."""
BLENDS = (0, 0.25, 0.6, 0.85)
USUAL_BLEND = 0.6
"""Under cross-fitting. The shared head carries noise and the site's own does not."""
MAX_STRETCH = 5
SHARPNESSES = np.geomspace(0.25, 4, 9)


@dataclass(frozen=True)
class ScoredExamples:
    """Labelled examples, as the finished model sees them."""

    cases: Labels
    features: NDArray[np.float32]
    logits: Floats


@dataclass(frozen=True)
class PersonalHead:
    """A linear head that a site fitted to its own patients, and how much it counts."""

    blend: float
    """The own head's share of the logits."""
    weight: Floats
    """(features, classes)"""
    bias: Floats

    def logits(self, shared: Floats, features: NDArray[np.float32]) -> Floats:
        return (1 - self.blend) * shared + self.blend * linear(features, self.weight, self.bias)


def choose_head(
    training: ScoredExamples, validation: ScoredExamples, study: Study
) -> PersonalHead | None:
    """The blend that serves the validation patients best, if it clearly beats the shared model."""
    if min(training.cases.patient_count, validation.cases.patient_count) < MIN_PATIENTS:
        return None
    priors = adjustment(training.cases, study)
    weight, bias = fitted_head(training.features, training.cases, priors, study)
    blend = _best_blend(validation, linear(validation.features, weight, bias), priors, study)
    return PersonalHead(blend, weight, bias) if blend else None


def choose_cross_fitted_head(training: ScoredExamples, study: Study) -> PersonalHead | None:
    """Like `choose_head`, where the training patients' logits already leave each of them out."""
    if training.cases.patient_count < 2 * MIN_PATIENTS:
        return None
    priors = adjustment(training.cases, study)
    own, stretch = out_of_fold_logits(training, study)
    usual = USUAL_BLEND if _has_both_sides(training.cases, study) else 0
    if not (blend := _best_blend(training, own, priors, study, usual)):
        return None
    return PersonalHead(
        blend,
        *(stretch * each for each in fitted_head(training.features, training.cases, priors, study)),
    )


def out_of_fold_logits(training: ScoredExamples, study: Study) -> tuple[Floats, float]:
    """Each example's, from a head of the site's own that was fitted without its fold.

    They are stretched, by the second result, to the spread of the shared logits. A small site's
    head is timid, and the federation's thresholds would otherwise rule nobody out there.
    """
    priors, logits = adjustment(training.cases, study), np.zeros_like(training.logits)
    for fold in range(study.folds):
        held = training.cases.patients % study.folds == fold
        weight, bias = fitted_head(training.features, training.cases, priors, study, ~held)
        logits[held] = linear(training.features[held], weight, bias)
    shared, own = (each.var(axis=0).sum() for each in (training.logits, logits))
    stretch = min(float(np.sqrt(shared / max(own, 1e-12))), MAX_STRETCH)
    return stretch * logits, stretch


def _has_both_sides(cases: Labels, study: Study) -> bool:
    """Whether enough patients have, and lack, what the study asks about."""
    truth = cases.truth > 0
    if study.positive:
        truth = np.asarray(truth[:, positive_classes(study)].any(axis=1, keepdims=True))
    return any(
        min(cases.among(side).patient_count for side in (having, ~having)) >= MIN_PATIENTS
        for having in truth.T
    )


def _best_blend(
    unseen: ScoredExamples, own: Floats, priors: Floats, study: Study, usual: float = 0
) -> float:
    """The usual one, unless another is clearly better."""

    def losses(blend: float) -> Floats:
        # Each at its best sharpness, or a blend would win only by being less sure.
        logits, task = (1 - blend) * unseen.logits + blend * own, task_of(study)
        each = (task.patient_losses(logits * sharp + priors, unseen.cases) for sharp in SHARPNESSES)
        return min(each, key=np.sum)

    def assured_gain(blend: float) -> float:
        """Less one standard error: among a few dozen patients, some blend often wins by chance."""
        gains = to_beat - losses(blend)
        return float(gains.mean() - gains.std(ddof=1) / np.sqrt(len(gains)))

    to_beat = losses(usual)
    best = max(BLENDS, key=assured_gain)
    return best if assured_gain(best) > 0 else usual


def linear(features: NDArray[np.float32], weight: Floats, bias: Floats) -> Floats:
    """In chunks, since the product widens them. Explanations and ONNX pass tensors."""
    if not isinstance(features, np.ndarray):
        return features @ weight + bias
    return np.concatenate([rows @ weight + bias for rows in in_chunks(features)])


def fitted_head(
    features: NDArray[np.float32],
    cases: Labels,
    priors: Floats,
    study: Study,
    rows: Flags | None = None,
) -> tuple[Floats, Floats]:
    """Ridge-penalised logistic regression on some `rows`, with each patient weighing one."""
    from scipy.optimize import minimize

    task, penalty = task_of(study), max(study.penalty, MIN_PENALTY)
    rows = np.ones(len(cases), bool) if rows is None else rows
    # The only copy of the features, which is standardised in place.
    inputs, cases = features[rows], cases.among(rows)
    mean = inputs.mean(axis=0, dtype=np.float64).astype(np.float32)
    inputs -= mean
    variance = sum(np.square(each).sum(axis=0) for each in in_chunks(inputs)) / len(inputs)
    scale = 1 / (np.maximum(np.sqrt(variance), 1e-6) * np.sqrt(len(mean)))
    inputs *= scale.astype(np.float32)
    truth, weights = cases.truth, patient_weights(cases.patients)
    outcomes = task.questions(truth.shape[1])

    def objective(flat: Floats) -> tuple[float, Floats]:
        weight = flat.reshape(-1, truth.shape[1])
        logits = inputs @ weight.astype(np.float32) + priors
        errors = (task.probabilities(logits) - truth) * weights[:, None]
        loss = outcomes * task.summed_loss(logits, cases)
        gradient = inputs.T @ errors.astype(np.float32) + penalty * weight
        return loss + penalty / 2 * float(flat @ flat), gradient.ravel()

    start = np.zeros(len(mean) * truth.shape[1])
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 50}).x
    weight = found.reshape(-1, truth.shape[1]) * scale[:, None]
    return weight, -mean @ weight
