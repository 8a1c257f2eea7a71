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

from fedward_client.data.dataset import Dataset, Skipped
from fedward_client.data.load import skip_lines, stream_inputs
from fedward_client.data.study_data import unit_of
from fedward_client.inference.answers import ScoredFile, answered
from fedward_client.inference.decision_rule import DecisionRule
from fedward_client.inference.decisions import decide
from fedward_client.inference.explanations import Explainer, folder_for
from fedward_client.inference.extras import PredictionExtras, extras_of
from fedward_client.inference.predictor import Predictor
from fedward_client.inference.results import AnyPath, Prediction, Predictions
from fedward_client.training.threads import side_by_side
from fedward_core.arrays import Flags
from fedward_core.errors import InputError
from fedward_core.progress import Progress, silent
from fedward_core.study.release import Release
from fedward_strategies.statistics.task import task_of


class Model:
    """A verified release under one rule, loaded once for any number of predictions."""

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
        rows, files, skipped = list[Prediction](), list[ScoredFile](), list[Skipped]()
        with closing(self._datasets(inputs, progress)) as datasets:
            for dataset in datasets:
                count, scored = len(dataset.examples), list[Prediction]()
                with side_by_side() as pool:
                    for row, file in pool.map(partial(self._row, dataset), range(count)):
                        scored.append(row)
                        files.append(file)
                        progress("Scoring", len(rows) + len(scored), len(rows) + count)
                if folder:
                    with self._borrowed() as (predictor, details):
                        explainer = Explainer(predictor.own_network, self._rule.own, details)
                        scored = explainer.explained(scored, dataset, folder, progress)
                rows += scored
                skipped += dataset.skipped
                files += [
                    ScoredFile(e.file, unit_of(e, self.study), None, e.reason)
                    for e in dataset.unreadable
                ]
        if not rows:
            raise nothing_usable(skipped)
        # Only all the inputs together show whose each file is, and the last part says so.
        files = [replace(f, unit=unit_of(dataset.owners[f.file], self.study)) for f in files]
        rows, answers = answered(rows, files, self._rule, self.study)
        return Predictions(self.study, rows, skipped, self.notes, answers)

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

    def _row(self, dataset: Dataset, index: int) -> tuple[Prediction, ScoredFile]:
        """Scored alone, because the last bits of a matrix product depend on the batch's size."""
        with self._borrowed() as (predictor, details):
            _, outputs = predictor.shared_and_own(dataset, [index])
            columns = details.columns(dataset, index, outputs)
        example, thresholds = dataset.examples[index], self._rule.thresholds
        if example.not_assessable:
            thresholds = (None,) * len(thresholds)
        decisions = decide(outputs, self._manifest, thresholds)
        unfamiliar = bool(decisions.unfamiliar[0] or example.not_assessable)
        doubt = (
            example.not_assessable or "unlike the images that the model learnt from" * unfamiliar
        )
        scored = ScoredFile(example.file, unit_of(example, self.study), outputs.logits[0], doubt)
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
            unfamiliar=unfamiliar,
            undecided=() if task.exclusive else named(decisions.referred[0]),
            details=columns,
        )
        return row, scored


def nothing_usable(skipped: Sequence[Skipped]) -> InputError:
    return InputError(
        f"There is no usable image among the inputs.\n{skip_lines(skipped)}",
        "Give image files, or folders that hold some.",
    )
