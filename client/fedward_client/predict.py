"""Predictions for a user's files, one row a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedward_client.data import Skipped, listed, load_inputs
from fedward_client.decisions import decide
from fedward_client.home import SiteHome
from fedward_client.personalisation import Personalisation
from fedward_client.predictor import Predictor
from fedward_client.site_calibration import SiteCalibration
from fedward_core.errors import InputError
from fedward_core.files import write_csv
from fedward_core.local import Flags
from fedward_core.progress import Progress, silent
from fedward_core.release import Manifest, Thresholds, read_release
from fedward_core.study import Study
from fedward_strategies import conformal


@dataclass(frozen=True)
class Prediction:
    file: str
    prediction: tuple[str, ...]
    """The most probable class; in a multi-label study, every class more likely than not."""
    set: tuple[str, ...]
    """The classes that cannot be ruled out."""
    refer: bool
    probabilities: dict[str, float]
    uncertainty: float
    unfamiliar: bool
    undecided: tuple[str, ...]
    """In a multi-label study, the classes that are referred."""


@dataclass(frozen=True)
class Predictions:
    study: Study
    rows: Sequence[Prediction]
    skipped: Sequence[Skipped]
    notes: Sequence[str]
    """Where the promised coverage is less than the confidence asked for."""

    def write_csv(self, path: Path) -> None:
        per_class = ["undecided"] if self.study.multi_label else []
        header = ["file", "prediction", "set", "refer", *(f"p_{c}" for c in self.study.classes)]
        rows = (
            [
                row.file,
                "|".join(row.prediction) or "No Finding",
                "|".join(row.set),
                str(row.refer).lower(),
                *row.probabilities.values(),
                row.uncertainty,
                str(row.unfamiliar).lower(),
                *("|".join(row.undecided) for _ in per_class),
            ]
            for row in self.rows
        )
        write_csv(path, [*header, "uncertainty", "unfamiliar", *per_class], rows)


def predict(
    release_folder: Path,
    inputs: Sequence[Path],
    home: Path | None = None,
    confidence: float | None = None,
    progress: Progress = silent,
) -> Predictions:
    """With a site's `home`, that site's own thresholds apply."""
    release = read_release(release_folder)
    manifest, study = release.manifest, release.study
    thresholds, own, notes = _rule(manifest, home, confidence or study.confidence)
    with TemporaryDirectory(prefix="fedward-") as cache:
        dataset = load_inputs(inputs, manifest.preprocessing, Path(cache), progress)
        if not dataset.examples:
            raise InputError(
                f"There is no usable image among the inputs.\n{listed(dataset.skipped)}",
                "Give image files, or folders that hold some.",
            )
        every = range(len(dataset.examples))
        _, outputs = Predictor(release, own).shared_and_own(dataset, every, progress)
    decisions = decide(outputs, manifest, thresholds)

    def named(chosen: Flags) -> tuple[str, ...]:
        return tuple(study.classes[index] for index in np.flatnonzero(chosen))

    multi_label = study.multi_label
    rows = [
        Prediction(
            file=example.file,
            prediction=named(chances > 0.5) if multi_label else (study.classes[chances.argmax()],),
            set=named(in_set[1::2] if multi_label else in_set),
            refer=bool(referred.any()),
            probabilities=dict(zip(study.classes, chances.tolist(), strict=True)),
            uncertainty=float(uncertainty),
            unfamiliar=bool(unfamiliar),
            undecided=named(referred) if multi_label else (),
        )
        for example, chances, in_set, referred, uncertainty, unfamiliar in zip(
            dataset.examples,
            decisions.probabilities,
            decisions.sets,
            decisions.referred,
            outputs.uncertainty,
            decisions.unfamiliar,
            strict=True,
        )
    ]
    return Predictions(study, rows, dataset.skipped, notes)


def _rule(
    manifest: Manifest, home: Path | None, confidence: float
) -> tuple[Thresholds, Personalisation, list[str]]:
    if home is None:
        note = "The shared thresholds cover the federation as a whole, not any one hospital."
        return manifest.calibration.thresholds(confidence), Personalisation(), [note]
    folder = SiteHome(home).finished_study(manifest.charter.digest())
    calibration = SiteCalibration.load(folder.calibration)
    thresholds = calibration.thresholds(manifest, confidence)
    needed = conformal.patients_needed(confidence)
    names = conformal.outcome_names(manifest.charter.study)
    return (
        thresholds,
        calibration.own_model(folder.path, manifest),
        [
            f"{name}: too few calibration patients here (have {patients}, need {needed}), so the "
            f"coverage promised is {conformal.site_guarantee(patients, confidence):.0%}."
            for name, patients, limit in zip(
                names, calibration.patients(manifest), thresholds, strict=True
            )
            if patients < needed and limit is not None
        ],
    )
