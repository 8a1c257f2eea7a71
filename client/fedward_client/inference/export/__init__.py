"""A release as an ONNX model, for programs that do not run fedward."""

from pathlib import Path
from typing import Literal

from scipy.special import expit

from fedward_client.inference.decision_rule import DecisionRule
from fedward_client.inference.export.check import largest_difference
from fedward_client.inference.export.graph import UNITS, onnx_model, pools
from fedward_client.tasks import task_part
from fedward_core.errors import InputError
from fedward_core.files import require_empty, sha256, write_atomic
from fedward_core.protocol.identity import fingerprint
from fedward_core.records import Hex32, Record
from fedward_core.study.config import Preprocessing, Study
from fedward_core.study.release import MODEL_CARD_FILE, Release, Thresholds
from fedward_strategies.recipes import options_of
from fedward_strategies.statistics.conformal import outcome_names
from fedward_strategies.statistics.decision import Decision

MODEL_FILE = "model.onnx"
DESCRIPTION_FILE = "model.json"


class Description(Record):
    """What a consumer needs beside the model."""

    format: Literal[1] = 1
    study: str
    release: Hex32
    coordinator: str
    model: Hex32
    """The SHA-256 of the ONNX file."""
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    multi_label: bool
    outcomes: tuple[str, ...]
    """The columns of `scores` and `in_set`."""
    confidence: float
    thresholds: Thresholds
    unfamiliar_beyond: float
    positive: tuple[str, ...] = ()
    unit: str = "image"
    task: str = "classification"
    target: str | None = None
    decisions: tuple[str, ...] = tuple(Decision)
    """What the numbers in the output `decision` mean."""
    negative_below: float | None = None
    positive_above: float | None = None
    """The thresholds on `p_positive`. None: that answer is never given."""
    fit: bool = True
    notes: tuple[str, ...]
    largest_difference: float
    """Between ONNX Runtime's outputs and fedward's, when it was exported."""


def export(release: Release, model_card: bytes, rule: DecisionRule, out: Path) -> Description:
    """Nothing is written unless ONNX Runtime gives the answers that fedward does."""
    require_empty(out)
    manifest, study = release.manifest, release.study
    if reason := options_of(study).why_no_export:
        raise InputError(
            f"A {study.recipe} model cannot be exported, since {reason}.",
            "Use `fedward predict` or the Python API.",
        )
    if of_task := task_part(study, "export"):
        content, difference, notes, factor = of_task(release, rule)
    else:
        content, notes = onnx_model(release, rule), rule.notes
        difference, factor = largest_difference(content, release, rule), 1.0
    of_negative, of_positive = rule.decision or (None, None)
    description = Description(
        study=study.name,
        release=manifest.digest(),
        coordinator=fingerprint(manifest.charter.coordinator),
        model=sha256(content),
        preprocessing=manifest.preprocessing,
        classes=study.classes,
        multi_label=study.multi_label,
        outcomes=outcome_names(study),
        confidence=rule.confidence,
        thresholds=rule.thresholds,
        unfamiliar_beyond=manifest.calibration.baselines.distance.p99,
        positive=study.positive,
        unit=study.unit,
        negative_below=None if of_positive is None else float(expit(-factor * of_positive)),
        positive_above=None if of_negative is None else float(expit(factor * of_negative)),
        fit=not rule.unfit_reasons,
        task=study.task,
        target=study.target,
        notes=(*_about_units(study), *notes),
        largest_difference=difference,
    )
    write_atomic(out / MODEL_FILE, content)
    write_atomic(out / MODEL_CARD_FILE, model_card)
    description.save(out / DESCRIPTION_FILE)
    return description


def _about_units(study: Study) -> list[str]:
    unit = study.unit_in_words
    return [
        f"The input `{UNITS}` numbers each example's {unit}. Examples of one number get one "
        f"answer, so all the files of one {unit} belong in one batch."
    ] * pools(study)
