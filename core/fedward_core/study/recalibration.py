"""What binds a recalibration to its base: the release of the study that trained the model."""

from collections.abc import Iterator
from pathlib import Path

from fedward_core.errors import InputError
from fedward_core.protocol.identity import is_signed_by
from fedward_core.protocol.messages import Request
from fedward_core.study.charter import Charter
from fedward_core.study.lineage import lineage_faults
from fedward_core.study.release import Manifest, SignedManifest

BASE_FILE = "base.json"
_MAY_CHANGE = {"name", "confidence"}


def base_faults(charter: Charter, signed: SignedManifest | None) -> Iterator[str]:
    """The release that comes with an offer: a recalibration's base, or else a starting release."""
    if charter.starts_from:
        yield from lineage_faults(charter, signed)
        return
    if charter.base != (signed and signed.manifest.digest()):
        yield "The base release is not the one that the charter names."
    if signed is None:
        return
    base = signed.manifest
    if base.charter.coordinator != charter.coordinator or not is_signed_by(
        charter.coordinator, base, signed.signature
    ):
        yield "The base release is not signed by this coordinator."
    # One base for all of a model's recalibrations, so that a site can tell which belong together.
    if base.charter.keeps_model:
        yield f"The base release is itself a {'recalibration' if base.charter.base else 'test'}."
    if (charter.initial_weights, charter.layout) != (base.weights, base.charter.layout):
        yield "The charter has other weights than its base release."
    for key, setting in charter.study:
        if key not in _MAY_CHANGE and setting != getattr(base.charter.study, key):
            yield f"The charter has another '{key}' than its base release."


def read_base(charter: Charter, folder: Path) -> SignedManifest | None:
    """From the study's folder, at the coordinator or at a site."""
    if not (charter.base or charter.starts_from):
        return None
    path = folder / BASE_FILE
    signed = SignedManifest.load(path) if path.is_file() else None
    if faults := " ".join(base_faults(charter, signed)):
        raise InputError(faults, f"Restore {path} from a backup, or launch the study again.")
    return signed


def departures(base: Manifest, later: Request | Manifest) -> Iterator[str]:
    """Where a recalibration's request or release does not keep the base's model."""
    if isinstance(later, Request):
        what, scales = f"request for {later.step}", later.inputs
    else:
        what, scales = "release", later.calibration.model_dump(mode="json")
    if later.weights != base.weights:
        yield f"The {what} differs in its weights from the base release."
    kept = base.calibration.model_dump(mode="json", include={"temperature", "scaling"})
    for name, value in kept.items():
        if scales.get(name, value) != value:
            yield f"The {what} differs in its {name} from the base release."
