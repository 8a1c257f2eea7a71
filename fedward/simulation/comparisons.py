"""Two comparisons that only a simulation can make, because it holds every site's data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydantic import Field

from fedward.simulation.output import Output
from fedward.simulation.summary import Aucs, LeftOut
from fedward_client.data.study_data import StudyData
from fedward_client.inference.predictor import Predictor
from fedward_client.tasks import task_part
from fedward_client.training.centralised import alone_logits
from fedward_client.training.device import to_best_device
from fedward_client.training.learner import Learner
from fedward_core.arrays import Floats
from fedward_core.progress import Progress
from fedward_core.records import Record
from fedward_core.study.charter import Charter
from fedward_core.study.config import Study
from fedward_core.study.release import Figure, read_release
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Sample, SplitData
from fedward_strategies.driver import GlobalWeights
from fedward_strategies.evidence import initial_state
from fedward_strategies.recipes import network_of
from fedward_strategies.statistics import conformal, metrics
from fedward_strategies.statistics.metrics import class_aucs
from fedward_strategies.statistics.task import task_of
from fedward_strategies.tasks.scored import estimate_in


class Pooled(Record):
    """Each site's test AUCs under a model trained on all the patients in one place."""

    sites: dict[str, Aucs]
    figures: dict[str, tuple[Figure, ...]] = Field(default_factory=dict)
    """Under segmentation and regression, in place of AUCs."""


def pooled(
    charter: Charter, data: Mapping[str, StudyData], output: Output, progress: Progress
) -> Pooled:
    """The same recipe on all the sites' patients in one place."""
    if output.pooled.exists():
        return Pooled.load(output.pooled)
    study = charter.study
    split_data = joined({name: each.split_data() for name, each in data.items()})
    network = network_of(study)
    to_best_device(network)
    initial = initial_state(charter, output.coordinator.study(charter.digest())).model
    if study.folds:
        # A head is fitted afresh on the release's features, so its lesion finder stays.
        initial = GlobalWeights.of(read_release(output.release).weights)
    with TemporaryDirectory(prefix="fedward-") as folder:
        learner = Learner(study, network, split_data, Path(folder), progress)
        if of_task := task_part(study, "comparisons"):
            result = Pooled(sites={}, figures=of_task.pooled(learner, initial, data))
            result.save(output.pooled)
            return result
        logits = alone_logits(learner, initial)
    tests = {name: each.cases[Split.TEST] for name, each in data.items()}
    by_site = np.split(logits, np.cumsum([len(each) for each in tests.values()])[:-1])
    result = Pooled(
        sites={
            name: _aucs(own, tests[name], study) for name, own in zip(tests, by_site, strict=True)
        }
    )
    result.save(output.pooled)
    return result


def left_out(data: StudyData, others: Output, progress: Progress) -> LeftOut:
    """`others` is the finished simulation without the site that holds `data`."""
    release = read_release(others.release)
    study, cases = release.study, data.cases[Split.TEST]
    if of_task := task_part(study, "comparisons"):
        figures = of_task.left_out(release, data, progress)
        return LeftOut(auc={}, coverage=estimate_in(figures, "coverage"), figures=figures)
    logits = Predictor(release).outputs(data.dataset, data.indices[Split.TEST], progress).logits
    thresholds = release.manifest.calibration.thresholds(study.confidence)
    sets = conformal.prediction_sets(logits, thresholds, task_of(study))
    covered = metrics.covered(sets, cases.truth, task_of(study))
    coverage = metrics.patient_rate(covered, cases.patients)
    return LeftOut(auc=_aucs(logits, cases, study), coverage=coverage)


def _aucs(logits: Floats, cases: Labels, study: Study) -> Aucs:
    return dict(zip(study.classes, class_aucs(logits, cases.truth, task_of(study)), strict=True))


def joined(sites: Mapping[str, SplitData]) -> SplitData:
    def named(by_site: Iterable[Sequence[Sample]]) -> list[Sample]:
        """Two sites may use one id for different patients."""
        pairs = zip(sites, by_site, strict=True)
        return [replace(s, patient=f"{site}/{s.patient}") for site, own in pairs for s in own]

    return SplitData(
        {split: _joined_cases([each.cases[split] for each in sites.values()]) for split in Split},
        {split: named(each.samples[split] for each in sites.values()) for split in Split},
        named(each.unlabelled for each in sites.values()),
    )


def _joined_cases(parts: list[Labels]) -> Labels:
    """Each site numbers its patients from zero."""
    firsts = np.cumsum([0, *(part.patient_count for part in parts[:-1])])
    patients = [part.patients + first for part, first in zip(parts, firsts, strict=True)]
    return Labels(np.concatenate(patients), np.concatenate([part.truth for part in parts]))
