"""What a member works out from a release: its thresholds, results and drift reference."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fedward_client.calibration.site import SiteCalibration
from fedward_client.data.study_data import StudyData, cases_of
from fedward_client.data.withdrawn import read_withdrawn
from fedward_client.drift.reference import SEEN_BY_THE_MODEL, save_reference
from fedward_client.evaluation.report import write_pictures_only_report, write_site_report
from fedward_client.evaluation.results import SiteResults, Tested, Unlabelled, site_results
from fedward_client.evaluation.sections import FinishedStudy, save_sections
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.training.features.batches import features_of
from fedward_client.training.learner import Learner
from fedward_core.arrays import Flags, Floats, Integers, Pixels
from fedward_core.study.release import Estimate, Manifest
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Outputs
from fedward_strategies.recipes import options_of
from fedward_strategies.statistics.conformal import prediction_sets
from fedward_strategies.statistics.decision import ScoredUnits, decided
from fedward_strategies.statistics.fitness import failures_at_a_site
from fedward_strategies.statistics.metrics import patient_auc
from fedward_strategies.statistics.task import adjustment, task_of

MAX_FOR_MEMBERSHIP = 200
"""Training images, where each takes a further pass through the network."""
MIN_FOR_WHITENING = 120
"""A cross-fitted site with this many patients spares half of them from its drift reference."""


def finish_study(
    home: SiteHome,
    folder: StudyFolder,
    manifest: Manifest,
    data: StudyData,
    learner: Learner,
    in_use: SiteCalibration | None = None,
) -> None:
    """`learner` holds the release's model. A test of a release keeps the thresholds `in_use`."""
    if not manifest.charter.only_tests:
        save_member_reference(home, folder, manifest, data, learner)
    calibration, results = calibrated_and_tested(manifest, data, learner, in_use)
    calibration.save(folder.calibration, private=True)
    results.save(folder.results, private=True)
    if data.is_pictures_only:
        write_pictures_only_report(home, folder, manifest, results.unlabelled)
    else:
        save_sections(folder, FinishedStudy(manifest, data, learner, calibration))
        write_site_report(home, folder, manifest, results)


def calibrated_and_tested(
    manifest: Manifest, data: StudyData, learner: Learner, in_use: SiteCalibration | None = None
) -> tuple[SiteCalibration, SiteResults]:
    study, temperature = manifest.charter.study, manifest.calibration.temperature
    is_member = not (data.is_pictures_only or manifest.charter.only_tests)
    calibration = SiteCalibration.fit(
        manifest,
        learner.personalisation() if is_member else None,
        learner.own_logits(Split.CALIBRATION, temperature),
        data.cases[Split.CALIBRATION],
    )
    if in_use:
        calibration = in_use.model_copy(update={"release": manifest.digest()})
    # The shared model is judged, so that a personal head cannot hide a bad one.
    unseen = [learner.local_outputs(s, temperature) for s in (Split.CALIBRATION, Split.TEST)]
    labels = cases_of(data.at(data.serving[Split.CALIBRATION] + data.serving[Split.TEST]), study)
    failures = failures_at_a_site(np.concatenate([each.logits for each in unseen]), labels, study)
    calibration = calibration.model_copy(update={"unfit_reasons": tuple(failures)})
    logits = learner.own_logits(Split.TEST, temperature)

    def own_sets(confidence: float, strict: bool) -> Flags:
        thresholds = calibration.thresholds(manifest, confidence, strict)
        return prediction_sets(logits, thresholds, task_of(study))

    def own_calls(units: ScoredUnits, doubtful: Flags) -> Integers:
        return decided(units.log_odds, calibration.decision_thresholds(manifest), doubtful)

    splits = {split: data.examples(split) for split in Split}
    tested = Tested(splits[Split.TEST], unseen[1], logits, own_sets, own_calls)
    unlabelled = Unlabelled(
        patients=data.patients_at(data.unlabelled),
        examples=len(data.unlabelled),
        labels_set_aside=data.labels_set_aside,
    )
    further = {"unlabelled": unlabelled, "membership": _membership(learner)}
    results = site_results(manifest, calibration, splits, tested).model_copy(update=further)
    return calibration.model_copy(update={"unfit_reasons": results.unfit_reasons}), results


