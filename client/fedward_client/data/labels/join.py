"""Joins files to rows. Each file ends as one example or one skip, and no label is lost unseen."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedward_client.data.dataset import Example, Notice, Skipped
from fedward_client.data.decoded import (
    MASK,
    WITHDRAWN,
    Box,
    DecodedImage,
    DecodeFailure,
    Reading,
)
from fedward_client.data.labels.cells import split_named
from fedward_client.data.labels.identity import FileIdentity, name_patients, patient_in_path
from fedward_client.data.labels.matching import Exclusions, Matcher, side_of
from fedward_client.data.labels.relevance import A_MASK
from fedward_client.data.labels.sheet import Row
from fedward_client.data.labels.vocabulary import BadRow, ClassIndices, Vocabulary
from fedward_core.training.data import Annotation

EXCLUDED = "excluded by the site file"
MAX_KEY_FRAMES = 64
_BOX_OVERSHOOT = 2
"""Pixels by which rounding in a drawing tool may put a box outside its image."""


@dataclass
class Labelled:
    """A folder's examples and skips, while they are being worked out."""

    examples: list[Example] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    unmatched: list[Skipped] = field(default_factory=list)
    """Rows that name no file."""
    notices: list[Notice] = field(default_factory=list)
    rows_of: dict[str, tuple[int, ...]] = field(default_factory=dict)
    covering: dict[str, list[Row]] = field(default_factory=dict)
    direct: set[str] = field(default_factory=set)
    """The files that a row names one by one."""
    named: set[str] = field(default_factory=set)
    """The files whose patient the sheet or the path names."""
    key_frames: dict[str, list[int]] = field(default_factory=dict)
    masks: dict[str, list[str]] = field(default_factory=dict)
    """For each file, what its rows name as the masks of the frame that stands for it."""


