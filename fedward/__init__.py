"""Federated learning for hospitals. This is the Python API, for studies and for their releases.

    model = fedward.load("out/release", home="out/sites/north")
    for row in model.predict("scan.dcm", "more-scans/").rows:
        print(row.file, row.set, row.refer)

Importing it is quick, since the command line passes through here: PyTorch loads on first use.
"""

from contextlib import AbstractContextManager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedward.notebook import Launched, audit, check, launch, results, simulate, wait
    from fedward.study_results import Results
    from fedward_client.calibration.newcomer import Calibrated
    from fedward_client.check import Checked
    from fedward_client.drift.findings import Findings
    from fedward_client.inference.model import Model
    from fedward_client.inference.results import Answer, Prediction, Predictions
    from fedward_core.errors import FedwardError, InputError
    from fedward_strategies.audit.verify import Audit

__all__ = [
    "Answer",
    "Audit",
    "Calibrated",
    "Checked",
    "FedwardError",
    "Findings",
    "InputError",
    "Launched",
    "Model",
    "Prediction",
    "Predictions",
    "Results",
    "audit",
    "calibrate",
    "check",
    "drift",
    "launch",
    "load",
    "results",
    "simulate",
    "wait",
]

_AnyPath = str | PathLike[str]
_LATE = {
    "fedward.notebook": ("Launched", "audit", "check", "launch", "results", "simulate", "wait"),
    "fedward.study_results": ("Results",),
    "fedward_client.check": ("Checked",),
    "fedward_strategies.audit.verify": ("Audit",),
    "fedward_client.drift.findings": ("Findings",),
    "fedward_client.calibration.newcomer": ("Calibrated",),
    "fedward_client.inference.model": ("Model",),
    "fedward_client.inference.results": ("Answer", "Prediction", "Predictions"),
    "fedward_core.errors": ("FedwardError", "InputError"),
}


def load(
    release: _AnyPath,
    *,
    home: _AnyPath | None = None,
    confidence: float | None = None,
    strict: bool = False,
) -> "Model":
    """Verify a release and make it ready to predict.

    With a site's `home`, its own thresholds and personalisation apply. `strict` then never rules
    out a class that the site has too few calibration patients of.
    """
    from fedward_client.inference.decision_rule import rule_for
    from fedward_core.study.release import read_release

    verified = read_release(Path(release))
    rule = rule_for(verified.manifest, _optional(home), confidence, strict)
    # Only now, so that a wrong path is refused without waiting for PyTorch.
    from fedward_client.inference.model import Model
    from fedward_client.tasks import task_part

    kind: type[Model] = task_part(verified.study, "model") or Model
    with _device_of(home):
        return kind(verified, rule)


def drift(
    folder: _AnyPath,
    *,
    home: _AnyPath,
    study: str | None = None,
    looks_per_year: int | None = None,
    site_file: _AnyPath | None = None,
) -> "Findings":
    """What `fedward drift` does: it records a look in the home, and writes the page there."""
    from fedward_client.drift.monitor import report_drift

    with _device_of(home):
        return report_drift(
            Path(folder), Path(home), looks_per_year, _optional(site_file), study=study
        )


def calibrate(
    release: _AnyPath,
    folder: _AnyPath,
    *,
    home: _AnyPath,
    site_file: _AnyPath | None = None,
    replace: bool = False,
) -> "Calibrated":
    """What `fedward calibrate` does: fit a release to a hospital that took no part in it."""
    from fedward_client.calibration import newcomer

    with _device_of(home):
        return newcomer.calibrate(
            Path(release), Path(folder), Path(home), _optional(site_file), replace
        )


def _device_of(home: _AnyPath | None) -> AbstractContextManager[None]:
    from fedward_client.device_policy import under_policy_of

    return under_policy_of(_optional(home))


def _optional(path: _AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt name.

    def __getattr__(name):
        for module, names in _LATE.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'fedward' has no attribute '{name}'")
