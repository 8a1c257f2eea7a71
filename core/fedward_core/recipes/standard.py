"""The settings that a study gets unless it says otherwise. docs/results.md has the experiments."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

ARCHITECTURE = "vit_small_patch14_dinov2"
MODEL = f"{ARCHITECTURE}.lvd142m"

FINE_TUNING = {"image_size": 168, "learning_rate": 1e-4, "patches_kept": 0.5}
ANY_FROZEN = {"learning_rate": 1e-4, "rounds": 20, "patience": 0, "strategy": "scaffold"}
"""The problem is convex and has a penalty, so there is one optimum, which SCAFFOLD heads for."""
PRIVATE = ANY_FROZEN | {"trainable": "head", "strategy": "fedavg"}
TEXTURE = {"image_size": 224, "pooling": ("mean", "spread"), "penalty": 0.6}
SMALL_LESIONS = {"image_size": 308, "pooling": ("token", "max", "min"), "penalty": 0.1}

TRAINABLE = {"breast-ultrasound": "last-4"}
"""On the other modalities, fine-tuning gained nothing over a frozen backbone."""
FROZEN = {"fundus": SMALL_LESIONS}


def tuned_settings(fields: Mapping[str, Any]) -> dict[str, Any]:
    """For a study as written. Most suit one pretrained model, and are not given to another."""
    modality = as_keyword(str(fields.get("modality")))
    is_tuned = _is_pretrained(fields) and str(fields.get("model", MODEL)).startswith(ARCHITECTURE)
    settings: dict[str, Any] = {}
    if is_tuned:
        settings = {"model": MODEL, "trainable": TRAINABLE.get(modality, "head")}
    if as_keyword(str(fields.get("strategy"))) == "fedbn":
        settings["patience"] = 0
    if fields.get("epsilon") is not None:
        return settings | PRIVATE
    if as_keyword(str(fields.get("trainable", settings.get("trainable")))) == "head":
        return settings | ANY_FROZEN | (FROZEN.get(modality, TEXTURE) if is_tuned else {})
    return settings | (FINE_TUNING if is_tuned else {})


def as_keyword(text: str) -> str:
    return re.sub(r"[ _]", "-", text.strip().lower())


def _is_pretrained(fields: Mapping[str, Any]) -> bool:
    try:
        return TypeAdapter(bool).validate_python(fields.get("pretrained", True))
    except ValidationError:
        return True  # A path.
