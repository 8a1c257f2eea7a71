"""Could another mix of the same classes account for the new patients?

Black-box shift estimation (Lipton, Wang and Smola, 2018) finds the mix that explains the new mean
prediction. A sign-flip bootstrap then tests what that mix leaves unexplained in the images.
The mix itself is not reported: a scanner that mimics disease would put it far off.
"""

import numpy as np
from scipy.optimize import lsq_linear

from fedward_core.arrays import Flags, Floats
from fedward_strategies.drift.change import PERMUTATIONS, ranked, squared_norms
from fedward_strategies.drift.sample import Sample, views_of
from fedward_strategies.statistics.task import Task

CLASS_PATIENTS_NEEDED = 5
_EXACTLY = 1e3
"""The weight of an equation that must hold, among those that are fitted."""


def prevalence_fit(
    reference: Sample, truth: Flags, new: Sample, task: Task, random: np.random.Generator
) -> float | None:
    """A p-value: a small one rules out a change of prevalence alone.

    `truth` is the reference's, (patients, classes). None if too few classes are common enough.
    """
    common = truth.sum(axis=0) >= CLASS_PATIENTS_NEEDED
    if not task.exclusive:
        common &= (~truth).sum(axis=0) >= CLASS_PATIENTS_NEEDED
    if common.sum() < (2 if task.exclusive else 1):
        return None
    kept = truth[:, common].any(axis=1) if task.exclusive else np.ones(len(truth), bool)
    reference = Sample(
        reference.whitened[kept], reference.probabilities[kept], reference.qualities[kept]
    )
    old = len(reference)

    # A mean is linear in `design`: the classes, and in a multi-label study an intercept.
    design = truth[kept][:, common].astype(float)
    if not task.exclusive:
        design = _with_ones(design)
    class_means = np.linalg.pinv(design)
    chances = _with_ones(np.concatenate([reference.probabilities, new.probabilities])[:, common])
    class_chances = class_means @ chances[:old]
    mix = _mix(class_chances, chances[old:].mean(axis=0))

    weights = np.concatenate([-mix @ class_means, np.full(len(new), 1 / len(new))])
    weights = weights.astype(np.float32)
    appearance, unusualness, _, quality = views_of(reference, new)
    views = (appearance, unusualness, quality)
    # The mix is estimated from the predictions, so their noise belongs in the residuals too.
    memberships = chances @ np.linalg.pinv(class_chances)
    leverage = np.einsum("pc,cp->p", design, class_means)
    residuals = []
    for view in views:
        residual = view - memberships @ (class_means @ view[:old])
        residual[:old] /= np.sqrt(np.maximum(1 - leverage, 1 / old))[:, None]
        residual[old:] -= residual[old:].mean(axis=0)
        residuals.append(residual.astype(np.float32))
    flips = 1 - 2 * random.integers(2, size=(PERMUTATIONS, len(weights)), dtype=np.int8)
    observed = squared_norms(weights[None], views)
    return ranked(np.concatenate([observed, squared_norms(flips * weights, tuple(residuals))]))[1]


def _with_ones(columns: Floats) -> Floats:
    return np.column_stack([columns, np.ones(len(columns))])


def _mix(class_chances: Floats, mean_chances: Floats) -> Floats:
    """The last column is all ones. Matching it makes shares sum to one, or fixes the intercept."""
    stress = np.append(np.ones(len(mean_chances) - 1), _EXACTLY)
    fit = lsq_linear((class_chances * stress).T, mean_chances * stress, (0, 1), method="bvls")
    return np.asarray(fit.x)
