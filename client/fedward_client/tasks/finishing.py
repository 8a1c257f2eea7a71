"""What a member or a newcomer works out from a release of outlines or a number."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from fedward_client.calibration.site import SiteCalibration
from fedward_client.check.meanings import identity_lines
from fedward_client.data.dataset import Dataset, Example
from fedward_client.data.study_data import StudyData
from fedward_client.evaluation.finishing import MAX_FOR_MEMBERSHIP, save_member_reference
from fedward_client.evaluation.gain import Gain
from fedward_client.evaluation.results import OutcomeResult, SiteResults
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.tasks.report import write_report
from fedward_client.tasks.results import (
    Tested,
    accuracy,
    as_figures,
    losses,
    patient_mean,
    site_calibration,
)
from fedward_client.tasks.samples import sample_of
from fedward_client.training.centralised import train_alone
from fedward_client.training.learner import Learner
from fedward_core.errors import InputError
from fedward_core.progress import Progress
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import Estimate, Figure, Manifest
from fedward_core.study.splits import Split
from fedward_core.training.data import Outputs
from fedward_strategies.drift.federation import FederationDistance
from fedward_strategies.driver import GlobalWeights
from fedward_strategies.nn.network import Network
from fedward_strategies.recipes import plan_of, site_recipe_of
from fedward_strategies.statistics.baselines import unfamiliar_among
from fedward_strategies.statistics.fitness import broken_promises, failures_at_a_site
from fedward_strategies.statistics.metrics import patient_auc
from fedward_strategies.statistics.noise import NO_NOISE
from fedward_strategies.tasks import task_part
from fedward_strategies.tasks.ejection import VENTRICLE
from fedward_strategies.tasks.numbers import ScoredNumbers
from fedward_strategies.tasks.outlines import MIN_DICE, ScoredOutlines
from fedward_strategies.tasks.scored import Key, Scored, short_coverage
from fedward_strategies.tasks.scoring import scored_outlines
from fedward_strategies.tasks.site import TaskSite

Alone = Callable[[Callable[[Learner, GlobalWeights], Scored | None]], Scored | None]


def score(
    network: Network, dataset: Dataset, indices: Sequence[int], outputs: Outputs, progress: Progress
) -> Scored:
    """Outside a running study. `outputs` go row for row with `indices`."""
    samples = [sample_of(dataset, index, network.study) for index in indices]
    site: type[TaskSite] = task_part(network.study.kind, "site")
    return site.score(network, samples, lambda: outputs.logits, progress)


class Member:
    """A member's closing work. `learner` holds the release's model."""

    def __init__(self, data: StudyData, learner: Learner) -> None:
        self._data, self._learner = data, learner
        recipe = site_recipe_of(
            learner, plan_of(learner.study, learner.network.layout, NO_NOISE), []
        )
        assert isinstance(recipe, TaskSite)
        self._recipe = recipe

    def gain(self, alone: Alone) -> Gain:
        """`alone` runs its argument on the initial weights, unless the study does not compare."""
        shared, own = self._scored(Split.TEST), alone(self._scored_alone)
        found = accuracy(own, self._data.examples(Split.TEST)) if own else {}
        return Gain(
            trained_alone=own is not None,
            blend=0,
            own_layers=False,
            classes=(),
            alone=as_figures(found),
            gains=as_figures(dict(_gains(shared, own))) if own else (),
        )

    def finish(self, home: SiteHome, folder: StudyFolder, manifest: Manifest) -> None:
        data, learner = self._data, self._learner
        save_member_reference(home, folder, manifest, data, learner)
        calibration = site_calibration(manifest, self._scored(Split.CALIBRATION), is_member=True)
        unfamiliar = unfamiliar_among(learner.outputs(Split.TEST), manifest.calibration)
        splits = {split: data.examples(split) for split in Split}
        scored, network = self._scored(Split.TEST), learner.loaded_network()
        tested = Tested.under(manifest, calibration, splits[Split.TEST], scored, unfamiliar)
        results = _results(manifest, calibration, splits, tested)
        outlines = scored
        if learner.study.measure:
            outlines = scored_outlines(network, learner.samples(Split.TEST), learner.progress)
            found = accuracy(outlines, [each for each in tested.examples if each.masks])
            named = {(m, VENTRICLE): each for (m, _), each in found.items() if m != "missed"}
            results = results.model_copy(update={"figures": (*results.figures, *as_figures(named))})
        results = results.model_copy(update={"membership": self._membership(outlines)})
        _with_reasons(calibration, results).save(folder.calibration, private=True)
        results.save(folder.results, private=True)
        shown = network, data.dataset, data.indices[Split.TEST], scored
        write_report(*shown, home, folder, manifest, results, None)

    def _scored(self, split: Split) -> Scored:
        return self._recipe.scored(split, self._learner.model.digest)

    def _scored_alone(self, learner: Learner, initial: GlobalWeights) -> Scored | None:
        try:
            train_alone(learner, initial)
        except InputError:
            return None  # The site has no outlines of its own to learn from.
        return self._scored(Split.TEST)

    def _membership(self, tested: Scored) -> Estimate | None:
        """By what the network was trained to fit, as for classes."""
        if isinstance(tested, ScoredOutlines):
            samples = self._recipe.learnt_from()
            few = samples[:: len(samples) // MAX_FOR_MEMBERSHIP + 1]
            trained: Scored = scored_outlines(self._recipe.network(), few, self._learner.progress)
        else:
            trained = self._scored(Split.TRAIN)
        values = np.append(losses(trained), losses(tested))
        patients = np.append(trained.patients, -1 - tested.patients)
        known = ~np.isnan(values)
        return patient_auc(-values[known], patients[known] >= 0, patients[known])


def calibrate_newcomer(
    network: Network,
    manifest: Manifest,
    dataset: Dataset,
    indices: Sequence[int],
    outputs: Outputs,
    progress: Progress,
) -> tuple[
    SiteCalibration,
    SiteResults,
    Callable[[SiteHome, StudyFolder, Manifest, SiteResults, FederationDistance], Path],
]:
    """From the labelled examples at `indices`. The last value writes the site's report."""
    examples = [dataset.examples[index] for index in indices]
    scored = score(network, dataset, indices, outputs, progress).labelled
    calibration = site_calibration(manifest, scored, is_member=False)
    unfamiliar = unfamiliar_among(outputs, manifest.calibration)
    tested = Tested.cross_validated(manifest, examples, scored, unfamiliar)
    results = _results(manifest, calibration, {Split.CALIBRATION: examples}, tested)
    write = partial(write_report, network, dataset, indices, scored)
    return _with_reasons(calibration, results), results, write


