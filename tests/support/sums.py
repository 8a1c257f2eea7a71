"""Runs stages on made-up numbers, with the real noise and plain sums in place of the masks."""

from dataclasses import dataclass

import numpy as np

from fedward_core.study.release import Scaling
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Outputs
from fedward_core.training.weights import Layout, Role, TensorSpec
from fedward_strategies.driver import Count, GlobalWeights, StudyState, SumResult, drive
from fedward_strategies.secure_sum.fixed_point import encode
from fedward_strategies.stages.calibrate import CalibrateStage
from fedward_strategies.stages.evaluate import EvaluateStage
from fedward_strategies.statistics.noise import Noise, Privacy
from fedward_strategies.statistics.randomised_response import randomised
from fedward_strategies.statistics.task import task_of


def summed(stages, state, contributions, seed=0):
    """`contributions(stage, state)` gives each site's."""
    by_name = {stage.name: stage for stage in stages}

    def source(request, state):
        words = [
            encode(request.ring, Noise(f"{seed} {n}".encode()).added(each, request.digest()))
            for n, each in enumerate(contributions(by_name[request.step.stage], state))
            if each is not None
        ]
        return SumResult(request.ring, np.sum(words, axis=0, dtype=words[0].dtype))

    return drive(stages, state, source)


def head_layout(classes, width):
    shapes = {
        "weight": (classes, width),
        "bias": (classes,),
        "centre": (width,),
        "spread": (width,),
    }
    tensors = [TensorSpec(name=f"head.{n}", shape=s, role=Role.TRAINED) for n, s in shapes.items()]
    return Layout(tensors=tensors, embedding_width=width)


def counted(patients, layout=None):
    weights = np.zeros(layout.size() if layout else 1, np.float32)
    counts = dict.fromkeys(Split, Count(3, patients, patients))
    return StudyState(GlobalWeights.of(weights), counts, scaling=Scaling(mean=(0,), variance=(1,)))


@dataclass
class Scored:
    """A site whose model is given as its logits for calibration and test patients."""

    calibration: tuple[np.ndarray, Labels]
    test: tuple[np.ndarray, Labels]

    def cases(self, split):
        return getattr(self, split)[1]

    def outputs(self, split, temperature=1.0):
        logits = getattr(self, split)[0]
        return Outputs(logits, np.ones((len(logits), 1), np.float32), np.full(len(logits), 0.01))

    def own_logits(self, split, temperature):
        return getattr(self, split)[0]


def _with_randomised_labels(site, task, noise):
    """They are drawn from the model's own probabilities, however wrong those are."""

    def drawn(split):
        if not getattr(site, split):
            return None
        logits, labels = getattr(site, split)
        return logits, randomised(labels, logits + task.log_priors(labels), task, noise, split)

    return Scored(drawn("calibration"), drawn("test"))


def calibrated(study, sites, seed=0, privacy=None, evaluates=True, patients=None):
    """`patients` is what the count gave, if not the true number."""
    privacy = privacy or Privacy.of(study, len(sites), len(sites))
    stages = [CalibrateStage(study, privacy), EvaluateStage(study, privacy, (0.8, 0.9, 0.95))]
    state = counted(patients or sum(site.calibration[1].patient_count for site in sites))
    if privacy.randomises_labels:
        noises = (Noise(f"{seed} {n}".encode()) for n in range(len(sites)))
        sites = [_with_randomised_labels(site, task_of(study), next(noises)) for site in sites]
    return summed(
        stages[: 1 + evaluates],
        state,
        lambda stage, state: [stage.contribution(site, state) for site in sites],
        seed,
    )
