"""The mathematics by which `membership` reads labels.

A row is one patient with one label, class after class. `gram` holds the products of the rows' parts
in a sum, and `matched` their products with what is seen, both over the noise's variance.
"""

import numpy as np
from scipy.linalg import solve
from scipy.special import softmax

from fedward_strategies.statistics.descent import rows_by_patient
from fedward_strategies.statistics.noise import DRAWN_SHARE

CERTAIN = 0.999
FIGURES = (
    "members right",
    "others right",
    "members certain",
    "others certain",
    "members certain and wrong",
    "members certain though the model is under 95% sure",
)


def figures(probabilities, answer, truth, member) -> tuple[float, ...]:
    """As shares of the patients."""
    right = truth[np.arange(len(truth)), probabilities.argmax(1)]
    certain = probabilities.max(1) >= CERTAIN
    asked = [(right, member), (right, ~member), (certain, member), (certain, ~member)]
    asked += [(certain & ~right, member), (certain & (answer.max(1) < 0.95), member)]
    return tuple(flags[rows].mean() for flags, rows in asked)


def solved_labels(gram, matched, prior, share):
    """(patients, classes) Each patient in turn, with all the others' parts taken for Gaussian.

    `share` of the patients trained, and `prior` has their labels' probabilities.
    """
    count, classes = prior.shape
    rows, eye, mean = np.arange(count), np.eye(classes), share * prior
    spread = mean[:, :, None] * (eye - mean[:, None, :])
    with_spread = np.einsum("rci,icd->rdi", gram.reshape(-1, classes, count), spread)
    seen = np.column_stack([gram, matched - gram @ mean.T.ravel()])
    seen = solve(np.eye(len(gram)) + with_spread.reshape(gram.shape), seen)
    own = seen[:, :-1].reshape(classes, count, classes, count)[:, rows, :, rows]
    # The patient's own part is what is asked about, so it is taken out of the Gaussian again.
    without = np.linalg.inv(eye - own @ spread)
    precision, pull = without @ own, (without @ seen[:, -1].reshape(classes, count).T[..., None])
    apart = np.vstack([eye, np.zeros(classes)]) - mean[:, None]
    fit = (apart @ pull)[..., 0] - np.einsum("ihc,icd,ihd->ih", apart, precision, apart) / 2
    either = np.logaddexp(np.log(share) + fit[:, :-1], np.log1p(-share) + fit[:, -1:])
    return softmax(np.log(prior + 1e-300) + either, axis=1)


def last_label(sent, patients, suggested, prior):
    """(patients, classes) For a reader who has recovered the labels that the site's sums rest on.

    Each example was `sent` with one class, and `suggested` has the logits of its draw.
    """
    posterior = prior.copy()
    for patient, rows in enumerate(rows_by_patient(patients)):
        seen, own = np.eye(prior.shape[1])[sent[rows]], softmax(suggested[rows], axis=1)
        by_shared = ((own * seen).sum(1, keepdims=True) + (len(rows) - 1) * seen) / len(rows)
        if_drawn = by_shared.prod(0) @ softmax(suggested[rows].mean(0))
        posterior[patient] *= (1 - DRAWN_SHARE) * seen.prod(0) + DRAWN_SHARE * if_drawn
    return posterior / posterior.sum(1, keepdims=True)
