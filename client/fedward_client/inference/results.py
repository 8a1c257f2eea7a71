"""Predictions as the Python API returns them, and as CSV."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path

from pydantic import JsonValue

from fedward_client.data.dataset import Skipped
from fedward_core.errors import InputError
from fedward_core.files import write_csv
from fedward_core.study.config import Study
from fedward_strategies.statistics.task import task_of

AnyPath = str | PathLike[str]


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
        per_class = [] if task_of(self.study).exclusive else ["undecided"]
        taken = {"positive": "class_positive"} if self.study.positive else {}
        header = ["file", "prediction", "set", "refer"]
        header += [f"p_{taken.get(name, name)}" for name in self.study.classes]
        rows = (
            [
                row.file,
                "|".join(row.prediction) or "No Finding",
                "|".join(row.set),
                str(row.refer).lower(),
                *row.probabilities.values(),
                row.uncertainty,
                str(row.unfamiliar).lower(),
                *("|".join(row.undecided) for _ in per_class),
                *((row.decision, row.p_positive) if self.study.positive else ()),
                *map(_cell, row.details.values()),
            ]
            for row in self.rows
        )
        header += ["uncertainty", "unfamiliar", *per_class]
        header += [
            *(("decision", "p_positive") if self.study.positive else ()),
            *self.rows[0].details,
        ]
        write_csv(Path(path), header, rows)

    def write_answers(self, path: AnyPath) -> None:
        """One row for each image, examination or patient."""
        require_question(self.study)
        rows = (
            (a.patient, a.exam, "|".join(a.files), a.decision, a.p_positive, a.reason)
            for a in self.answers
        )
        write_csv(Path(path), [field.name for field in fields(Answer)], rows)


def require_question(study: Study) -> None:
    if not study.positive:
        raise InputError(
            "The release's study asks no clinical question, so it has no answers.",
            "Use --csv, or run a study with 'positive'.",
        )


def _cell(value: JsonValue) -> object:
    return json.dumps(value) if isinstance(value, list | dict | bool) else value
