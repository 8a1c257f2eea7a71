"""The examples that training, calibration, prediction and drift all work from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np

from fedward_client.data.decoded import Box, DecodedImage
from fedward_client.data.labels.cells import iso_date
from fedward_client.data.pin import Pin, PinnedFile
from fedward_client.data.reading.cache import read_pixels
from fedward_core.files import encodable, sha256
from fedward_core.study.splits import Split
from fedward_core.training.data import Annotation, StridedClip


@dataclass(frozen=True)
class Example:
    """One image or one clip."""

    file: str
    patient: str
    """The unit of splits. Patients who share an image share this name."""
    has_patient_id: bool
    """False where the examination, or else the file, stands in for a patient."""
    labels: tuple[int, ...] | None
    """Indices into the study's classes. None is unlabelled; () is every class absent."""
    digest: str
    """SHA-256 of the prepared pixels."""
    frames: int
    device: str
    software: str
    columns: Mapping[str, str]
    picture: DecodedImage = field(repr=False)
    boxes: tuple[Box, ...] = ()
    """In prepared pixels, on the frame that `Dataset.key_pixels` gives."""
    key_picture: DecodedImage | None = field(default=None, repr=False)
    """The clip's key frames, where the sheet names some."""
    marks: tuple[Annotation, ...] = ()
    former_id: str = ""
    """The patient's own id, where a shared image has put them under another's."""
    footage: StridedClip | None = field(default=None, repr=False)
    """Of a training patient's clip, where the study pre-trains."""
    exam: str = ""
    """Names the patient's examination that the file belongs to. Empty if nothing says."""
    split: Split | None = None
    """The split that the site declares for the patient, if it declares one."""
    reader: tuple[int, ...] | None = None
    """The clinician's own call, like `labels`."""
    view: str = ""
    """As the sheet has it. Echo's apical views are always `2CH`, `3CH` and `4CH`."""
    phase: str = ""
    """As the sheet has it. End-diastole and end-systole are `ED` and `ES`."""
    day: date | None = None
    """Of the examination: from the sheet, where the study has `test_from`, or else from DICOM."""
    masks: tuple[DecodedImage, ...] = field(default=(), repr=False)
    """What `Dataset.outline` is made of. Empty if no outline is known."""
    assigned_split: Split | None = None
    """In a simulation, the split of another site's patient with whom this one shares an image."""
    number: float | None = None
    """Under regression, the target. `labels` then say whether it is positive."""
    not_assessable: str = ""
    """For prediction: why the file, though readable, must get no diagnosis."""

    @property
    def has_identity(self) -> bool:
        """Whether anything ties the file to a patient or to an examination."""
        return self.has_patient_id or bool(self.exam)

    @property
    def ids(self) -> set[str]:
        """Every id that the hospital might know the patient by."""
        named = self.patient if self.has_patient_id else ""
        return {named, self.former_id, self.picture.header.patient} - {""}

    def pinned(self) -> PinnedFile:
        said = (self.labels, self.patient, self.exam, self.split, self.day, self.reader, self.marks)
        drawn = [each.pixel_hash for each in (self.key_picture, *self.masks) if each]
        return PinnedFile(
            content=self.picture.source,
            said=sha256(json.dumps([said, drawn, self.view, self.phase], default=str).encode()),
            labelled=self.labels is not None,
            split=self.assigned_split,
        )

    @classmethod
    def unlabelled(cls, file: str, picture: DecodedImage) -> "Example":
        """All that the file says about itself."""
        header = picture.header
        return cls(
            file=file,
            patient=header.patient or file,
            exam=header.study_uid or header.accession,
            day=iso_date(header.study_date),
            has_patient_id=bool(header.patient),
            labels=None,
            digest=picture.pixel_hash,
            frames=picture.shape[0],
            device=header.device,
            software=header.software,
            columns={},
            picture=picture,
        )


@dataclass(frozen=True)
class Skipped:
    """A file that is not used, or a row of the sheet that names no usable file."""

    file: str
    reason: str
    remedy: str = ""
    rows: tuple[int, ...] = ()
    blocking: bool = False
    """A label would be lost, and the site has not accepted that."""

    def __str__(self) -> str:
        rows = ", ".join(map(str, self.rows[:5]))
        return f"{self.file} (row {rows}): {self.reason}" if rows else f"{self.file}: {self.reason}"


@dataclass(frozen=True)
class Notice:
    """Something that stops nothing, but that a person should look at."""

    file: str
    text: str
    remedy: str
    rows: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.file}: {self.text}" if self.file else self.text


@dataclass(frozen=True)
class Owner:
    """Whose an input to prediction is, once all inputs have been seen."""

    file: str
    patient: str
    exam: str
    has_patient_id: bool


@dataclass(frozen=True)
class Dataset:
    """The usable files of a folder, whose prepared pixels lie in a cache, and the skipped ones."""

    examples: Sequence[Example]
    skipped: Sequence[Skipped]
    cache: Path
    folder: Path = Path()
    """Where the examples' `file` paths start from."""
    unreadable: Sequence[Skipped] = ()
    """For prediction: those of the skipped files that are owed the answer "cannot assess"."""
    owners: Mapping[str, Owner] = field(default_factory=dict)
    """In the last part of a stream of inputs: whose each file of every part is."""
    site_words: Mapping[str, tuple[int, ...] | None] = field(default_factory=dict)
    """The site file's own words for labels, each with its classes."""
    pin: Pin = field(default_factory=Pin, repr=False)
    """What an approval of this reading saves, so that later readings give the same examples."""

    def with_examples(self, examples: Sequence[Example]) -> "Dataset":
        """A copy that holds these examples, and pins them."""
        pinned = {encodable(example.file): example.pinned() for example in examples}
        return replace(
            self, examples=examples, pin=self.pin.model_copy(update={"examples": pinned})
        )

    def pixels(self, index: int) -> np.ndarray:
        """RGB, uint8, of shape (frames, image_size, image_size, 3)."""
        return read_pixels(self.cache, self.examples[index].picture)

    def key_frames(self, index: int) -> np.ndarray:
        """Like `pixels`, but the key frames where the sheet names some."""
        example = self.examples[index]
        return read_pixels(self.cache, example.key_picture or example.picture)

    def outline(self, index: int) -> np.ndarray | None:
        """uint8, (image_size, image_size), on `key_pixels`: 0 is background, and k structure k.

        None if no outline is known.
        """
        masks = [read_pixels(self.cache, mask)[0, ..., 0] for mask in self.examples[index].masks]
        return np.maximum.reduce(masks) if masks else None

    def key_pixels(self, index: int) -> np.ndarray:
        """The one frame that stands for an example, of shape (image_size, image_size, 3).

        It is the middle one of `key_frames`.
        """
        frames = self.key_frames(index)
        return np.asarray(frames[len(frames) // 2])
