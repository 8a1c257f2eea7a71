"""A site's own calibration scores, which give it its own coverage. They never leave it."""

from pathlib import Path
from typing import Literal, Self

import numpy as np

from fedward_client.calibration.promise import Promise, promise_of
from fedward_client.training.personalisation import Personalisation
from fedward_core.arrays import Floats
from fedward_core.errors import InputError
from fedward_core.records import Hex32, Record
from fedward_core.study.release import DecisionLevel, Level, Manifest, Thresholds
from fedward_core.training.data import Labels
from fedward_strategies.statistics import conformal
from fedward_strategies.statistics.decision import ScoredUnits, confidences
from fedward_strategies.statistics.histograms import histogram
from fedward_strategies.statistics.task import task_of


class SiteCalibration(Record):
    """Fine histograms of a site's calibration scores, from which its own thresholds follow."""

    format: Literal[1] = 1
    release: Hex32
    personalisation: Hex32
    is_member: bool
    """False at a newcomer, which took no part in the study and uses the shared model as it is."""
    histograms: tuple[tuple[int, ...], ...]
    decision: tuple[tuple[int, ...], ...] = ()
    """Of the clinical question's negatives and positives."""
    unfit_reasons: tuple[str, ...] = ()
    """Why the model failed its test at this site, and so gives no confident answer here."""

    @classmethod
    def fit(
        cls, manifest: Manifest, own: Personalisation | None, logits: Floats, cases: Labels
    ) -> Self:
        """`logits` are under `own`, which a newcomer does not have."""
        study = manifest.charter.study
        histograms = conformal.score_histograms(logits, cases, study)
        sides = ScoredUnits.of(logits, cases, study).true_scores() if study.positive else ()
        return cls(
            release=manifest.digest(),
            personalisation=(own or Personalisation()).digest(),
            is_member=own is not None,
            histograms=histograms.astype(int).tolist(),
            decision=[
                histogram(*side, conformal.SCORE_EDGES).astype(int).tolist() for side in sides
            ],
        )

    def own_model(self, folder: Path, manifest: Manifest) -> Personalisation:
        """The personalisation in `folder`, if it is the one that these scores came from."""
        own = Personalisation.load(folder, manifest.weights) or Personalisation()
        if own.digest() != self.personalisation:
            raise InputError(
                f"The personalisation in {folder} is not the one that the site calibrated.",
                "Restore the site's home from a backup, or leave --home out.",
            )
        return own

    def thresholds(self, manifest: Manifest, confidence: float, strict: bool = False) -> Thresholds:
        if manifest.digest() != self.release:
            raise InputError(
                "The site's thresholds were made for another release than this one.",
                "Use the release of the site's own study, or leave --home out.",
            )
        shared = self.shared_at(manifest.calibration.level(confidence))
        study = manifest.charter.study
        return conformal.site_thresholds(
            np.array(self.histograms), shared, study, confidence, strict
        )

    def decision_thresholds(self, manifest: Manifest, strict: bool = False) -> Thresholds:
        assert manifest.calibration.decision is not None, "only such a study asks"
        shared = self.shared_at(manifest.calibration.decision)
        sides = zip(self.decision, shared, confidences(manifest.charter.study), strict=True)
        return tuple(
            conformal.soft_threshold(np.array(row), fallback, confidence, strict)
            for row, fallback, confidence in sides
        )

    def promise(self, manifest: Manifest, strict: bool = False) -> Promise:
        rules_out = self.decision_thresholds(manifest, strict)[1] is not None
        return promise_of(manifest, self.decision[1][-1], rules_out, self.is_member)

    def shared_at(self, level: Level | DecisionLevel) -> Thresholds:
        """What the site falls back on. A threshold of the shared model fits no personal head."""
        is_plain = self.personalisation == Personalisation().digest()
        return tuple(
            own if self.is_member and (own is not None or not is_plain) else shared
            for own, shared in zip(level.members, level.thresholds, strict=True)
        )

    def patients(self, manifest: Manifest) -> list[int]:
        """The site's calibration patients behind each outcome's threshold."""
        groups = task_of(manifest.charter.study).outcome_groups(manifest.charter.study)
        return [self.histograms[group][-1] for group in groups]
