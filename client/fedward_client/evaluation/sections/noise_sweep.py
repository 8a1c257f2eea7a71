"""How the shared model fares as Gaussian noise is added to a site's test images."""

from functools import partial
from typing import Self

import numpy as np

from fedward_client.evaluation.sections import FinishedStudy, ReportSection, evenly
from fedward_client.inference.decisions import decide
from fedward_core.arrays import Floats, Pixels
from fedward_core.records import Record
from fedward_core.report import render
from fedward_core.study.release import Estimate, Manifest
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Outputs
from fedward_strategies.statistics.metrics import class_aucs, covered, patient_rate
from fedward_strategies.statistics.task import task_of

SIGMAS = (0.01, 0.02, 0.03, 0.04, 0.05)
"""As shares of the range from black to white."""
MAX_EXAMPLES = 300


class UnderNoise(Record):
    """The model's results at one level of added noise."""

    sigma: float
    auc: float | None
    """The mean over the classes that have one."""
    accuracy: Estimate
    coverage: Estimate
    unfamiliar: Estimate
    uncertainty_if_right: float | None
    uncertainty_if_wrong: float | None


class NoiseSweep(ReportSection):
    """The model's results at rising levels of noise in the test images."""

    FILE = "noise_sweep"

    examples: int
    levels: tuple[UnderNoise, ...]

    @classmethod
    def measure(cls, finished: FinishedStudy) -> Self | None:
        from fedward_client.training.features.batches import features_of

        manifest, learner = finished.manifest, finished.learner
        study, tested = manifest.charter.study, learner.samples(Split.TEST)
        if not (study.noise_sweep and tested):
            return None
        chosen = evenly(len(tested), MAX_EXAMPLES)
        samples = [tested[row] for row in np.flatnonzero(chosen).tolist()]
        cases, network = learner.true_cases(Split.TEST).among(chosen), learner.loaded_network()

        def pixels(sigma: float, row: int) -> Pixels:
            return noisy(samples[row].frames(), sigma, np.random.default_rng([study.seed, row]))

        features = {0.0: learner.features(Split.TEST)[chosen]}
        for sigma in SIGMAS:
            source = partial(pixels, sigma)
            features[sigma] = features_of(network, source, len(samples), learner.progress)
        temperature = manifest.calibration.temperature
        levels = [
            _under_noise(sigma, network.outputs(each, temperature), cases, manifest)
            for sigma, each in features.items()
        ]
        return cls(examples=len(samples), levels=levels)

    def html(self, manifest: Manifest) -> str:
        return render(
            __package__,
            "noise_sweep.html",
            sweep=self,
            task=task_of(manifest.charter.study),
        )


def noisy(frames: Pixels, sigma: float, random: np.random.Generator) -> Pixels:
    noise = random.standard_normal(frames.shape, np.float32) * np.float32(255 * sigma)
    result: Pixels = (frames + noise).round().clip(0, 255).astype(np.uint8)
    return result


def _under_noise(sigma: float, outputs: Outputs, cases: Labels, manifest: Manifest) -> UnderNoise:
    study, logits = manifest.charter.study, outputs.logits
    decisions = decide(outputs, manifest, manifest.calibration.thresholds(study.confidence))
    aucs = [auc for auc in class_aucs(logits, cases.truth, task_of(study)) if auc is not None]
    right = task_of(study).accuracy(logits, cases.truth)
    return UnderNoise(
        sigma=sigma,
        auc=np.mean(aucs) if aucs else None,
        accuracy=patient_rate(right, cases.patients),
        coverage=patient_rate(covered(decisions.sets, cases.truth, task_of(study)), cases.patients),
        unfamiliar=patient_rate(decisions.unfamiliar, cases.patients),
        uncertainty_if_right=_mean(outputs.uncertainty, right),
        uncertainty_if_wrong=_mean(outputs.uncertainty, 1 - right),
    )


def _mean(values: Floats, weights: Floats) -> float | None:
    return float(np.average(values, weights=weights)) if weights.any() else None