@dataclass(frozen=True)
class Labeller:
    """Gives each file the label, patient and annotations of the rows that cover it."""

    vocabulary: Vocabulary
    exclusions: Exclusions
    irrelevant: Mapping[str, str]
    """The files that are no examination of the study's kind, and why."""
    patient_from: str | None = None

    def label(self, folder: Path, readings: Mapping[str, Reading], rows: Sequence[Row]) -> Labelled:
        result = Labelled()
        matcher = Matcher(folder, readings, lambda f: f in self.irrelevant or self._excluded(f))
        claims = self._claims(matcher, readings, rows, result)
        for file, reading in readings.items():
            covering = result.covering[file] = claims[file]
            numbers = result.rows_of[file] = _numbers(covering)
            labelled = any(map(_bears_label, covering))
            reason = self.irrelevant.get(file)
            if self._excluded(file) or any(self._excluded(row.name) for row in covering):
                result.skipped.append(Skipped(file, EXCLUDED, rows=numbers))
            elif reading is WITHDRAWN:
                result.skipped.append(Skipped(file, WITHDRAWN.reason, rows=numbers))
            elif reason and file not in result.direct:
                result.skipped.append(Skipped(file, reason, rows=numbers))
            elif reason in (A_MASK, MASK.reason):
                remedy = "Name it in the 'mask' column of its image's row, and not under 'file'."
                result.skipped.append(Skipped(file, str(reason), remedy, numbers, labelled))
            elif isinstance(reading, DecodeFailure):
                result.skipped.append(
                    Skipped(file, reading.reason, reading.remedy, numbers, labelled)
                )
            else:
                try:
                    result.examples.append(self._example(file, reading, covering, result))
                except BadRow as fault:
                    result.skipped.append(Skipped(file, fault.reason, fault.remedy, numbers, True))
        identities, notices = name_patients(
            [
                FileIdentity(
                    e.file,
                    e.picture.header,
                    e.patient,
                    e.has_patient_id,
                    e.exam,
                    e.file in result.named,
                )
                for e in result.examples
            ]
        )
        result.examples = [
            replace(example, patient=who.patient, has_patient_id=who.has_patient_id)
            for example, who in zip(result.examples, identities, strict=True)
        ]
        result.notices += [replace(n, rows=result.rows_of.get(n.file, ())) for n in notices]
        # A misspelt exclusion would leave in a file that the site meant to take out.
        text, remedy = "under 'exclude', but names no file, folder or row", "Correct or delete it."
        idle = self.exclusions.idle([*readings, *(row.name for row in rows)])
        result.notices += [Notice(name, text, remedy) for name in idle]
        return result

    def _claims(
        self, matcher: Matcher, readings: Mapping[str, Reading], rows: Iterable[Row], into: Labelled
    ) -> defaultdict[str, list[Row]]:
        claims: defaultdict[str, list[Row]] = defaultdict(list)
        for row in rows:
            try:
                match = matcher.match(row)
                reasons = [self.irrelevant.get(file) for file in match.files]
                withdrawn = any(readings[file] is WITHDRAWN for file in match.files)
                if not match.direct and all(reasons) and not withdrawn:
                    raise BadRow(
                        f"it covers no image for this study: {match.files[0]} is {reasons[0]}",
                        "Add the images to the folder, or correct the row.",
                    )
            except BadRow as unmatched:
                fault = row.fault or unmatched
                skip = Skipped(row.name, fault.reason, fault.remedy, _numbers([row]))
                if self._excluded(row.name):
                    skip = replace(skip, reason=f"{EXCLUDED}; {fault.reason}", remedy="")
                else:
                    skip = replace(skip, blocking=_bears_label(row))
                into.unmatched.append(skip)
                continue
            for file in match.files:
                claims[file].append(row)
            if match.direct:
                into.direct.update(match.files)
            elif row.number and row.labels is not None and not row.side:
                sides = {side_of(file, readings[file]) for file in match.files}
                if sides >= {"L", "R"}:
                    text = "one row gives its label to both the left and the right side"
                    remedy = "If it is about one side, add a 'laterality' column."
                    into.notices.append(Notice(row.name, text, remedy, (row.number,)))
        return claims

    def _excluded(self, name: str) -> bool:
        return bool(self.exclusions.covering(name))

    def _example(
        self, file: str, picture: DecodedImage, rows: Sequence[Row], into: Labelled
    ) -> Example:
        example = Example.unlabelled(file, picture)
        if in_path := patient_in_path(self.patient_from, file):
            example = replace(example, patient=in_path, has_patient_id=True)
        if in_path or any(row.patient for row in rows):
            into.named.add(file)
        if not rows:
            return example
        for row in rows:
            if row.fault:
                raise row.fault
        labels = self._labels(rows)
        patient = _agreed("patients", (row.patient for row in rows))
        key_frames = _key_frames(rows, picture)
        middle = key_frames[len(key_frames) // 2] if key_frames else None
        if masks := [
            r.mask for r in rows if r.mask and (not key_frames or r.frame in (None, middle))
        ]:
            into.masks[file] = list(dict.fromkeys(masks))
        drawn = {row.box: _carried(row.box, picture) for row in rows if row.box}
        if key_frames:
            into.key_frames[file] = key_frames
        marks = _marks(rows, labels, key_frames, drawn)
        shown = (mark.box for mark in marks if mark.frame == len(key_frames) // 2)
        if None in drawn.values():
            text = "its box lies outside the scan region, and is dropped"
            into.notices.append(Notice(file, text, "Look at its preview.", _numbers(rows)))
        if other := self.irrelevant.get(file):
            text = f"used because a row names it, though it is {other}"
            into.notices.append(Notice(file, text, "Check that it belongs.", _numbers(rows)))
        return replace(
            example,
            patient=patient or example.patient,
            has_patient_id=bool(patient) or example.has_patient_id,
            labels=labels,
            device=next((row.device for row in rows if row.device), example.device),
            columns=rows[0].columns,
            exam=_agreed("examinations", (row.exam for row in rows)) or example.exam,
            view=next((row.view for row in rows if row.view), ""),
            phase=next((r.phase for r in rows if r.phase and r.frame in (None, middle)), ""),
            split=split_named(_agreed("splits", (row.split or "" for row in rows))),
            reader=next((row.reader for row in rows if row.reader is not None), None),
            day=min((row.day for row in rows if row.day), default=example.day),
            boxes=tuple(dict.fromkeys(Box(*box) for box in shown if box)),
            # Without a key frame, nobody can tell which of a clip's frames a box was drawn on.
            marks=marks if key_frames or picture.stored_frames == 1 else (),
        )

    def _labels(self, rows: Sequence[Row]) -> ClassIndices:
        """In a multi-label study, a row with a box or a key frame may name just what that shows."""
        said = {row.labels for row in rows if row.labels is not None}
        if self.vocabulary.multi_label and () not in said:
            together = tuple(sorted({label for labels in said for label in labels}))
            of_the_file = (row.labels for row in rows if row.box is None and row.frame is None)
            if together and all(labels in (None, together) for labels in of_the_file):
                return together
        _agreed("labels", map(self.vocabulary.name, said))
        return next(iter(said), None)


def _key_frames(rows: Sequence[Row], picture: DecodedImage) -> list[int]:
    if picture.stored_frames == 1:
        return []
    frames = sorted({row.frame for row in rows if row.frame is not None})
    if frames and frames[-1] >= picture.stored_frames:
        raise BadRow(
            f"key frame {frames[-1]} is past the end of its {picture.stored_frames} frames",
            "Frames count from 0. Correct the row.",
        )
    if len(frames) > MAX_KEY_FRAMES:
        raise BadRow(
            f"its rows name {len(frames)} key frames, over the limit of {MAX_KEY_FRAMES}",
            "Keep the rows of the frames that show the finding best.",
        )
    unplaced = [row for row in rows if row.box and row.frame is None]
    framed = {row.labels for row in rows if row.frame is not None}
    remedy = "Fill in 'frame' on every row that has a box."
    if len(frames) > 1 and unplaced:
        raise BadRow("it has several key frames, and a box that names none of them", remedy)
    if frames and all(framed) and any(row.labels and row.labels not in framed for row in unplaced):
        raise BadRow("a box names no frame, and the key frame is of another finding", remedy)
    return frames


def _marks(
    rows: Sequence[Row],
    labels: ClassIndices,
    key_frames: list[int],
    drawn: Mapping[Box, Box | None],
) -> tuple[Annotation, ...]:
    marks = []
    for row in rows:
        box = drawn[row.box] if row.box else None
        place = key_frames.index(row.frame) if row.frame in key_frames else None
        if box or place is not None:
            marks.append(Annotation(place or 0, row.labels or labels or (), box))
    return tuple(dict.fromkeys(marks))


def _bears_label(row: Row) -> bool:
    return row.labels is not None or row.fault is not None


def _numbers(rows: Iterable[Row]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(row.number for row in rows if row.number))


def _agreed(what: str, values: Iterable[str]) -> str:
    distinct = sorted(set(values) - {""})
    if len(distinct) > 1:
        raise BadRow(
            f"its rows give conflicting {what}: {' and '.join(distinct[:5])}",
            "Make the rows agree, or keep one of them.",
        )
    return "".join(distinct)


def _carried(box: Box, picture: DecodedImage) -> Box | None:
    geometry = picture.geometry
    beyond = max(-box.x0, -box.y0, box.x1 - geometry.width, box.y1 - geometry.height)
    if beyond > _BOX_OVERSHOOT:
        raise BadRow(
            f"its box reaches outside the image of {geometry.width} by {geometry.height} pixels",
            "Give the box in the pixels of the file as it is in the folder.",
        )
    return geometry.carry(box)
