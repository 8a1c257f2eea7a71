"""A whole federation in one process, for quick protocol tests.

Everything is the product's own code on real files, except that packets are passed by a function
call, and that the sites hold Gaussian points and a linear model in place of images and a network.
"""

import numpy as np

from fedward.simulation.output import Output
from fedward_client.consent.approval import approve
from fedward_client.consent.enrolment import join
from fedward_client.home import DataSource, Policy
from fedward_client.runtime.router import MessageRouter
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Outputs
from fedward_core.training.site import Update
from fedward_core.training.weights import Layout, Role, TensorSpec
from fedward_server.studies.charter import launch
from fedward_strategies.recipes import plan_in, site_recipe_of, stages_of
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.statistics.noise import Noise
from fedward_strategies.statistics.task import SINGLE_LABEL
from tests.support.run_study import run_study

FEATURES = 6
STUDY = new_study(
    name="points", modality="echo", classes=("a", "b", "c"), pretrained=False, rounds=3
)
LAYOUT = Layout(
    tensors=(TensorSpec(name="weight", shape=(FEATURES, 3), role=Role.TRAINED),),
    embedding_width=FEATURES,
)
HEAD_LAYOUT = Layout(
    tensors=(
        TensorSpec(name="head.weight", shape=(3, FEATURES), role=Role.TRAINED),
        TensorSpec(name="head.centre", shape=(FEATURES,), role=Role.RUNNING_MEAN),
    ),
    embedding_width=FEATURES,
)
"""Enough to draw up the charter of a frozen backbone's head."""


class PointsWork:
    """`patients` says how many each split has. Each patient has one point."""

    def __init__(self, charter, seed, patients):
        self.charter = charter
        self.stages = stages_of(charter)
        self.requests, self.sent = [], {}
        self.noise = Noise(repr(seed).encode())
        random = np.random.default_rng(seed)
        self.labels = {split: np.arange(patients[split]) % 3 for split in Split}
        self.points = {
            split: (2 * np.eye(3, FEATURES)[labels] + random.normal(size=(len(labels), FEATURES)))
            for split, labels in self.labels.items()
        }

    def vector(self, request, state):
        self.requests.append(request)
        self.weights = state.model.weights
        recipe = site_recipe_of(self, plan_in(self.charter), self.stages)
        exact = recipe.contribution(request, state)
        vector = None if exact is None else self.noise.added(exact, request.digest())
        self.sent[str(request.step)] = vector
        return vector

    def finish(self, release, state):
        self.release = release

    def cases(self, split):
        labels = self.labels[split]
        return Labels(np.arange(len(labels)), np.eye(3, dtype=bool)[labels])

    def patient_count(self, split):
        return len(self.labels[split])

    def outputs(self, split, temperature=1.0):
        points = self.points[split]
        logits = points @ self.matrix(self.weights) / temperature
        return Outputs(
            logits, points.astype(np.float32), SINGLE_LABEL.probabilities(logits).var(axis=1)
        )

    def features(self, split):
        return self.points[split].astype(np.float32)

    def validation_logits(self):
        return self.outputs(Split.VALIDATION).logits

    def own_logits(self, split, temperature):
        return self.outputs(split, temperature).logits

    def matrix(self, weights):
        return weights[: 3 * FEATURES].reshape(FEATURES, 3)

    def train(self, loss, round_number):
        points, truth = self.points[Split.TRAIN], self.cases(Split.TRAIN).truth
        predicted = SINGLE_LABEL.probabilities(points @ self.matrix(self.weights))
        step = points.T @ (truth - predicted) / len(points)
        change = np.pad(step.astype(np.float32).ravel(), (0, len(self.weights) - step.size))
        return Update(change, -np.log(predicted[truth]).mean())


def patients(train=60, validation=12, calibration=45, test=30):
    return dict(zip(Split, (train, validation, calibration, test), strict=True))


class Federation:
    """Set `intercept(site, packet, answer) -> packet` to stand between the parties.

    If it returns None, the site is away.
    """

    def __init__(self, folder, sites=None, study=STUDY, policy=None, quorum=None):
        self.output = Output(folder)
        sites = sites or {name: patients(train=30 * n) for n, name in enumerate("abc", 1)}
        policy = policy or Policy(allow_absent_sites=quorum is not None)
        coordinator = self.output.coordinator.identity().public_key
        keys = {name: join(self.output.site(name), name, coordinator, policy) for name in sites}
        weights = np.zeros(LAYOUT.size(), np.float32)
        self.charter = launch(self.output.coordinator, study, keys, LAYOUT, weights, quorum)
        self.work = {
            name: PointsWork(self.charter, seed, counts)
            for seed, (name, counts) in enumerate(sites.items())
        }
        self.sites = {}
        for name in sites:
            approve(self.output.site(name), self.charter, DataSource(folder=folder), "0" * 64)
            self.restart(name)
        self.intercept = lambda site, packet, answer: answer(packet)

    def restart(self, name):
        """The site forgets all that it did not write to disk."""
        if name in self.sites:
            self.sites[name].close()
        self.sites[name] = MessageRouter(self.output.site(name), lambda *_: self.work[name])

    def answer(self, name, packet):
        return self.sites[name].gate.answer(packet)

    def exchange(self, packets, needed):
        for name, packet in packets.items():
            if reply := self.intercept(name, packet, lambda p, name=name: self.answer(name, p)):
                yield name, reply

    def run(self):
        home, release = self.output.coordinator, self.output.release
        return run_study(home, self.charter, self.exchange, release, lambda *_: None)

    def close(self):
        for site in self.sites.values():
            site.close()
