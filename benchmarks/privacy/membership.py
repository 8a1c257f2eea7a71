"""How well a reader tells a study's training patients from its test patients, as an AUC.

Each reader holds every candidate's images and labels, and knows each site's case mix.

  loss      holds the release, and asks how well the model fits each candidate
  release   holds the release, and solves for the candidates who add up to its head
  sums      holds every sum too, and solves for those who add up to all of them at once
  bins      looks whether a candidate's bins are filled in the calibration round's histograms
"""

import math

import numpy as np
from scipy.linalg import solve
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy.cached_task import CachedTask, Run, task_arguments
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.stages import moments
from fedward_strategies.stages.calibrate import UPPER
from fedward_strategies.statistics.conformal import true_scores
from fedward_strategies.statistics.descent import BIAS_INPUT
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.task import adjustment, task_of

SPLITS = (Split.TRAIN, Split.TEST)
RIDGES = (0.3, 1, 3, 10)


class Candidates:
    """Every site's training and test examples. `member` has an entry for each patient."""

    def __init__(self, run: Run):
        self.run, self.study = run, run.manifest.charter.study
        rows, self.member, first = [], [], 0
        for site, learner in enumerate(run.learners.values()):
            for split in SPLITS:
                labels, count = learner.cases(split), len(learner.cases(split))
                priors = adjustment(learner.cases(Split.TRAIN), self.study)
                logits = learner.outputs(split).logits
                inputs = learner.head_inputs(split) if self.study.folds else logits
                rows.append(
                    (
                        inputs,
                        logits,
                        np.tile(priors, (count, 1)),
                        labels.truth,
                        labels.patients + first,
                        np.full(count, site),
                    )
                )
                self.member += [split is Split.TRAIN] * labels.patient_count
                first += labels.patient_count
        self.inputs, self.logits, self.priors, truth, patients, self.site = map(
            np.concatenate, zip(*rows, strict=True)
        )
        self.labels, self.member = Labels(patients, truth), np.array(self.member)
        self.inputs /= math.sqrt(self.inputs.shape[1])
        self.of_patient = np.eye(first, dtype=np.float32)[patients] * patient_weights(patients)[
            :, None
        ].astype(np.float32)

    def auc(self, scores) -> float:
        return roc_auc_score(self.member, scores)

    def centred(self):
        means = np.array([self.inputs[self.site == s].mean(0) for s in range(self.site.max() + 1)])
        return self.inputs - means[self.site]

    def solved(self, gram, matched, noise) -> float:
        """The best of several linear estimates, from each pair's overlap and each one's match."""
        gram, matched = self.of_patient.T @ gram @ self.of_patient, self.of_patient.T @ matched
        share, eye = self.member.mean(), np.eye(len(gram))
        left, ridge = matched - share * gram.sum(1), noise**2 / (share * (1 - share)) + 1e-4
        return max(self.auc(solve(gram + each * ridge * eye, left)) for each in RIDGES)


def by_loss(found: Candidates) -> float:
    return found.auc(
        -task_of(found.study).patient_losses(found.logits + found.priors, found.labels)
    )


def by_descent(found: Candidates) -> tuple[float, float]:
    """From the head alone, and from all the sums."""
    steps = [each for each in found.run.sums if each[0].name == "train"]
    stage, descent, task = steps[0][0], found.run.state.descents["train"], task_of(found.study)
    inputs = found.inputs if found.study.epsilon else found.centred()
    inputs = np.column_stack([inputs, np.full(len(inputs), BIAS_INPUT, np.float32)])
    kernel, lengths = inputs @ inputs.T, np.linalg.norm(inputs, axis=1, keepdims=True)

    def residuals(point):
        logits = found.inputs @ point[:, :-1].T.astype(np.float32) + point[:, -1] + found.priors
        raw = task.probabilities(logits) - found.labels.truth
        return raw / np.maximum(
            np.linalg.norm(raw, axis=1, keepdims=True) * lengths / stage.clip, 1
        )

    noise = stage.privacy.in_sum(stage._gradient_deviation)
    each = [residuals(point) for point in descent.points]
    sums = [
        stage._scale(state) * total.decoded().reshape(descent.coefficients.shape)
        for _, state, total in steps
    ]
    flat = np.hstack(each).astype(np.float32)
    weight = 1 / max(noise, 1e-3) ** 2
    gram = weight * (flat @ flat.T) * kernel
    pairs = zip(each, sums, strict=True)
    matched = weight * sum((r * (inputs @ s.T.astype(np.float32))).sum(1) for r, s in pairs)
    if not found.study.epsilon:
        # The inputs are centred on the members' noisy mean, so the members' own add up to noise.
        gram = gram + moments.MU**2 * (found.inputs @ found.inputs.T)
    last = residuals(descent.coefficients).astype(np.float32)
    pull = -(last * (inputs @ descent.coefficients.T.astype(np.float32))).sum(1)
    alone = (last @ last.T) * kernel
    # The head is about the last residuals' sum, times a factor that the reader tries out.
    size = np.linalg.norm(descent.coefficients) / math.sqrt(descent.coefficients.size)
    factors = descent.rate * len(steps) * np.array([2, 4, 8])
    of_release = max(found.solved(alone, pull / f, size / f) for f in factors)
    return of_release, found.solved(gram, matched, 1)


def by_bins(found: Candidates) -> float:
    stage, state, _ = [each for each in found.run.sums if each[0].name == "calibrate"][-1]
    histograms, scores = stage._histograms(state, UPPER), np.zeros(len(found.member))
    series = true_scores(found.logits / state.temperature, found.labels, found.study)
    for (values, patients), histogram in zip(series, histograms, strict=False):
        places = np.searchsorted(histogram.edges, values)
        everyone = np.bincount(places, patient_weights(patients), len(histogram.bins))
        surplus = (histogram.bins - found.member.mean() * everyone) / (
            0.16 * everyone + histogram.noise**2
        )
        np.add.at(scores, patients, patient_weights(patients) * surplus[places])
    return found.auc(scores)


def main() -> None:
    parser = task_arguments(__doc__)
    parser.add_argument("--exact", action="store_true", help="without noise, to test the readers")
    given = parser.parse_args()
    task, rows = CachedTask(given.study, given.cache, given.set), []
    for seed in given.seeds:
        found = Candidates(task.run(seed, noisy=not given.exact))
        of_head = by_descent(found) if found.study.folds else (np.nan, np.nan)
        rows.append([by_loss(found), *of_head, np.nan if given.exact else by_bins(found)])
    names = ("loss", "release", "sums", "bins")
    for name, mean, most in zip(names, np.mean(rows, 0), np.max(rows, 0), strict=True):
        print(f"{name:10} mean {mean:.2f}, at most {most:.2f}")


if __name__ == "__main__":
    main()
