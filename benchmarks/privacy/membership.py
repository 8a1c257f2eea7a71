"""How well a reader tells a study's training patients from its test patients, and reads labels.

For membership, as an AUC, each reader holds every candidate's images and labels, and knows each
site's case mix.

  loss      holds the release, and asks how well the model fits each candidate
  release   holds the release, and solves for the candidates whose gradients add up to its change
  sums      holds every sum too, and solves for those who add up to all of them at once
  bins      looks whether a candidate's bins are filled in the calibration round's histograms

For labels, in a study with one label an image, each reader holds every candidate's images and no
label. A reader is certain of a label to which it gives a probability of 0.999.

  answer    takes the released model's own answer
  release   solves as above, for who trained the head and with which label; and so does `sums`
  last      is given each training patient's randomised label, which is all that the sums could tell
            one who knew every other patient, and the probabilities with which labels were drawn
"""

import math
from collections import defaultdict

import numpy as np
import torch
from scipy.linalg import solve
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy.cached_task import CachedTask, Run, task_arguments
from benchmarks.privacy.label_readers import FIGURES, figures, last_label, solved_labels
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.nn.augment import augmentation_of, augmented_batch
from fedward_strategies.recipes.base.site import balanced_loss
from fedward_strategies.stages import moments
from fedward_strategies.stages.calibrate import UPPER
from fedward_strategies.stages.descent import FIRST
from fedward_strategies.statistics.conformal import true_scores
from fedward_strategies.statistics.descent import BIAS_INPUT
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.task import adjustment, task_of

SPLITS = (Split.TRAIN, Split.TEST)
RIDGES = (0.3, 1, 3, 10)
WEIGHTS_READ = 2**16
COPIES = 4
"""Of a fine-tuned network, a reader samples so many weights, and augments so many copies."""


class Candidates:
    """Every site's training and test examples. `member` has an entry for each patient."""

    def __init__(self, run: Run):
        self.run, self.study = run, run.manifest.charter.study
        rows, self.member, first = [], [], 0
        for site, learner in enumerate(run.learners.values()):
            for split in SPLITS:
                labels, count = learner.true_cases(split), len(learner.true_cases(split))
                priors = adjustment(learner.true_cases(Split.TRAIN), self.study)
                # Not the site's own features, which under attention no outsider can compute.
                features = learner.features_for(learner.samples(split))
                logits = learner.network.outputs(features, 1.0).logits
                inputs = learner.standardised(features) if self.study.folds else logits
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

    def solved(self, gram, matched) -> float:
        """The best of several linear estimates, from each pair's overlap and each one's match."""
        gram, matched = self.of_patient.T @ gram @ self.of_patient, self.of_patient.T @ matched
        share, eye = self.member.mean(), np.eye(len(gram))
        left, ridge = matched - share * gram.sum(1), 1 / (share * (1 - share))
        return max(self.auc(solve(gram + each * ridge * eye, left)) for each in RIDGES)


def by_loss(found: Candidates) -> float:
    return found.auc(
        -task_of(found.study).patient_losses(found.logits + found.priors, found.labels)
    )


class HeadEvidence:
    """What a head's descent says of rows that each pair an example with one of its `truths`.

    Each is a Gram matrix of the rows' parts and their match with what is seen, over its noise.
    """

    def __init__(self, found: Candidates, truths, name="train"):
        steps = [each for each in found.run.sums if each[0].name == name]
        stage, descent = steps[0][0], found.run.state.descents[name]
        self._found, self._stage, self._descent = found, stage, descent
        has_first = name != FIRST and FIRST in found.run.state.descents
        self._first = HeadEvidence(found, truths, FIRST) if has_first else None
        width = descent.coefficients.shape[1] - 1
        scale = math.sqrt(found.inputs.shape[1] / width)
        self._raw = scale * found.inputs[:, :width]
        inputs = self._raw if found.study.epsilon else scale * found.centred()[:, :width]
        self._inputs = np.column_stack([inputs, np.full(len(inputs), BIAS_INPUT, np.float32)])
        self._kernel = np.tile(self._inputs @ self._inputs.T, (len(truths), len(truths)))
        self._truths = truths
        self._each = [self._residuals(point) for point in descent.points]
        self._sums = [
            stage._scale(state) * total.decoded().reshape(descent.coefficients.shape)
            for _, state, total in steps
        ]
        self._weight = 1 / max(stage.privacy.in_sum(stage._gradient_deviation), 1e-3) ** 2
        flat = np.hstack(self._each)
        self.gradients = self._weight * (flat @ flat.T) * self._kernel
        if self._first:
            self.gradients += self._first.gradients

    def in_sums(self):
        gram, found = self.gradients, self._found
        if not found.study.epsilon:
            # The inputs are centred on the members' noisy mean, so theirs add up to noise.
            tiles = (len(self._truths),) * 2
            gram = gram + moments.MU**2 * np.tile(found.inputs @ found.inputs.T, tiles)
        return gram, self._matched()

    def _matched(self):
        own = self._weight * sum(map(self._match, self._each, self._sums))
        return own + (self._first._matched() if self._first else 0)

    def in_release(self):
        """The head is about the last residuals' sum, times a factor that the reader tries out."""
        head, last = self._descent.coefficients, self._residuals(self._descent.coefficients)
        alone, variance = (last @ last.T) * self._kernel, np.mean(head**2)
        for factor in self._descent.rate * len(self._sums) * np.array([2, 4, 8]):
            yield alone * (factor**2 / variance), -self._match(last, head) * (factor / variance)

    def _residuals(self, point):
        found = self._found
        logits = self._raw @ point[:, :-1].T.astype(np.float32) + point[:, -1] + found.priors
        raw = task_of(found.study).probabilities(logits) - self._truths
        lengths = np.linalg.norm(raw, axis=2) * np.linalg.norm(self._inputs, axis=1)
        clipped = raw / np.maximum(lengths / self._stage.clip, 1)[..., None]
        return np.concatenate(clipped, dtype=np.float32)

    def _match(self, residuals, seen):
        along = np.tile(self._inputs @ seen.T.astype(np.float32), (len(self._truths), 1))
        return (residuals * along).sum(1)