def _results(
    manifest: Manifest,
    calibration: SiteCalibration,
    splits: Mapping[Split, Sequence[Example]],
    tested: Tested,
) -> SiteResults:
    study, figures, decision = manifest.charter.study, tested.figures(), tested.decision()
    thresholds = calibration.thresholds(manifest, study.confidence)
    behind = zip(study.classes, calibration.patients(manifest), thresholds, strict=True)
    examples = [example for each in splits.values() for example in each]
    return SiteResults(
        patients={split: len({e.patient for e in splits.get(split, ())}) for split in Split},
        examples={split: len(splits.get(split, ())) for split in Split},
        has_patient_ids=all(each.has_patient_id for each in examples),
        identity=tuple(identity_lines(examples)),
        classes=(),
        outcomes=[
            OutcomeResult(name=name, calibration_patients=n, always_in=limit is None, coverage=None)
            for name, n, limit in behind
        ],
        performance=None,
        own_rule=(),
        strict_rule=None,
        shared_rule=None,
        subgroups=(),
        figures=figures,
        decision=decision,
        promise=calibration.promise(manifest) if study.positive else None,
        unfit_reasons=(
            *_failures(tested.scored, figures),
            *short_coverage(figures, study),
            *broken_promises(None, decision, study),
        ),
    )


def _failures(scored: Scored, figures: Sequence[Figure]) -> Iterator[str]:
    """One site has too few patients to prove skill, so it looks for evidence of none."""
    if isinstance(scored, ScoredNumbers) and len(scored.measured.patients) >= MIN_PATIENTS:
        yield from failures_at_a_site(*scored.as_classes(), scored.study)
    dice = [each.estimate for each in figures if each.measure == "dice" and each.estimate]
    if dice and (best := max(dice, key=lambda each: each.high)).high < MIN_DICE:
        yield f"At this site the outlines overlap the true ones too little: Dice {best.value:.2f}."


def _with_reasons(calibration: SiteCalibration, results: SiteResults) -> SiteCalibration:
    return calibration.model_copy(update={"unfit_reasons": results.unfit_reasons})


def _gains(shared: Scored, alone: Scored) -> Iterator[tuple[Key, Estimate | None]]:
    """Paired, on the rows that both models have a result for."""
    if isinstance(shared, ScoredOutlines) and isinstance(alone, ScoredOutlines):
        differences = np.where(shared.present, shared.dice - alone.dice, np.nan)
        for name, each in zip(shared.study.classes, differences.T, strict=True):
            yield ("dice_gain", name), patient_mean(each, shared.patients)
    else:
        yield ("mae_gain", ""), patient_mean(losses(alone) - losses(shared), shared.patients)
