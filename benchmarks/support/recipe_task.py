"""A recipe's studies on a task's real images, in one process.

The data, networks, stages and trainers are the product's. The sums are plain, and have no noise.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import yaml
from scipy import stats

from fedward_client.data.load import load_site
from fedward_client.data.study_data import StudyData
from fedward_client.training.centralised import fit
from fedward_client.training.device import to_best_device
from fedward_client.training.learner import Learner
from fedward_core.arrays import Flags, Floats
from fedward_core.progress import silent
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import SplitData
from fedward_strategies.driver import GlobalWeights
from fedward_strategies.recipes import network_of
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.statistics.metrics import class_aucs
from tests.support.tasks import task_for


def study_in(task: Path, **settings: object) -> Study:
    return new_study(**yaml.safe_load((task / "study.yaml").read_text()) | settings)


def sites_in(task: Path, study: Study, cache: Path) -> dict[str, StudyData]:
    """`task` has a subfolder for each site."""
    return {
        site.name: StudyData(load_site(site, study, cache / task.name / site.name), study)
        for site in sorted(task.iterdir())
        if site.is_dir()
    }


@contextmanager
def learners_of(study: Study, sites: Mapping[str, SplitData]) -> Iterator[dict[str, Learner]]:
    """Each on the study's initial model."""
    torch.manual_seed(study.seed)
    networks = [network_of(study, fetch_pretrained=study.pretrained is not False)]
    initial = GlobalWeights.of(networks[0].read_weights())
    networks += [network_of(study) for _ in range(len(sites) - 1)]
    with tempfile.TemporaryDirectory() as folder:
        learners = {}
        for (name, split_data), network in zip(sites.items(), networks, strict=True):
            to_best_device(network)
            learners[name] = Learner(study, network, split_data, Path(folder) / name, silent)
            learners[name].use(initial)
        yield learners


@contextmanager
def trained(study: Study, sites: Mapping[str, SplitData]) -> Iterator[dict[str, Learner]]:
    with learners_of(study, sites) as learners:
        every = list(learners.values())
        fit(every, study, every[0].model)
        yield learners


def disease_auc(learner: Learner, logits: Floats | None = None) -> float:
    """On the test examples."""
    logits = learner.outputs(Split.TEST).logits if logits is None else logits
    return headline_auc(logits, learner.true_cases(Split.TEST).truth, learner.study.multi_label)


def headline_auc(logits: Floats, truth: Flags, multi_label: bool) -> float:
    """For the last class, or the mean over a multi-label study's findings. NaN if too few."""
    aucs = class_aucs(logits, truth, task_for(multi_label))
    known = [auc for auc in (aucs if multi_label else aucs[-1:]) if auc is not None]
    return float(np.mean(known)) if known else np.nan


def difference(ours: Sequence[float], other: Sequence[float]) -> str:
    """Paired by seed, with a 95% t interval."""
    gains = np.subtract(ours, other)
    if len(gains) < 2:
        return f"{gains.mean():+.3f}"
    reach = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
    return f"{gains.mean():+.3f} ({gains.mean() - reach:+.3f} to {gains.mean() + reach:+.3f})"