def by_descent(found: Candidates) -> tuple[float, float]:
    """From the head alone, and from all the sums."""
    evidence = HeadEvidence(found, found.labels.truth[None])
    of_release = max(found.solved(*each) for each in evidence.in_release())
    return of_release, found.solved(*evidence.in_sums())


def by_gradients(found: Candidates) -> tuple[float, float]:
    """For averaged updates: from the change since the public starting weights, and each round's."""
    run = found.run
    models = [state.model for stage, state, _ in run.sums if stage.name == "train"]
    network, final = next(iter(run.learners.values())).network, run.state.model
    rounds = [each.weights for each in (*models, final)]
    if run.state.stopped_early:
        rounds.pop()
    network.write_weights((rounds[0] + final.weights) / 2)
    trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
    stride = sum(each.numel() for each in trained.values()) // WEIGHTS_READ | 1

    def sampled(tensors):
        return np.concatenate([np.asarray(each).reshape(-1)[::stride] for each in tensors])

    rows, random, varied = [], np.random.default_rng(0), augmentation_of(found.study)
    network.eval()
    for learner in run.learners.values():
        loss = balanced_loss(learner.true_cases(Split.TRAIN), task_of(found.study))
        for split in SPLITS:
            for sample, truth in zip(
                learner.samples(split), learner.true_cases(split).truth, strict=True
            ):
                logits = network(
                    *augmented_batch([sample.frames()] * COPIES, varied, random, network.device)
                )
                targets = logits.new_tensor(truth).expand(COPIES, -1)
                gradients = torch.autograd.grad(loss(logits, targets), list(trained.values()))
                rows.append(sampled(each.cpu() for each in gradients))
    rows = np.array(rows)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    # Adam divides each weight's step by the usual size of its gradient.
    rows /= np.maximum(np.linalg.norm(rows, axis=0), 1e-6)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    gram = found.of_patient.T @ (rows @ rows.T) @ found.of_patient

    def best(changes):
        read = [sampled(map(network.layout.split(each).get, trained)) for each in changes]
        falls = sum(-each / (np.linalg.norm(each) or 1) for each in read)
        matched = found.of_patient.T @ (rows @ falls)
        return max(found.auc(solve(gram + r / 10 * np.eye(len(gram)), matched)) for r in RIDGES)

    of_release = best([final.weights - rounds[0]])
    return of_release, max(of_release, best(np.diff(rounds, axis=0)))


def read_labels(found: Candidates):
    """By reader, its `FIGURES`, for the patients whose images all have one label."""
    truth, member = found.of_patient.T @ found.labels.truth > 0, found.member
    logits = found.logits / found.run.state.temperature + found.priors
    answer = softmax(found.of_patient.T @ logits, axis=1)
    read = {"answer": [answer]}
    if found.study.folds:
        classes = np.eye(truth.shape[1], dtype=np.float32)
        evidence = HeadEvidence(found, np.repeat(classes[:, None], len(logits), axis=1))
        whose = csr_array(np.kron(classes, found.of_patient.T))

        def by_patient(gram, matched):
            return whose @ (whose @ gram).T, whose @ matched

        known, (gram, matched) = (answer, member.mean()), by_patient(*evidence.in_sums())
        read["release"] = [solved_labels(*by_patient(*e), *known) for e in evidence.in_release()]
        read["sums"] = [solved_labels(gram / r, matched / r, *known) for r in RIDGES]
    if all(each.randomised for each in found.run.learners.values()):
        read["last"] = [answer.copy()]
        read["last"][0][member] = by_sent_labels(found, answer[member])
    asked = truth.sum(1) == 1
    given = answer[asked], truth[asked], member[asked]
    return {
        name: max(figures(each[asked], *given) for each in tried) for name, tried in read.items()
    }


def by_sent_labels(found: Candidates, prior):
    parts = []
    for learner in found.run.learners.values():
        labels, first = learner.cases(Split.TRAIN), sum(map(len, parts))
        sent, own = labels.truth.argmax(1), prior[first : first + labels.patient_count]
        parts.append(last_label(sent, labels.patients, learner.randomised.suggested, own))
    return np.concatenate(parts)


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
    task, rows, labels = CachedTask(given.study, given.cache, given.set), [], defaultdict(list)
    for seed in given.seeds:
        found = Candidates(task.run(seed, noisy=not given.exact))
        for name, read in (read_labels(found) if task_of(found.study).exclusive else {}).items():
            labels[name].append(read)
        solved = by_descent(found) if found.study.folds else by_gradients(found)
        rows.append([by_loss(found), *solved, np.nan if given.exact else by_bins(found)])
    names = ("loss", "release", "sums", "bins")
    for name, mean, most in zip(names, np.mean(rows, 0), np.max(rows, 0), strict=True):
        print(f"{name:10} mean {mean:.2f}, at most {most:.2f}")
    for name, reads in labels.items():
        means = zip(FIGURES, np.mean(reads, 0), strict=True)
        print(f"Labels by {name:8}", "; ".join(f"{words} {share:.1%}" for words, share in means))


if __name__ == "__main__":
    main()
