"""Class imbalance, handled by logit adjustment (Menon et al., ICLR 2021).

Each site adds the log of its own class frequencies to the logits inside its loss. The network
is then left to learn only what the image says: a rare class is not drowned, no site pulls the
model towards its own case mix, and no site has to tell anyone what that mix is.
"""

import numpy as np

from fedward_core.local import Cases, Flags, Floats
from fedward_core.study import Study
from fedward_strategies.histograms import patient_weights
from fedward_strategies.scores import log_probabilities, true_outcomes


def log_priors(truth: Flags, multi_label: bool) -> Floats:
    """(classes,) One example is added to each count, so a class that a site lacks stays finite."""
    present = truth.sum(axis=0) + 1
    priors: Floats = np.log(present / (len(truth) + 2 - present if multi_label else 1))
    return priors


def adjustment(truth: Flags, study: Study) -> Floats:
    """What training added to the logits. Private training may not use a site's case mix."""
    return np.zeros(truth.shape[1]) if study.epsilon else log_priors(truth, study.multi_label)


def summed_loss(logits: Floats, cases: Cases, multi_label: bool, smoothing: float = 0) -> float:
    return float(patient_losses(logits, cases, multi_label, smoothing).sum())


def patient_losses(logits: Floats, cases: Cases, multi_label: bool, smoothing: float = 0) -> Floats:
    """(patients,) Mean cross-entropy. `smoothing` is the share of doubt in each label."""
    logs = log_probabilities(logits, multi_label)
    true = true_outcomes(cases.truth, multi_label)
    per_example = (logs * true).sum(axis=1) / true.sum(axis=1)
    smoothed = (1 - smoothing) * per_example + smoothing * logs.mean(axis=1)
    which = np.unique(cases.patients, return_inverse=True)[1]
    return np.bincount(which, -patient_weights(cases.patients) * smoothed).astype(np.float64)
