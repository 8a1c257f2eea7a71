"""Predictions for a user's files, one row a file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from fedward_client.data import Dataset, Skipped, listed, load_inputs
from fedward_client.decisions import decide
from fedward_client.details import Details, details_of
from fedward_client.explanations import Explainer, folder_for
from fedward_client.predictor import Predictor
from fedward_client.rule import Rule
from fedward_client.training.threads import side_by_side
from fedward_core.errors import InputError
from fedward_core.files import write_csv
from fedward_core.local import Flags
from fedward_core.progress import Progress, silent
from fedward_core.release import Release
from fedward_core.study import Study

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class Prediction:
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


@dataclass(frozen=True)
class Predictions:
    study: Study
    rows: Sequence[Prediction]
    skipped: Sequence[Skipped]
    notes: Sequence[str]
    """Where the promised coverage is less than the confidence asked for."""

    def write_csv(self, path: AnyPath) -> None:
        per_class = ["undecided"] if self.study.multi_label else []
        header = ["file", "prediction", "set", "refer", *(f"p_{c}" for c in self.study.classes)]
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
                *map(_cell, row.details.values()),
            ]
            for row in self.rows
        )
        header += ["uncertainty", "unfamiliar", *per_class, *self.rows[0].details]
        write_csv(Path(path), header, rows)


def _cell(value: JsonValue) -> object:
    return json.dumps(value) if isinstance(value, list | dict | bool) else value


class Model:
    """A verified release under one rule, loaded once for any number of predictions."""

    def __init__(self, release: Release, rule: Rule) -> None:
        self.study = release.study
        self.notes = rule.notes
        self._manifest = release.manifest
        self._rule = rule
        self._first = Predictor(release, rule.own)
        self._idle = SimpleQueue[tuple[Predictor, Details]]()
        self._idle.put(self._with_details(self._first))

    def predict(
        self, *inputs: AnyPath, explain: AnyPath | None = None, progress: Progress = silent
    ) -> Predictions:
        """A row for each image or clip among the files and folders, in the order given.

        Pictures of what each prediction rests on go to the folder `explain`, if there is one.
        """
        folder = None if explain is None else folder_for(Path(explain), map(Path, inputs))
        rows: list[Prediction] = []
        with self._read(inputs, progress) as dataset:
            count = len(dataset.examples)
            with side_by_side() as pool:
                for row in pool.map(partial(self._row, dataset), range(count)):
                    rows.append(row)
                    progress("Scoring", len(rows), count)
            if folder:
                with self._borrowed() as (predictor, details):
                    explainer = Explainer(predictor.own_network, self._rule.own, details)
                    rows = explainer.explained(rows, dataset, folder, progress)
        return Predictions(self.study, rows, dataset.skipped, self.notes)

    def pixels(self, file: AnyPath) -> NDArray[np.uint8]:
        """What the network sees of one file: RGB, of shape (frames, size, size, 3)."""
        if Path(file).is_dir():
            raise InputError(f"{file} is a folder.", "Give one image or clip.")
        with self._read([file], silent) as dataset:
            return np.array(dataset.pixels(0))

    @contextmanager
    def _read(self, inputs: Sequence[AnyPath], progress: Progress) -> Iterator[Dataset]:
        paths = [Path(each) for each in inputs]
        with TemporaryDirectory(prefix="fedward-") as cache:
            dataset = load_inputs(paths, self._manifest.preprocessing, Path(cache), progress)
            if not dataset.examples:
                raise InputError(
                    f"There is no usable image among the inputs.\n{listed(dataset.skipped)}",
                    "Give image files, or folders that hold some.",
                )
            yield dataset

    @contextmanager
    def _borrowed(self) -> Iterator[tuple[Predictor, Details]]:
        """For one thread at a time."""
        try:
            pair = self._idle.get_nowait()
        except Empty:
            pair = self._with_details(self._first.twin())
        try:
            yield pair
        finally:
            self._idle.put(pair)

    def _with_details(self, predictor: Predictor) -> tuple[Predictor, Details]:
        return predictor, details_of(self._manifest, self._rule, predictor.own_network)

    def _row(self, dataset: Dataset, index: int) -> Prediction:
        """Scored alone, because the last bits of a matrix product depend on the batch's size."""
        with self._borrowed() as (predictor, details):
            _, outputs = predictor.shared_and_own(dataset, [index])
            columns = details.columns(dataset, index, outputs)
        decisions = decide(outputs, self._manifest, self._rule.thresholds)
        classes, multi_label = self.study.classes, self.study.multi_label
        chances, in_set = decisions.probabilities[0], decisions.sets[0]

        def named(chosen: Flags) -> tuple[str, ...]:
            return tuple(classes[place] for place in np.flatnonzero(chosen))

        return Prediction(
            file=dataset.examples[index].file,
            prediction=named(chances > 0.5) if multi_label else (classes[chances.argmax()],),
            set=named(in_set[1::2] if multi_label else in_set),
            refer=bool(decisions.referred.any()),
            probabilities=dict(zip(classes, chances.tolist(), strict=True)),
            uncertainty=float(outputs.uncertainty[0]),
            unfamiliar=bool(decisions.unfamiliar[0]),
            undecided=named(decisions.referred[0]) if multi_label else (),
            details=columns,
        )
