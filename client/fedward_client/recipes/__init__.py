"""What each recipe adds at a site to data, predictions and reports. Parts are imported late."""

from pkgutil import resolve_name
from typing import Any, Literal

Part = Literal["prepare_data", "extras", "section"]

RECIPES: dict[str, dict[Part, str]] = {
    "standard": {},
    "chdnet": {
        "prepare_data": "data:note_idle_boxes",
        "extras": "predict:KeyFramesAndBoxes",
        "section": "report:Detection",
    },
    "triplet": {"prepare_data": "data:add_strided_clips", "section": "report:Pretraining"},
    "manet": {},
    "fusion": {"extras": "predict:BranchInputs", "section": "report:Fusion"},
    "mlicp": {"extras": "predict:LabelPValues", "section": "report:LabelSets"},
}
"""By recipe: a step after reading a folder, a `PredictionExtras` and a `ReportSection`."""


def site_part(recipe: str, part: Part) -> Any:
    """None if the recipe has no such part."""
    place = RECIPES[recipe].get(part)
    return place and resolve_name(f"{__name__}.{recipe}.{place}")
