"""The mathematics by which `membership` reads labels.

A row is one patient with one label, class after class. `gram` holds the products of the rows' parts
in a sum, and `matched` their products with what is seen, both over the noise's variance.
"""

import numpy as np
from scipy.linalg import solve
from scipy.special import softmax

CERTAIN = 0.999
FIGURES = (
    "members right",
    "others right",
    "members certain",
    "others certain",
    "members certain and wrong",
)


def figures(probabilities, truth, member) -> tuple[float, ...]:
    """As shares of the patients."""
    right = truth[np.arange(len(truth)), probabilities.argmax(1)]
    certain = probabilities.max(1) >= CERTAIN
    asked = [(right, member), (right, ~member), (certain, member), (certain, ~member)]
    asked.append((certain & ~right, member))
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


def last_label(gram, matched, prior, truth):
    """(patients, classes) Here `matched` is with the noise alone, which the true label leaves."""
    count, classes = prior.shape
    rows = np.arange(count)
    own = gram.reshape(classes, count, classes, count)[:, rows, :, rows]
    apart = np.eye(classes) - truth[:, None, :]
    fit = np.einsum("ihc,ci->ih", apart, matched.reshape(classes, count))
    fit -= np.einsum("ihc,icd,ihd->ih", apart, own, apart) / 2
    return softmax(np.log(prior + 1e-300) + fit, axis=1)
