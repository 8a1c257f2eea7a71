"""A release: weights, thresholds, baselines and a model card, bound by one signed manifest."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import safetensors.numpy

from fedward_core.charter import Charter
from fedward_core.errors import InputError
from fedward_core.files import Bytes, sha256, write_atomic
from fedward_core.identity import is_signed_by
from fedward_core.records import Hex32, Record, Signature
from fedward_core.study import Preprocessing, Study
from fedward_core.weights import Weights, weights_digest

MANIFEST_FILE = "release.json"
WEIGHTS_FILE = "weights.safetensors"
MODEL_CARD_FILE = "model-card.md"

Thresholds = tuple[float | None, ...]
"""The largest score that puts each outcome in a set. None means too few patients: always in."""


class Level(Record):
    confidence: float
    thresholds: Thresholds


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
    patients: int
    uncertainty: Baseline
    entropy: Baseline
    distance: Baseline


class Calibration(Record):
    temperature: float
    scaling: Scaling
    levels: tuple[Level, ...]
    baselines: Baselines

    def thresholds(self, confidence: float) -> Thresholds:
        for level in self.levels:
            if level.confidence == confidence:
                return level.thresholds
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


class Evaluation(Record):
    """On the whole federation's test patients, under the shared thresholds."""

    patients: int
    auc: tuple[float | None, ...]
    coverage: Estimate
    referral: Estimate
    set_size: float


class Manifest(Record):
    format: Literal[1] = 1
    charter: Charter
    preprocessing: Preprocessing
    calibration: Calibration
    evaluation: Evaluation | None
    weights: Hex32
    """The hash of the flat weights, as the requests that calibrated them gave it."""
    files: dict[str, Hex32]


class SignedManifest(Record):
    manifest: Manifest
    signature: Signature


@dataclass(frozen=True)
class Release:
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


def read_release(folder: Path) -> Release:
    if not (folder / MANIFEST_FILE).is_file():
        raise InputError(
            f"{folder} is not a release: it has no {MANIFEST_FILE}.",
            "Give the 'release' folder that a study wrote.",
        )
    paths = (folder / WEIGHTS_FILE, folder / MODEL_CARD_FILE)
    files = {path.name: path.read_bytes() for path in paths if path.is_file()}
    return verified_release(SignedManifest.load(folder / MANIFEST_FILE), files)


def verified_release(signed: SignedManifest, files: Mapping[str, Bytes]) -> Release:
    """Refuse the release unless every part is the one that its coordinator signed."""
    manifest = signed.manifest
    if not is_signed_by(manifest.charter.coordinator, manifest, signed.signature):
        raise _altered(MANIFEST_FILE)
    for name in (WEIGHTS_FILE, MODEL_CARD_FILE):
        if name not in files or sha256(files[name]) != manifest.files.get(name):
            raise _altered(name)
    weights = manifest.charter.layout.join(safetensors.numpy.load(bytes(files[WEIGHTS_FILE])))
    if weights_digest(weights) != manifest.weights:
        raise _altered(WEIGHTS_FILE)
    return Release(manifest, weights)


def _altered(name: str) -> InputError:
    return InputError(
        f"The release's {name} is missing, damaged, or not the one that the coordinator signed.",
        "Copy the whole release folder again from the coordinator.",
    )
