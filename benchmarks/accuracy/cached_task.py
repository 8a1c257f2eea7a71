"""Whole studies on a real task in one process, with the frozen backbone's work kept on disk.

The stages, the noise and the sites' code are the product's. Only the masks, which cancel, and the
ledgers are left out.
"""

import argparse
import gc
import os
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import yaml

from fedward_client.data.load import load_site
from fedward_client.data.study_data import StudyData
from fedward_client.evaluation.finishing import calibrated_and_tested
from fedward_client.training.centralised import run_stages
from fedward_client.training.device import to_best_device
from fedward_client.training.features.store import FeatureStore
from fedward_client.training.learner import Learner
from fedward_client.training.randomised_labels import RandomisedLabels
from fedward_core.files import sha256
from fedward_core.progress import silent
from fedward_core.study.config import Study
from fedward_core.study.release import Manifest
from fedward_core.study.splits import Split
from fedward_strategies.charter import draw_up_charter
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.evidence import manifest_of
from fedward_strategies.recipes import network_of, plan_in
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.statistics.noise import NO_NOISE, Noise


def task_arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("study", type=Path, help="a study file, beside a folder for each site")
    parser.add_argument("--cache", type=Path, required=True, help="kept between runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--set", type=yaml.safe_load, default={}, help="study keys, as YAML")
    return parser


@dataclass
class Run:
    """A study that has run to its end."""

    manifest: Manifest
    state: StudyState
    data: dict[str, StudyData]
    learners: dict[str, Learner]
    sums: list
    """Each sum, after its stage and the state that it was asked for in."""

    def results(self):
        return {
            name: calibrated_and_tested(self.manifest, self.data[name], learner)[1]
            for name, learner in self.learners.items()
        }


class CachedTask:
    def __init__(self, study_file: Path, cache: Path, changes: dict):
        self._keys = yaml.safe_load(study_file.read_text()) | changes
        self._cache, study = cache, self.study(0)
        self._folders = sorted(each for each in study_file.parent.iterdir() if each.is_dir())
        self.datasets = self.read(study)
        torch.manual_seed(0)
        self.network = network_of(study, fetch_pretrained=study.pretrained is not False)
        self._initial = GlobalWeights.of(self.network.read_weights())
        self._scratch = TemporaryDirectory()
        to_best_device(self.network)

    def study(self, seed: int) -> Study:
        return new_study(**self._keys | {"seed": seed})

    def read(self, study: Study) -> dict:
        """The cache is laid out as that of `fedward simulate`, so the two can share one."""
        return {f.name: load_site(f, study, self._cache / f"{f.name}.cache") for f in self._folders}

    def run(self, seed, *, noisy=True, datasets=None, until=None) -> Run:
        """`until` names the last stage to run, and the run then has no manifest."""
        # Earlier runs hold gigabytes of features in reference cycles.
        gc.collect()
        study, datasets = self.study(seed), datasets or self.datasets
        keys = {name: sha256(name.encode()) for name in datasets}
        layout, cohort = self.network.layout, min(len(keys), 3)
        charter = draw_up_charter(study, "0" * 64, keys, layout, self._initial.digest, cohort)
        plan = plan_in(charter)
        plan.privacy = plan.privacy if noisy else NO_NOISE
        stages = plan.stages(cohort)
        stages = stages[: [each.name for each in stages].index(until) + 1] if until else stages
        data = {name: StudyData(each, study) for name, each in datasets.items()}
        learners = {name: self._learner(each, study) for name, each in data.items()}
        sums = []
        for stage in stages:
            stage.fold = _recording(stage, sums)
        noises = [Noise(f"{seed} {name}".encode()) for name in data]
        for learner, noise in zip(learners.values(), noises, strict=True):
            if plan.privacy.randomises_labels:
                learner.randomised = _RandomisedLabels(
                    lambda noise=noise: noise, self._new_folder()
                )
        state = run_stages(list(learners.values()), plan, stages, StudyState(self._initial), noises)
        return Run(None if until else manifest_of(charter, state, {}), state, data, learners, sums)

    def learner(self, seed: int, dataset) -> Learner:
        """For a site that is in no run."""
        study = self.study(seed)
        return self._learner(StudyData(dataset, study), study)

    def _learner(self, data: StudyData, study: Study) -> Learner:
        store = FeatureStore(data.dataset.cache)
        return _Learner(study, self.network, data.split_data(), self._new_folder(), silent, store)

    def _new_folder(self) -> Path:
        return Path(self._scratch.name) / os.urandom(8).hex()


class _Learner(Learner):
    """The sites share one network here, so each must notice what another has loaded."""

    def _load(self, model):
        if getattr(self.network, "holds", None) != model.digest or not self.study.is_frozen:
            self.network.write_weights(model.weights)
            self.network.holds = model.digest


class _RandomisedLabels(RandomisedLabels):
    """Keeps the logits from which the training labels were drawn, for a reader who knows them."""

    def suggestions(self, learner, split):
        logits = super().suggestions(learner, split)
        if split is Split.TRAIN:
            self.suggested = logits
        return logits


def _recording(stage, sums):
    fold = stage.fold

    def recorded(state, total):
        sums.append((stage, state, total))
        return fold(state, total)

    return recorded