def _membership(learner: Learner) -> Estimate | None:
    """A model fits those who trained it better, which is what a holder of the release can see."""
    training, test = learner.true_cases(Split.TRAIN), learner.true_cases(Split.TEST)
    if not (training and test):
        return None
    priors, task = adjustment(training, learner.study), task_of(learner.study)
    logits, labels = _under_the_release(learner)
    trained = task.patient_losses(logits + priors, labels)
    tested = task.patient_losses(learner.outputs(Split.TEST).logits + priors, test)
    patients = np.arange(len(trained) + len(tested))
    return patient_auc(-np.append(trained, tested), patients < len(trained), patients)


def _under_the_release(learner: Learner) -> tuple[Floats, Labels]:
    """The training examples' logits. Under attention their stored features are cross-fitted."""
    labels = learner.true_cases(Split.TRAIN)
    if not options_of(learner.study).attends(learner.study):
        return learner.outputs(Split.TRAIN).logits, labels
    rows = np.flatnonzero(labels.patients % (len(labels) // MAX_FOR_MEMBERSHIP + 1) == 0)
    features = learner.features_for([learner.samples(Split.TRAIN)[row] for row in rows.tolist()])
    return learner.network.outputs(features, 1.0).logits, labels.among(rows)


def save_member_reference(
    home: SiteHome, folder: StudyFolder, manifest: Manifest, data: StudyData, learner: Learner
) -> None:
    temperature, network = manifest.calibration.temperature, learner.loaded_network()
    splits = [Split.CALIBRATION] if learner.study.is_cross_fitted else SEEN_BY_THE_MODEL
    indices = {split: list(data.serving[split]) for split in splits}
    seen = {split: learner.local_outputs(split, temperature) for split in splits}
    if learner.study.is_cross_fitted:
        patients, trained = data.cases[Split.CALIBRATION].patients, len(data.indices[Split.TRAIN])
        is_large = data.cases[Split.TRAIN].patient_count >= MIN_FOR_WHITENING
        spared = (patients % 2 == 1) & (np.arange(len(patients)) < trained) & is_large
        places, outputs = np.array(indices[Split.CALIBRATION], int), seen[Split.CALIBRATION]
        for split, rows in ((Split.TRAIN, spared), (Split.CALIBRATION, ~spared)):
            indices[split], seen[split] = places[rows].tolist(), outputs.among(rows)
        indices[Split.VALIDATION], seen[Split.VALIDATION] = (
            data.indices[Split.VALIDATION],
            _only_declared(learner, data, temperature),
        )
    # Withdrawing one of these stops no study, so it may have happened since the data was read.
    gone = read_withdrawn(home.withdrawn).files
    spare = [n for n in data.drift_only if data.dataset.examples[n].picture.source not in gone]
    of_spare = features_of(network, partial(_pixels, data, spare), len(spare), learner.progress)
    for split, more, features in (
        (Split.TRAIN, data.unlabelled, learner.features_for(learner.unlabelled())),
        (Split.CALIBRATION, spare, of_spare),
    ):
        indices[split] += more
        seen[split] = seen[split].followed_by(network.outputs(features, temperature))
    save_reference(folder.drift, manifest, data.dataset, indices, seen)


def _only_declared(learner: Learner, data: StudyData, temperature: float) -> Outputs:
    outputs = learner.local_outputs(Split.VALIDATION, temperature)
    return outputs.among(np.arange(len(data.indices[Split.TRAIN]), len(outputs.logits)))


def _pixels(data: StudyData, indices: Sequence[int], row: int) -> Pixels:
    return data.dataset.pixels(indices[row])
