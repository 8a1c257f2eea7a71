"""A release: weights, thresholds, baselines and a model card, bound by one signed manifest."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from fedward_core.errors import InputError
from fedward_core.files import Bytes, sha256, write_atomic
from fedward_core.protocol.identity import is_signed_by
from fedward_core.records import Hex32, Record, Signature, SignedRecord
from fedward_core.study.charter import Charter
from fedward_core.study.config import Preprocessing, Study
from fedward_core.training.weights import Layout, Weights, weights_digest
from fedward_core.transport.packet import MAX_HEADER_BYTES, MAX_PAYLOAD_BYTES

MANIFEST_FILE = "release.json"
WEIGHTS_FILE = "weights.safetensors"
MODEL_CARD_FILE = "model-card.md"
RELEASE_FILES = {
    MANIFEST_FILE: 4 * MAX_HEADER_BYTES,
    WEIGHTS_FILE: MAX_PAYLOAD_BYTES,
    MODEL_CARD_FILE: MAX_HEADER_BYTES,
}
"""Each file and its largest size. A release reaches the sites as one packet; indenting adds."""

Thresholds = tuple[float | None, ...]
"""The largest score that puts each outcome in a set. None means too few patients: always in."""


class Level(Record):
    """The shared conformal thresholds at one confidence."""

    confidence: float
    thresholds: Thresholds
    """For the shared model."""
    members: Thresholds
    """From each member's scores under its own personalisation: what a member falls back on."""


class DecisionLevel(Record):
    """The shared thresholds of the clinical question, whose outcomes are negative and positive."""

    thresholds: Thresholds
    members: Thresholds


class Scaling(Record):
    """Each embedding feature's mean and variance over the federation's training patients."""

    mean: tuple[float, ...]
    variance: tuple[float, ...]


class Baseline(Record):
    """How one measure is distributed over the federation's calibration patients."""

    edges: tuple[float, ...]
    """Bin i is (edges[i - 1], edges[i]]; the first and last bins are open-ended."""
    shares: tuple[float, ...]
    """One more than there are edges. Each bin holds at least ten patients."""
    p95: float
    p99: float


class Baselines(Record):
    """How the federation's calibration patients are spread on each measure that drift uses."""

    patients: int
    uncertainty: Baseline
    entropy: Baseline
    distance: Baseline
    credibility: Baseline | None = None
    set_size: Baseline | None = None
    """These two need the shared thresholds, so they come from the calibration's second sum."""


class Calibration(Record):
    """What the calibration round gives: scales, thresholds and baselines."""

    temperature: float
    scaling: Scaling
    levels: tuple[Level, ...]
    baselines: Baselines
    score_quantiles: tuple[tuple[float, ...], ...] = ()
    """For each outcome, the scores that cut its patients into equal parts of ten or more."""
    decision: DecisionLevel | None = None

    def thresholds(self, confidence: float) -> Thresholds:
        return self.level(confidence).thresholds

    def level(self, confidence: float) -> Level:
        for level in self.levels:
            if level.confidence == confidence:
                return level
        offered = ", ".join(f"{level.confidence:g}" for level in self.levels)
        raise InputError(
            f"The release has no thresholds for a confidence of {confidence:g}.",
            f"Choose one of {offered}.",
        )


class Estimate(Record):
    """A figure, with its 95% interval and the patients behind it."""

    value: float
    low: float
    high: float
    patients: int


class ClassFigures(Record):
    """One class against the rest, by the most probable answer. None: no patients, or withheld."""

    name: str
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    precision: Estimate | None
    f1: Estimate | None


class Confusion(Record):
    """Patients by their true and their most probable answer to one question."""

    answers: tuple[str, ...]
    patients: tuple[tuple[float | None, ...], ...]
    """A row for each true answer and a column for each predicted one. None is withheld."""
    kappa: Estimate | None


class ReliabilityBin(Record):
    """How often answers of about one stated probability were right."""

    stated: float
    """The mean probability that the model gave to its answer."""
    right: Estimate


class Performance(Record):
    """Of the most probable answer, which no threshold affects."""

    classes: tuple[ClassFigures, ...]
    confusions: tuple[Confusion, ...]
    """One, or one a class in a multi-label study."""
    reliability: tuple[ReliabilityBin, ...]


class SetResult(Record):
    """Of the prediction sets at one confidence. In a multi-label study, means over classes."""

    confidence: float
    coverage: Estimate
    referral: Estimate
    set_size: Estimate
    empty: float
    ambiguous: float
    unfamiliar: float
    """The three reasons for a referral. The last can come with either of the others."""
    outcomes: tuple[Estimate | None, ...]
    """Coverage among the patients of each true outcome."""


class DecisionFigures(Record):
    """How the clinical question was answered. Each patient weighs one, on each side that they have.

    A figure is None where it has no patients, or is withheld.
    """

    positives: int | None
    negatives: int | None
    auc: Estimate | None
    sensitivity: Estimate | None
    """Of positives, those not ruled out. The rest is missed disease."""
    cleared: Estimate | None
    """Of negatives, those ruled out."""
    specificity: Estimate | None
    """Of negatives, those not called positive."""
    undecided: Estimate | None
    """Of everyone, those called neither negative nor positive."""
    errors: Estimate | None
    """Of those called negative or positive, the wrongly called."""
    positive_predictive_value: Estimate | None
    negative_predictive_value: Estimate | None
    """These two are at the prevalence among the patients tested."""
    shares: tuple[tuple[float, float, float], tuple[float, float, float]] | None
    """Of everyone. A row for negatives and one for positives; a column for those called negative,
    those left undecided or not assessed, and those called positive."""


