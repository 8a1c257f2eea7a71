"""The study file that `fedward study new` writes."""

import json
from pathlib import Path

from pydantic import ValidationError

from fedward_core.errors import InputError
from fedward_core.files import write_atomic
from fedward_core.study.config import STRATEGIES
from fedward_core.study.modality import Modality
from fedward_strategies.recipes import RECIPES
from fedward_strategies.recipes.study_file import new_study

_OPTIONAL = {
    "unit": "what gets one answer: image, exam or patient",
    "specificity": "the share of negatives that may not be called positive",
    "multi_label": "true if one image can have several classes",
    "recipe": f"one of {', '.join(RECIPES)}",
    "rounds": "the most rounds of training",
    "strategy": f"one of {', '.join(STRATEGIES)}",
    "model": "a timm name",
    "pretrained": "true, false, or the path of a .safetensors file",
    "image_size": "in pixels",
    "trainable": "all, head or last-N",
    "confidence": "how often a set holds the truth, and a positive is not ruled out",
    "guarantee": "per-class, or overall for smaller sets",
    "seed": "also decides each site's splits",
}


def write_starter(path: Path, modality: str, classes: str | None) -> None:
    if path.exists():
        raise InputError(f"{path} already exists.", "Name another file.")
    usual = "normal,benign,malignant" if modality == "breast-ultrasound" else "normal,abnormal"
    fields = {"name": path.stem, "modality": modality, "classes": (classes or usual).split(",")}
    fields["positive"] = fields["classes"][-1]
    try:
        values = new_study(**fields).model_dump(mode="json")
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"The study's {first['loc'][0] if first['loc'] else 'classes'}: {first['msg']}.",
            "Correct the file's name, --modality or --classes.",
        ) from error

    def line(key: str, comment: str) -> str:
        return f"{key}: {json.dumps(values[key], ensure_ascii=False)}  # {comment}"

    lines = [
        line("name", "as the sites will see it"),
        line("modality", f"one of {', '.join(Modality)}"),
        line("classes", "each site maps its own words to these"),
        line("positive", "the clinical question: the classes to rule out or work up"),
        "",
        "# The rest is optional. These are the defaults, which another recipe changes.",
        *(f"# {line(key, comment)}" for key, comment in _OPTIONAL.items()),
    ]
    write_atomic(path, "\n".join(lines) + "\n")
