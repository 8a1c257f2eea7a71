"""A site's work on its own patients, for one approved study."""

import shutil
from collections.abc import Sequence

import numpy as np

from fedward_client.calibration.recalibration import (
    keep_earlier_patients,
    keep_personalisation,
    read_data_for,
)
from fedward_client.calibration.site import SiteCalibration
from fedward_client.consent.approval import require_unchanged, still_consenting
from fedward_client.data.study_data import StudyData
from fedward_client.data.withdrawn import read_withdrawn
from fedward_client.drift.reference import SEEN_BY_THE_MODEL, save_reference
from fedward_client.evaluation.gain import GAIN_FILE, gain_of
from fedward_client.evaluation.report import write_pictures_only_report, write_site_report
from fedward_client.evaluation.results import Tested, Unlabelled, site_results
from fedward_client.evaluation.sections import FinishedStudy, save_sections
from fedward_client.home import Approval, SiteHome, StudyFolder
from fedward_client.training import strategy_state
from fedward_client.training.centralised import alone_logits
from fedward_client.training.device import require_device, to_best_device
from fedward_client.training.features import features_of
from fedward_client.training.learner import Learner
from fedward_client.training.personalisation import Personalisation
from fedward_core.arrays import Flags, Floats
from fedward_core.errors import FedwardError
from fedward_core.files import write_atomic
from fedward_core.progress import Progress
from fedward_core.protocol.messages import Code, Refusal, Request
from fedward_core.study.release import Manifest, Release
from fedward_core.study.splits import Split
from fedward_core.training.data import Outputs
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.recipes import network_of, site_recipe_of
from fedward_strategies.secure_sum.fixed_point import Vector, as_bytes
from fedward_strategies.statistics.conformal import prediction_sets
from fedward_strategies.statistics.task import task_of


class StudyWork:
    def __init__(self, home: SiteHome, approval: Approval, progress: Progress) -> None:
        require_device(home)
        self._home = home
        self._charter = approval.charter
        self._study = study = approval.charter.study
        self._folder = home.study(approval.charter.digest())
        self._initial = self._folder.path / "initial-weights.f32"
        self._progress = progress
        self._data = data = read_data_for(home, approval.data, self._charter, progress)
        require_unchanged(approval, data.digest())
        data.record_in(home, self._folder)
        if self._charter.base:
            keep_personalisation(home, self._charter)
        network = network_of(study)
        if network.layout != self._charter.layout:
            raise FedwardError(
                f"This site builds '{study.model}' differently from the coordinator.",
                "Install the same versions of fedward and timm as the coordinator.",
            )
        to_best_device(network)
        self._learner = Learner(study, network, data.split_data(), self._folder.path, progress)
        self._vectors = site_recipe_of(self._learner, study, network.layout)

    def vector(self, request: Request, state: StudyState) -> Vector | None:
        model = state.model
        require_device(self._home)
        is_initial = model.digest == self._charter.initial_weights and not self._charter.base
        if is_initial and self._study.compare_alone and not self._initial.exists():
            write_atomic(self._initial, as_bytes(model.weights))
        self._learner.use(model)
        return self._vectors.vector(request)

    def finish(self, release: Release) -> None:
        require_device(self._home)
        learner = self._learner
        learner.use(GlobalWeights(release.weights, release.manifest.weights))
        if self._data.is_pictures_only:
            # The shared thresholds are all that it has, and they fit only the shared model.
            Personalisation().save(self._folder.path, release.manifest.weights)
        if not (self._charter.base or (self._folder.path / GAIN_FILE).exists()):
            personalisation = learner.personalisation()
            # Among three classes or more, the temperature changes how one ranks against the rest.
            temperature = release.manifest.calibration.temperature
            shared = learner.outputs(Split.TEST, temperature).logits
            own = learner.own_logits(Split.TEST, temperature)
            cases = learner.cases(Split.TEST)
            gain = gain_of(self._study, cases, personalisation, self._alone(), shared, own)
            gain.save(self._folder.path / GAIN_FILE)
        with still_consenting(self._home, self._folder):
            finish_study(self._home, self._folder, release.manifest, self._data, learner)
            if self._charter.base:
                keep_earlier_patients(self._home, self._charter)
        self._initial.unlink(missing_ok=True)
        shutil.rmtree(self._folder.path / strategy_state.FOLDER, ignore_errors=True)

    def _alone(self) -> Floats | None:
        """None if the study does not compare, or if there is nothing to compare with."""
        data = self._data
        if not (self._initial.exists() and data.cases[Split.TRAIN] and data.cases[Split.TEST]):
            return None
        learner, shared = self._learner, self._learner.model
        learner.progress = lambda activity, done, total: self._progress(
            f"{activity} alone, for comparison", done, total
        )
        try:
            return alone_logits(learner, GlobalWeights.of(np.fromfile(self._initial, "<f4")))
        except Refusal as refusal:
            if refusal.code != Code.OUT_OF_RANGE:
                raise
            return None  # It diverged, which says nothing against the release.
        finally:
            learner.progress = self._progress
            learner.use(shared)


def finish_study(
    home: SiteHome, folder: StudyFolder, manifest: Manifest, data: StudyData, learner: Learner
) -> None:
    """`learner` holds the release's model."""
    temperature = manifest.calibration.temperature
    # Withdrawing one of these stops no study, so it may have happened since the data was read.
    gone = read_withdrawn(home.withdrawn).files
    spare = [n for n in data.drift_only if data.dataset.examples[n].picture.source not in gone]
    further = {Split.TRAIN: data.unlabelled, Split.CALIBRATION: spare}
    indices, seen = {}, {}
    for split in SEEN_BY_THE_MODEL:
        more = further.get(split, [])
        indices[split] = data.indices[split] + more
        seen[split] = _outputs(learner, data, split, more, temperature)
    shared = learner.outputs(Split.TEST, temperature)
    calibration = SiteCalibration.fit(
        manifest,
        None if data.is_pictures_only else learner.personalisation(),
        learner.own_logits(Split.CALIBRATION, temperature),
        data.cases[Split.CALIBRATION],
    )
    calibration.save(folder.calibration, private=True)
    save_reference(folder.drift, manifest, data.dataset, indices, seen)

    logits = learner.own_logits(Split.TEST, temperature)

    def own_sets(confidence: float, strict: bool) -> Flags:
        thresholds = calibration.thresholds(manifest, confidence, strict)
        return prediction_sets(logits, thresholds, task_of(manifest.charter.study))

    splits = {split: data.examples(split) for split in Split}
    tested = Tested(splits[Split.TEST], shared, logits, own_sets)
    unlabelled = Unlabelled(
        patients=data.patients_at(data.unlabelled),
        examples=len(data.unlabelled),
        labels_set_aside=data.labels_set_aside,
    )
    results = site_results(manifest, calibration, splits, tested)
    results = results.model_copy(update={"unlabelled": unlabelled})
    results.save(folder.results, private=True)
    if data.is_pictures_only:
        write_pictures_only_report(home, folder, manifest, unlabelled)
    else:
        save_sections(folder, FinishedStudy(manifest, data, learner, calibration))
        write_site_report(home, folder, manifest, results)


def _outputs(
    learner: Learner, data: StudyData, split: Split, more: Sequence[int], temperature: float
) -> Outputs:
    """For the split's labelled examples, and then for `more` of the dataset's."""
    labelled, network = learner.features(split), learner.loaded_network()
    others = features_of(
        network, lambda n: data.dataset.pixels(more[n]), len(more), learner.progress
    )
    return network.outputs(np.concatenate([labelled, others]), temperature)