class Figure(Record):
    """One estimate, under a key of `shared_results.MEASURES`."""

    measure: str
    of: str = ""
    """The class that it is about. Empty for the clinical question, or for all classes together."""
    estimate: Estimate | None
    """None where the patients are too few to be shown."""


class Evaluation(Record):
    """On the whole federation's test patients, under the shared model and thresholds.

    Figures are rounded, and those of fewer than ten patients are withheld as None.
    """

    patients: int
    auc: tuple[float | None, ...] = ()
    coverage: Estimate
    referral: Estimate
    set_size: float | None = None
    """The headline figures, at the study's confidence."""
    performance: Performance | None = None
    levels: tuple[SetResult, ...] = ()
    decision: DecisionFigures | None = None
    figures: tuple[Figure, ...] = ()
    """Of segmentation and regression, which have no AUCs, performance or sets."""


class SweepRow(Record):
    """One setting of a sweep, and how it did on the federation's validation patients."""

    setting: dict[str, JsonValue]
    auc: float
    """Of the clinical question, or else over the classes."""
    noise: float
    """The standard deviation that the sum's noise gives the AUC."""
    loss: float | None
    chosen: bool = False


class Comparison(Record):
    """A model's AUC less its starting release's, paired on the federation's test patients."""

    of: str
    """A class. Empty for the clinical question."""
    gain: Estimate | None
    """None where the patients are too few."""


class Manifest(SignedRecord):
    """What a release consists of: its charter, calibration, test figures and file hashes."""

    TAG = "Manifest"

    format: Literal[1] = 1
    charter: Charter
    preprocessing: Preprocessing
    calibration: Calibration
    evaluation: Evaluation | None
    weights: Hex32
    """The hash of the flat weights, as the requests that calibrated them gave it."""
    files: dict[str, Hex32]
    version: str = Field("0.1.0", max_length=40)
    """Of the fedward that wrote it. Releases of 0.1.0 do not say."""
    unfit_reasons: tuple[str, ...] = ()
    """Why the model must give no confident answer, a sentence each. Empty if it is fit."""
    sweep: tuple[SweepRow, ...] = ()
    comparison: tuple[Comparison, ...] = ()


class SignedManifest(Record):
    """A manifest with its coordinator's signature, as `release.json` holds it."""

    manifest: Manifest
    signature: Signature


@dataclass(frozen=True)
class Release:
    """A release that has been read and verified."""

    manifest: Manifest
    weights: Weights

    @property
    def study(self) -> Study:
        return self.manifest.charter.study


def write_release(folder: Path, signed: SignedManifest, files: Mapping[str, Bytes]) -> None:
    for name, content in files.items():
        write_atomic(folder / name, content)
    # Last, so that a folder with a manifest is a whole release.
    signed.save(folder / MANIFEST_FILE)


def manifest_in(folder: Path) -> Manifest:
    """Of a release, without the checks of `read_release`."""
    return SignedManifest.load(folder / MANIFEST_FILE).manifest


def read_release(folder: Path) -> Release:
    return verified_release(*_read_parts(folder))


def _read_parts(folder: Path) -> tuple[SignedManifest, dict[str, bytes]]:
    if not (folder / MANIFEST_FILE).is_file():
        raise InputError(
            f"{folder} is not a release: it has no {MANIFEST_FILE}.",
            "Give the 'release' folder that a study wrote.",
        )
    for name, limit in RELEASE_FILES.items():
        if not (folder / name).is_file() or (folder / name).stat().st_size > limit:
            raise _altered(name)
    files = {name: (folder / name).read_bytes() for name in (WEIGHTS_FILE, MODEL_CARD_FILE)}
    return SignedManifest.load(folder / MANIFEST_FILE), files


def copy_release(source: Path, target: Path) -> None:
    signed, files = _read_parts(source)
    verified_release(signed, files)
    write_release(target, signed, files)


def verified_release(signed: SignedManifest, files: Mapping[str, Bytes]) -> Release:
    """Refuse the release unless every part is the one that its coordinator signed."""
    manifest = signed.manifest
    if not is_signed_by(manifest.charter.coordinator, manifest, signed.signature):
        raise _altered(MANIFEST_FILE)
    for name in (WEIGHTS_FILE, MODEL_CARD_FILE):
        if name not in files or sha256(files[name]) != manifest.files.get(name):
            raise _altered(name)
    weights = _weights(files[WEIGHTS_FILE], manifest.charter.layout)
    if weights_digest(weights) != manifest.weights:
        raise _altered(WEIGHTS_FILE)
    return Release(manifest, weights)


def _weights(file: Bytes, layout: Layout) -> Weights:
    """A signature says who made a file, and not that it is well formed."""
    import numpy as np  # Here, since `site status` reads manifests and never weights.
    import safetensors.numpy

    try:
        tensors = safetensors.numpy.load(bytes(file))
        found = {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}
        if found == {t.name: (np.dtype(np.float32), t.shape) for t in layout.tensors}:
            return layout.join(tensors)
    except (safetensors.SafetensorError, KeyError, ValueError):
        pass  # KeyError: a number type that NumPy lacks.
    raise _altered(WEIGHTS_FILE)


def _altered(name: str) -> InputError:
    return InputError(
        f"The release's {name} is missing, damaged, or not the one that the coordinator signed.",
        "Copy the whole release folder again from the coordinator.",
    )
