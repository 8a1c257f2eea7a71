"""What segmentation and regression do at a site in place of classification's code."""

from pkgutil import resolve_name
from typing import Any, Literal

from fedward_core.study.config import Study

Part = Literal[
    "labelling", "sample", "member", "newcomer", "judge", "drift", "model", "export", "comparisons"
]

_EVERY_TASK: dict[Part, str] = {
    "sample": "samples:sample_of",
    "member": "finishing:Member",
    "newcomer": "finishing:calibrate_newcomer",
    "judge": "judgement:judge",
    "drift": "drift:promise_in",
    "export": "export:exported",
    "comparisons": "comparisons",
}
TASKS: dict[str, dict[Part, str]] = {
    "classification": {},
    "segmentation": _EVERY_TASK
    | {"labelling": "labels:OutlineLabels", "model": "outline_model:OutlineModel"},
    "regression": _EVERY_TASK
    | {"labelling": "labels:NumberLabels", "model": "number_model:NumberModel"},
    "ejection-fraction": _EVERY_TASK
    | {"labelling": "labels:EjectionLabels", "model": "number_model:EjectionModel"},
}
"""By `Study.kind`. Parts are imported late, so that reading a folder needs no PyTorch."""


def task_part(study: Study, part: Part) -> Any:
    """None under classification, whose code is the general code."""
    place = TASKS[study.kind].get(part)
    return place and resolve_name(f"{__name__}.{place}")
