"""Predictions for a user's files, one row a file."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from fedward_client.data.dataset import Dataset, Example, Skipped
from fedward_client.data.load import skip_lines, stream_inputs
from fedward_client.inference.answers import Read, Seen, answered
from fedward_client.inference.decision_rule import DecisionRule
from fedward_client.inference.decisions import decide
from fedward_client.inference.explanations import Explanation, explanation_of
from fedward_client.inference.explanations.folder import Pictures, folder_for
from fedward_client.inference.extras import PredictionExtras, extras_of
from fedward_client.inference.predictor import Predictor
from fedward_client.inference.results import AnyPath, Prediction, Predictions
from fedward_client.training.threads import side_by_side
from fedward_core.arrays import Flags
from fedward_core.errors import InputError
from fedward_core.progress import Progress, silent
from fedward_core.study.release import Release
from fedward_core.training.data import Outputs
from fedward_strategies.statistics.baselines import unfamiliar_among
from fedward_strategies.statistics.task import task_of


class Model:
    """A verified release under one rule, loaded once for any number of predictions."""

    _EXPLAINING: tuple[str, ...] = ("explanations", "pictures")
    """The columns that `explain` adds, beside the reason for a file that it cannot explain."""

    def __init__(self, release: Release, rule: DecisionRule) -> None:
        self.study = release.study
        self.notes = rule.notes
        self._manifest = release.manifest
        self._rule = rule
        self._first = Predictor(release, rule.own)
        self._idle = SimpleQueue[tuple[Predictor, PredictionExtras[Any]]]()
        self._idle.put(self._with_details(self._first))

    def predict(
        self, *inputs: AnyPath, explain: AnyPath | None = None, progress: Progress = silent
    ) -> Predictions:
        """A row for each image or clip among the files and folders, in the order given.

        Pictures of what each prediction rests on go to the folder `explain`, if there is one.
        """
        folder = None if explain is None else folder_for(Path(explain), map(Path, inputs))
        read = Read()
        with closing(self._datasets(inputs, progress)) as datasets:
            for dataset in datasets:
                start, count = len(read.seen), len(dataset.examples)
                with side_by_side() as pool:
                    for each in pool.map(partial(self._see, dataset), range(count)):
                        read.seen.append(each)
                        progress("Scoring", len(read.seen), start + count)
                if folder:
                    written = Pictures(folder)
                    for index, each in enumerate(read.seen[start:]):
                        row = self._explained(each.row, dataset, index, written)
                        read.seen[start + index] = replace(each, row=row)
                        progress("Explaining", index + 1, count)
                read.skipped += dataset.skipped
                read.unreadable += dataset.unreadable
        if not read.seen:
            raise nothing_usable(read.skipped)
        # Only all the inputs together show whose each file is, and the last part says so.
        return self._finished(replace(read, owners=dataset.owners))

    def pixels(self, file: AnyPath) -> NDArray[np.uint8]:
        """What the network sees of one file: RGB, of shape (frames, size, size, 3)."""
        if Path(file).is_dir():
            raise InputError(f"{file} is a folder.", "Give one image or clip.")
        with closing(self._datasets([file], silent)) as datasets:
            dataset = next(datasets)
            if not dataset.examples:
                raise nothing_usable(dataset.skipped)
            if reason := dataset.examples[0].not_assessable:
                raise InputError(
                    f"The model cannot assess {file}: it is {reason}.", "Refer it to a clinician."
                )
            return np.array(dataset.pixels(0))

    def _datasets(
        self, inputs: Sequence[AnyPath], progress: Progress
    ) -> Generator[Dataset, None, None]:
        return stream_inputs(
            [Path(each) for each in inputs],
            self._manifest.preprocessing,
            progress,
            grouped=self.study.unit != "image",
        )

    @contextmanager
    def _borrowed(self) -> Iterator[tuple[Predictor, PredictionExtras[Any]]]:
        """For one thread at a time."""
        try:
            pair = self._idle.get_nowait()
        except Empty:
            pair = self._with_details(self._first.twin())
        try:
            yield pair
        finally:
            self._idle.put(pair)

    def _with_details(self, predictor: Predictor) -> tuple[Predictor, PredictionExtras[Any]]:
        return predictor, extras_of(self._manifest, self._rule, predictor.own_network)

    def _finished(self, read: Read) -> Predictions:
        rows, answers = answered(read, self._rule, self.study)
        return Predictions(self.study, rows, read.skipped, self.notes, answers)

    def _explained(
        self, row: Prediction, dataset: Dataset, index: int, written: Pictures
    ) -> Prediction:
        found: dict[str, JsonValue] = {column: [] for column in self._EXPLAINING}
        try:
            columns, pictures = self._explanation(row, dataset, index)
            paths = written.add(row.file, pictures) if pictures else []
            found |= {**columns, "pictures": list(paths), "not_explained": ""}
        except InputError as error:
            # An original is read afresh, and one that has gone must not cost the other rows.
            found["not_explained"] = error.cause
        return replace(row, details=row.details | found)

    def _explanation(self, row: Prediction, dataset: Dataset, index: int) -> Explanation:
        with self._borrowed() as (predictor, details):
            columns, pictures = explanation_of(
                predictor.own_network, self._rule.own, row, dataset, index
            )
            return columns, {**pictures, **details.pictures(dataset, index, row.details)}

    def _doubt(self, example: Example, outputs: Outputs) -> str:
        is_far = bool(unfamiliar_among(outputs, self._manifest.calibration)[0])
        return example.not_assessable or "unlike the images that the model learnt from" * is_far

    def _see(self, dataset: Dataset, index: int) -> Seen:
        """Scored alone, because the last bits of a matrix product depend on the batch's size."""
        with self._borrowed() as (predictor, details):
            _, outputs = predictor.shared_and_own(dataset, [index])
            columns = details.columns(dataset, index, outputs)
        example, thresholds = dataset.examples[index], self._rule.thresholds
        if example.not_assessable:
            thresholds = (None,) * len(thresholds)
        decisions = decide(outputs, self._manifest, thresholds)
        doubt = self._doubt(example, outputs)
        classes, task = self.study.classes, task_of(self.study)
        chances, in_set = decisions.probabilities[0], decisions.sets[0]

        def named(chosen: Flags) -> tuple[str, ...]:
            return tuple(classes[place] for place in np.flatnonzero(chosen))

        row = Prediction(
            file=example.file,
            prediction=named(task.predicted(outputs.logits)[0]),
            set=named(task.present(in_set)),
            refer=bool(decisions.referred.any()),
            probabilities=dict(zip(classes, chances.tolist(), strict=True)),
            uncertainty=float(outputs.uncertainty[0]),
            unfamiliar=bool(doubt),
            undecided=() if task.exclusive else named(decisions.referred[0]),
            details=columns,
        )
        return Seen(row, doubt, outputs.logits[0])


def nothing_usable(skipped: Sequence[Skipped]) -> InputError:
    return InputError(
        f"There is no usable image among the inputs.\n{skip_lines(skipped)}",
        "Give image files, or folders that hold some.",
    )
