"""What a model says of one examination, reduced to what its results may show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset

from fedward_client.inference.results import Answer, Prediction, Predictions
from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_core.study.release import Manifest

RESEARCH_ONLY = "Research output. Not a diagnosis, and not for clinical use."
CANNOT_ASSESS = "cannot assess"
MOST_URGENT_FIRST = ("positive", "refer", "undecided", CANNOT_ASSESS, "decided", "negative")
"""Every decision. 'refer' and 'decided' are for a study that asks no clinical question."""

_UNFAMILIAR = "The image is unlike those that the model was made with."
_WHAT_TO_DO = {
    "negative": "Ruled out: {}.",
    "positive": "Work up for {}.",
    "undecided": "Not ruled out: {}. A clinician must decide.",
}


class Predicting(Protocol):
    """What the service needs of the model that `fedward.load` returns."""

    def predict(self, *inputs: Path) -> Predictions: ...


@dataclass(frozen=True, eq=False)
class ReceivedImage:
    """A file in the spool, with its DICOM header."""

    path: Path
    header: Dataset

    @property
    def title(self) -> str:
        """As a viewer numbers it."""
        series, number = self.header.get("SeriesNumber"), self.header.get("InstanceNumber")
        if number is None:
            return "An image"
        return f"Image {number}" + f" of series {series}" * (series is not None)


@dataclass(frozen=True)
class Finding:
    """One decision, about one image or about several together."""

    images: Sequence[ReceivedImage]
    decision: str
    text: str
    probabilities: Mapping[str, float] = field(default_factory=dict)
    """Empty for what cannot be assessed."""


@dataclass(frozen=True)
class Assessment:
    """An examination's findings, the most urgent first. Each image is in exactly one."""

    manifest: Manifest
    findings: Sequence[Finding]
    outlines: Mapping[ReceivedImage, NDArray[np.uint8]]
    """Label maps in the originals' pixels, of assessed images only."""
    notes: Sequence[str]

    @property
    def study(self) -> Study:
        return self.manifest.charter.study

    @property
    def images(self) -> list[ReceivedImage]:
        return [image for finding in self.findings for image in finding.images]

    @property
    def summary(self) -> str:
        """It counts the findings, since no promise covers a decision made from several."""
        if len(self.findings) == 1:
            return f"{self.findings[0].decision.capitalize()}. {self.findings[0].text}"
        counts = Counter(finding.decision for finding in self.findings for _ in finding.images)
        each = ", ".join(f"{count} {decision}" for decision, count in counts.items())
        return f"{len(self.images)} images: {each}."


def assess(
    model: Predicting, manifest: Manifest, files: Sequence[Path], missing: int
) -> Assessment:
    """`missing` counts the examination's images that are not among the files."""
    study = manifest.charter.study
    images = {
        path.as_posix(): ReceivedImage(path, pydicom.dcmread(path, stop_before_pixels=True))
        for path in files
    }
    reasons = {name: why for name, image in images.items() if (why := _unsuited(image, manifest))}
    suited = [image.path for name, image in images.items() if name not in reasons]
    try:
        predictions = model.predict(*suited) if suited else Predictions(study, (), (), ())
    except InputError:  # None of them is usable.
        predictions = Predictions(study, (), (), ())
    reasons |= {each.file: f"The file is left out: {each.reason}." for each in predictions.skipped}

    if predictions.answers:
        is_whole = not missing or study.unit == "image"
        findings = [_answer(each, images, study, is_whole) for each in predictions.answers]
    else:
        worded = _outlined if study.task == "segmentation" else _prediction_set
        findings = [
            Finding([images[row.file]], CANNOT_ASSESS, _UNFAMILIAR)
            if row.unfamiliar
            else worded(row, images[row.file])
            for row in predictions.rows
        ]
    covered = {image for finding in findings for image in finding.images}
    findings += [
        Finding([image], CANNOT_ASSESS, reasons.get(name, "It is not a usable examination image."))
        for name, image in images.items()
        if image not in covered
    ]
    findings.sort(key=lambda finding: MOST_URGENT_FIRST.index(finding.decision))

    assessed = {i for each in findings if each.decision != CANNOT_ASSESS for i in each.images}
    outlines = {
        images[row.file]: outline
        for row in predictions.rows
        if images[row.file] in assessed
        and not row.unfamiliar
        and (outline := row.outline) is not None
    }
    notes = [f"Further images that were refused or are no longer held: {missing}."] * bool(missing)
    if assessed:
        if study.unit == "patient":
            notes.append("The model is calibrated on whole patients, and saw one examination.")
        notes += predictions.notes
    return Assessment(manifest, findings, outlines, notes)


def _unsuited(image: ReceivedImage, manifest: Manifest) -> str | None:
    if manifest.unfit_reasons:
        return f"The model is not fit for use. {' '.join(manifest.unfit_reasons)}"
    modality, found = manifest.charter.study.modality, str(image.header.get("Modality") or "")
    if not modality.admits(found):
        return f"The image's modality is {found}, and the model is for {modality}."
    return None


def _answer(
    answer: Answer, images: Mapping[str, ReceivedImage], study: Study, is_whole: bool
) -> Finding:
    its_images, question = [images[file] for file in answer.files], " or ".join(study.positive)
    if answer.decision == CANNOT_ASSESS:
        reason = answer.reason or _UNFAMILIAR
        for file in answer.files:  # A path in the spool means nothing to a clinician.
            reason = reason.replace(file, images[file].title.lower())
        return Finding(its_images, CANNOT_ASSESS, f"{reason[0].upper()}{reason[1:].rstrip('.')}.")
    if answer.decision == "negative" and not is_whole:
        return Finding(its_images, CANNOT_ASSESS, "Images are missing. Send the whole study again.")
    number = "" if answer.value is None else f" Measured: {answer.in_figures(study)}."
    if answer.p_positive is None:
        if answer.low is not None and is_whole:
            return Finding(its_images, "decided", number.strip())
        return Finding(its_images, "refer", f"{number.strip()} A clinician must decide.")
    text = _WHAT_TO_DO[answer.decision].format(question) + number
    return Finding(its_images, answer.decision, text, {question: answer.p_positive})


def _outlined(row: Prediction, image: ReceivedImage) -> Finding:
    """Without probabilities, which are single pixels' and not calibrated."""

    def sized(name: str) -> str:
        across, area = (row.details[f"{name}_{size}"] for size in ("diameter_mm", "mm2"))
        return f"{name} ({across} mm at its longest, {area} square mm)" if area else name

    drawn = ", ".join(map(sized, row.prediction))
    text = f"Outlined: {drawn}." if drawn else "Nothing was outlined."
    if row.undecided:
        text += f" Not ruled out: {', '.join(row.undecided)}."
    if row.refer:
        return Finding([image], "refer", f"{text} A clinician must decide.")
    return Finding([image], "decided", text)


def _prediction_set(row: Prediction, image: ReceivedImage) -> Finding:
    lead = "Not ruled out" if row.refer else "Prediction"
    text = f"{lead}: {', '.join(row.set)}." if row.set else "Every class is ruled out."
    if row.refer:
        return Finding([image], "refer", f"{text} A clinician must decide.", row.probabilities)
    return Finding([image], "decided", text, row.probabilities)
