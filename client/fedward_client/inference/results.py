"""Predictions as the Python API returns them, and as CSV."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import JsonValue

from fedward_client.data.dataset import Skipped
from fedward_core.arrays import Pixels
from fedward_core.errors import InputError
from fedward_core.files import write_csv
from fedward_core.report.formatting import amount
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate
from fedward_strategies.statistics.task import task_of

if TYPE_CHECKING:
    from fedward_client.tasks.masks import Outlines

AnyPath = str | PathLike[str]
_NUMBERS = ("value", "low", "high")


@dataclass(frozen=True)
class Prediction:
    """What a model says of one file."""

    file: str
    prediction: tuple[str, ...]
    """The most probable class; in a multi-label study, every class more likely than not."""
    set: tuple[str, ...]
    """The classes that cannot be ruled out."""
    refer: bool
    probabilities: dict[str, float]
    uncertainty: float
    unfamiliar: bool
    undecided: tuple[str, ...]
    """In a multi-label study, the classes that are referred."""
    details: dict[str, JsonValue]
    """What the recipe adds."""
    decision: str | None = None
    """Of the file's unit: negative, positive, undecided or cannot assess. None: no question."""
    p_positive: float | None = None
    value: float | None = None
    """Under regression, the number of the file's unit. None if nothing could be measured."""
    low: float | None = None
    high: float | None = None
    """The number's interval. None if no bound is promised."""
    drawn: "Outlines | None" = field(default=None, repr=False, compare=False)

    @property
    def outline(self) -> Pixels | None:
        """In the original's pixels, 0 for background and k for structure k. A clip's has frames."""
        return self.drawn.label_map() if self.drawn else None


@dataclass(frozen=True)
class Answer:
    """The answer to the clinical question for one image, examination or patient."""

    patient: str
    exam: str
    files: tuple[str, ...]
    decision: str
    p_positive: float | None
    """None if no file of the unit could be read."""
    reason: str
    """Why the unit cannot be assessed, if it cannot."""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    """Under regression, as in `Prediction`. Without a question, `decision` is `measured`."""

    def in_figures(self, study: Study) -> str:
        """For a unit that was assessed."""
        if self.value is None:
            return f"p = {self.p_positive:.2f}"
        if self.low is None or self.high is None:
            return f"{study.target} {self.value:.4g}, with no interval"
        found = Estimate(value=self.value, low=self.low, high=self.high, patients=1)
        return f"{study.target} {amount(found)}".replace(" (", ", from ").removesuffix(")")


@dataclass(frozen=True)
class Predictions:
    """A row for each readable file, and an answer for each unit if the study asks a question."""

    study: Study
    rows: Sequence[Prediction]
    skipped: Sequence[Skipped]
    notes: Sequence[str]
    """Where the promised coverage is less than the confidence asked for."""
    answers: Sequence[Answer] = ()

    def write_csv(self, path: AnyPath) -> None:
        numbers = _NUMBERS if self.study.target else ()
        per_class = [] if task_of(self.study).exclusive or numbers else ["undecided"]
        taken = {"positive": "class_positive"} if self.study.positive else {}
        header = ["file", "prediction", "set", "refer"]
        header += [f"p_{taken.get(name, name)}" for name in self.rows[0].probabilities]
        rows = (
            [
                row.file,
                "|".join(row.prediction) or ("" if numbers else "No Finding"),
                "|".join(row.set),
                str(row.refer).lower(),
                *row.probabilities.values(),
                row.uncertainty,
                str(row.unfamiliar).lower(),
                *("|".join(row.undecided) for _ in per_class),
                *((row.decision, row.p_positive) if self.study.positive else ()),
                *(getattr(row, name) for name in numbers),
                *map(_cell, row.details.values()),
            ]
            for row in self.rows
        )
        header += ["uncertainty", "unfamiliar", *per_class]
        header += [
            *(("decision", "p_positive") if self.study.positive else ()),
            *numbers,
            *self.rows[0].details,
        ]
        write_csv(Path(path), header, rows)

    def write_answers(self, path: AnyPath) -> None:
        """One row for each image, examination or patient."""
        require_question(self.study)
        names = [f.name for f in fields(Answer) if self.study.target or f.name not in _NUMBERS]
        cells = (vars(each) | {"files": "|".join(each.files)} for each in self.answers)
        write_csv(Path(path), names, ([each[name] for name in names] for each in cells))

    def write_masks(self, folder: AnyPath) -> dict[str, Path]:
        """`STEM.png` for each file, in the original's pixels. It gives each file's mask."""
        from fedward_client.tasks.masks import write_masks

        require_outlines(self.study)
        return write_masks(Path(folder), [(r.file, r.drawn) for r in self.rows if r.drawn])


def require_outlines(study: Study) -> None:
    if not (study.task == "segmentation" or study.measure):
        raise InputError(
            "The release's model draws no outlines, so it has no masks.",
            "Leave --masks out, or run a study with 'task: segmentation'.",
        )


def require_question(study: Study) -> None:
    if not (study.positive or study.target):
        raise InputError(
            "The release's study asks no clinical question, so it has no answers.",
            "Use --csv, or run a study with 'positive'.",
        )


def _cell(value: JsonValue) -> object:
    return json.dumps(value) if isinstance(value, list | dict | bool) else value
