"""The table of tasks other than classification, whose parts are those of its recipes."""

from pkgutil import resolve_name
from typing import Any, Literal

Part = Literal["options", "plan", "network", "site", "wording"]

TASKS: dict[str, dict[Part, str]] = {
    "classification": {},
    "segmentation": {
        "options": "options:SegmentationOptions",
        "plan": "plan:SegmentationPlan",
        "network": "network:OutlineNetwork",
        "site": "site:SegmentationSite",
        "wording": "wording:OutlineWording",
    },
    "regression": {
        "options": "options:RegressionOptions",
        "plan": "plan:RegressionPlan",
        "network": "network:NumberNetwork",
        "site": "site:RegressionSite",
        "wording": "wording:NumberWording",
    },
    "ejection-fraction": {
        "options": "options:EjectionOptions",
        "plan": "plan:EjectionPlan",
        "network": "network:EjectionNetwork",
        "site": "site:EjectionSite",
        "wording": "wording:EjectionWording",
    },
}
"""By `Study.kind`. A part is imported when it is asked for, so a plan needs no PyTorch."""


def task_part(kind: str, part: Part) -> Any:
    """None if the task has no such part of its own."""
    place = TASKS.get(kind, {}).get(part)
    return place and resolve_name(f"{__name__}.{place}")
