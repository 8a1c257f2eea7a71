"""One number for each image, examination or patient, with its interval and its decision."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL.Image import Image
from scipy.special import expit

from fedward_client.data.dataset import Dataset
from fedward_client.inference.answers import Read, Seen, Unit
from fedward_client.inference.explanations.drawing import drawn, scan_frames
from fedward_client.inference.explanations.maps import explain
from fedward_client.inference.results import Answer, Prediction, Predictions
from fedward_client.tasks.drawing import by_structure, carried_back, traced
from fedward_client.tasks.masks import Outlines, as_png, from_png
from fedward_client.tasks.model import TaskModel
from fedward_client.tasks.samples import measured_unit, sample_of
from fedward_core.progress import silent
from fedward_strategies.statistics.decision import Decision, decided
from fedward_strategies.tasks import ejection, scoring
from fedward_strategies.tasks.numbers import (
    Measurement,
    beyond_cutoff,
    log_odds_factor,
    reach,
)
from fedward_strategies.tasks.outlines import label_map

MEASURED = "measured"
"""In place of a decision, where the study asks no question."""
_LOOPS = (
    "The finding of beats in loops has not been validated on real video, and the intervals hold "
    "for loops only if loops calibrated them."
)


class NumberModel(TaskModel):
    """A release of `task: regression`."""

    def _see(self, dataset: Dataset, index: int) -> Seen:
        with self._borrowed() as (predictor, _):
            outputs = predictor.outputs(dataset, [index])
        return self._blank_row(dataset, index, outputs)

    def _pictures(self, row: Prediction, dataset: Dataset, index: int) -> Mapping[str, Image]:
        image, network = dataset.examples[index].picture, self._first.own_network
        (found,) = explain(network, self._rule.own, dataset.pixels(index), image, [0])
        frame = scan_frames(dataset, index, [found.frame])[found.frame]
        return {
            f"higher-{kind}": each for kind, each in drawn(frame, found, image.geometry).items()
        }

    def _measurement(self, files: Sequence[Seen]) -> Measurement:
        logits = [float(each.logits[0]) for each in files]
        return scoring.mean_number(self._first.own_network, logits)

    def _finished(self, read: Read) -> Predictions:
        seen, units = read.seen, read.units(lambda who: measured_unit(who, self.study))
        answers = list(map(self._answer, units))
        by_file = {file: answer for answer in answers for file in answer.files}
        rows = [self._with_answer(each.row, by_file[each.row.file]) for each in seen]
        has_loops = any(each.is_loop for each in seen)
        notes = (*self.notes, *[_LOOPS] * has_loops)
        return Predictions(self.study, rows, read.skipped, notes, answers)

    def _answer(self, unit: Unit) -> Answer:
        """As for classes, a unit that cannot be assessed keeps whatever number it has."""
        rule, scale = self._rule, scoring.scale_of(self._first.own_network)
        found = self._measurement(unit.seen) if unit.seen else Measurement(math.nan)
        value, widening, fault = found
        reason = unit.reason(rule, fault)
        decision = Decision.CANNOT_ASSESS.value if reason else MEASURED
        answer = Answer(unit.patient, unit.exam, unit.files, decision, None, reason)
        if math.isnan(value):
            return answer
        answer = replace(answer, value=value)
        if math.isfinite(half := reach(scale, rule.thresholds, widening)):
            low, high = max(value - half, scale.least), min(value + half, scale.most)
            answer = replace(answer, low=low, high=high)
        if rule.decision is None:
            return answer
        beyond = beyond_cutoff(np.array([value]), np.array([widening]), scale, self.study)
        call = list(Decision)[decided(beyond, rule.decision, np.array([bool(reason)]))[0]]
        probability = float(expit(beyond[0] * log_odds_factor(self._manifest.calibration)))
        return replace(answer, decision=call.value, p_positive=probability)

    def _with_answer(self, row: Prediction, answer: Answer) -> Prediction:
        is_settled = answer.decision == Decision.NEGATIVE or (
            answer.decision == MEASURED and answer.low is not None
        )
        return replace(
            row,
            refer=not is_settled,
            decision=answer.decision if self.study.positive else None,
            p_positive=answer.p_positive,
            value=answer.value,
            low=answer.low,
            high=answer.high,
            details={"reason": answer.reason, **row.details},
        )


class EjectionModel(NumberModel):
    """A release of `measure: ejection-fraction`. A file's outlines are those that were measured."""

    def _see(self, dataset: Dataset, index: int) -> Seen:
        network, image = self._first.own_network, dataset.examples[index].picture
        sample = sample_of(dataset, index, self.study)
        maps, outputs = self._outlined(dataset.pixels(index))
        if sample.loop:
            numbers, frames = loop = sample.loop()
            (found,) = scoring.contractions(network, [replace(sample, loop=lambda: loop)], silent)
            chosen = (frames[list(numbers).index(number)] for number in found.frames)
            maps = dict(zip(found.frames, scoring.maps_of(network, chosen), strict=True))
        else:
            found = ejection.of_a_still(ejection.volume_of(maps[0][0]), sample.view, sample.phase)
        outlines = {n: as_png(label_map(carried_back(e, image.geometry))) for n, e in maps.items()}
        seen, is_used = self._blank_row(dataset, index, outputs), found.is_used
        beat = found.frames if len(found.frames) == 2 else (None, None)
        row = replace(
            seen.row,
            details=dict(zip(("ed_frame", "es_frame"), beat, strict=True)),
            drawn=Outlines(outlines, image.stored_frames, {}),
        )
        return Seen(row, seen.doubt * is_used, seen.logits, found, bool(sample.loop))

    def _pictures(self, row: Prediction, dataset: Dataset, index: int) -> Mapping[str, Image]:
        assert row.drawn is not None
        outlines, phase = row.drawn.frames, dataset.examples[index].phase
        names = (
            ("ED", "ES") if len(outlines) == 2 else (phase if phase in ("ED", "ES") else "outline",)
        )
        frames = scan_frames(dataset, index, outlines)
        return {
            name: traced(frames[number], by_structure(from_png(labels)))
            for name, (number, labels) in zip(names, outlines.items(), strict=True)
        }

    def _measurement(self, files: Sequence[Seen]) -> Measurement:
        contractions = [each.contraction for each in files if each.contraction]
        return scoring.corrected_fraction(self._first.own_network, contractions)
