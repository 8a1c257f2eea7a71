"""A site's work on its own patients, for one approved study."""

import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from fedward_client.calibration.recalibration import (
    keep_earlier_patients,
    keep_personalisation,
    read_data_for,
)
from fedward_client.consent.approval import (
    require_approved_data,
    still_consenting,
)
from fedward_client.consent.share import check_share
from fedward_client.consent.starting_weights import require_approved_start
from fedward_client.consortium.census import census_contribution
from fedward_client.consortium.starting import calibration_in_use
from fedward_client.consortium.sweep import SweepingRecipe
from fedward_client.evaluation.finishing import finish_study
from fedward_client.evaluation.gain import GAIN_FILE, gain_of
from fedward_client.home import Approval, SiteHome
from fedward_client.inference.releases import keep_monitoring
from fedward_client.tasks import task_part
from fedward_client.training import strategy_state
from fedward_client.training.centralised import alone_logits
from fedward_client.training.device import require_device, to_best_device
from fedward_client.training.features.store import FeatureStore
from fedward_client.training.learner import Learner
from fedward_client.training.personalisation import Personalisation
from fedward_client.training.randomised_labels import RandomisedLabels
from fedward_core.errors import FedwardError
from fedward_core.files import write_atomic
from fedward_core.progress import Progress
from fedward_core.protocol.messages import Code, Refusal, Request
from fedward_core.study.release import Release
from fedward_core.study.splits import Split
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.recipes import plan_in, stages_of
from fedward_strategies.secure_sum.fixed_point import Vector, as_bytes
from fedward_strategies.starting_weights import seeded_network
from fedward_strategies.statistics.noise import KEY_BYTES, Contribution, Noise

T = TypeVar("T")


class StudyWork:
    """Holds one study's data and network, and gives the site's noisy vector for each request."""

    def __init__(self, home: SiteHome, approval: Approval, progress: Progress) -> None:
        require_device(home)
        self._home = home
        self._charter = approval.charter
        self._study = study = approval.charter.study
        self._folder = home.study(approval.charter.digest())
        self._initial = self._folder.path / "initial-weights.f32"
        self._progress = progress
        self._data = data = read_data_for(home, approval.data, self._charter, progress)
        require_approved_data(home, approval, data)
        data.record_in(self._folder)
        if study.census:
            return
        if self._charter.base:
            keep_personalisation(home, self._charter)
        self._in_use = calibration_in_use(home, self._charter) if self._charter.only_tests else None
        self._network = network = seeded_network(study)
        if network.layout != self._charter.layout:
            raise FedwardError(
                f"This site builds '{study.model}' differently from the coordinator.",
                "Install the same versions of fedward and timm as the coordinator.",
            )
        to_best_device(network)
        store, plan, randomised = FeatureStore(home.cache), plan_in(self._charter), None
        if plan.privacy.randomises_labels:
            randomised = RandomisedLabels(self._noise, self._folder.randomised_labels)
        self._learner = Learner(
            study, network, data.split_data(), self._folder.path, progress, store, randomised
        )
        self._recipe = SweepingRecipe(self._learner, plan, stages_of(self._charter))

    def vector(self, request: Request, state: StudyState) -> Vector | None:
        if self._study.census:
            counts = census_contribution(self._charter, self._folder, self._data, state)
            vector = self._noised(counts, request)
            if state.census:
                self._folder.erase_noise()
            return vector
        model = state.model
        require_device(self._home)
        is_initial = model.digest == self._charter.initial_weights and not self._charter.base
        is_wanted = self._study.compare_alone and not self._study.folds
        if is_initial and is_wanted and not self._initial.exists():
            write_atomic(self._initial, as_bytes(model.weights))
        if state.counts:
            split = Split.CALIBRATION if self._charter.base else Split.TRAIN
            split = Split.TEST if self._charter.only_tests else split
            own = self._learner.patient_count(split)
            check_share(self._home, self._folder, own, state.counts[split].patients)
        else:
            require_approved_start(self._home, self._charter, self._network, model.weights)
        if (exact := self._recipe.contribution(request, state)) is None:
            return None
        return self._noised(exact, request)

    def _noised(self, exact: Contribution, request: Request) -> Vector:
        # A request's hash covers the weights, whose last bits differ between processors.
        drawn_for = str(request.step) if self._study.repeatable else request.digest()
        return self._noise().added(exact, drawn_for)

    def _noise(self) -> Noise:
        if self._study.repeatable:
            return Noise(f"{self._study.seed} {self._home.member().name}".encode())
        if not self._folder.noise_key.exists():
            write_atomic(self._folder.noise_key, secrets.token_bytes(KEY_BYTES), private=True)
        return Noise(self._folder.noise_key.read_bytes())

    def finish(self, release: Release, state: StudyState) -> None:
        require_device(self._home)
        learner = self._learner
        self._recipe.follow(state)
        if self._data.is_pictures_only:
            # The shared thresholds are all that it has, and they fit only the shared model.
            Personalisation().save(self._folder.path, release.manifest.weights)
        kind = task_part(self._study, "member")
        member = kind and kind(self._data, learner)
        lacks_gain = not (self._charter.base or (self._folder.path / GAIN_FILE).exists())
        if lacks_gain and member:
            member.gain(partial(self._alone, state)).save(self._folder.path / GAIN_FILE)
        elif lacks_gain:
            personalisation = learner.personalisation()
            # Among three classes or more, the temperature changes how one ranks against the rest.
            temperature = release.manifest.calibration.temperature
            shared = learner.outputs(Split.TEST, temperature).logits
            own = learner.own_logits(Split.TEST, temperature)
            cases = learner.true_cases(Split.TEST)
            alone = self._alone(state, alone_logits)
            gain = gain_of(self._study, cases, personalisation, alone, shared, own)
            gain.save(self._folder.path / GAIN_FILE)
        with suppress(FedwardError):  # An older release's damage must not hold this one up.
            keep_monitoring(self._home)
        with still_consenting(self._home, self._folder):
            if member:
                member.finish(self._home, self._folder, release.manifest)
            else:
                finish_study(
                    self._home, self._folder, release.manifest, self._data, learner, self._in_use
                )
            if self._charter.base:
                keep_earlier_patients(self._home, self._charter)
        self._initial.unlink(missing_ok=True)
        self._folder.erase_noise()
        shutil.rmtree(self._folder.path / strategy_state.FOLDER, ignore_errors=True)

    def _alone(self, state: StudyState, tested: Callable[[Learner, GlobalWeights], T]) -> T | None:
        """None if the study does not compare, or if there is nothing to compare with."""
        data, learner = self._data, self._learner
        if not (self._study.compare_alone and data.cases[Split.TRAIN] and data.cases[Split.TEST]):
            return None
        # A head is fitted afresh on the same features, so the federation's lesion finder stays.
        initial = state.model
        if self._study.folds:
            # Under attention, the features are cross-fitted by the federation's own descents.
            learner.features(Split.TRAIN)
        elif self._initial.exists():
            initial = GlobalWeights.of(np.fromfile(self._initial, "<f4"))
        else:
            return None
        learner.progress = lambda activity, done, total: self._progress(
            f"{activity} alone, for comparison", done, total
        )
        try:
            return tested(learner, initial)
        except Refusal as refusal:
            if refusal.code != Code.OUT_OF_RANGE:
                raise
            return None  # It diverged, which says nothing against the release.
        finally:
            learner.progress = self._progress
            learner.follow(state)
