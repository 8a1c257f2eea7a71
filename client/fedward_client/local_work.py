"""A site's work on its own patients, for one approved study."""

import shutil

import numpy as np

from fedward_client.consent import require_unchanged, still_consenting
from fedward_client.finishing import finish_study
from fedward_client.gain import GAIN_FILE, gain_of
from fedward_client.home import Approval, SiteHome
from fedward_client.personalisation import Personalisation
from fedward_client.recalibration import keep_earlier_patients, keep_personalisation, read_data_for
from fedward_client.training import memory
from fedward_client.training.device import require_device, to_best_device
from fedward_client.training.in_one_place import alone_logits
from fedward_client.training.learner import Learner
from fedward_core.errors import FedwardError
from fedward_core.files import write_atomic
from fedward_core.local import Floats
from fedward_core.messages import Code, Refusal, Request
from fedward_core.progress import Progress
from fedward_core.release import Release
from fedward_core.splits import Split
from fedward_strategies.driver import Model
from fedward_strategies.recipes import network_of, vectors_of
from fedward_strategies.secure_sum.fixed_point import Vector, as_bytes


class LocalWork:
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
        self._learner = Learner(study, network, data.material(), self._folder.path, progress)
        self._vectors = vectors_of(self._learner, study, network.layout)

    def vector(self, request: Request, model: Model) -> Vector | None:
        require_device(self._home)
        is_initial = model.digest == self._charter.initial_weights and not self._charter.base
        if is_initial and self._study.compare_alone and not self._initial.exists():
            write_atomic(self._initial, as_bytes(model.weights))
        self._learner.use(model)
        return self._vectors.vector(request)

    def finish(self, release: Release) -> None:
        require_device(self._home)
        learner = self._learner
        learner.use(Model(release.weights, release.manifest.weights))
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
        shutil.rmtree(self._folder.path / memory.FOLDER, ignore_errors=True)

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
            return alone_logits(learner, Model.of(np.fromfile(self._initial, "<f4")))
        except Refusal as refusal:
            if refusal.code != Code.OUT_OF_RANGE:
                raise
            return None  # It diverged, which says nothing against the release.
        finally:
            learner.progress = self._progress
            learner.use(shared)
