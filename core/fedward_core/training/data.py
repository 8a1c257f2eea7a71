"""A site's examples as a recipe sees them, and a model's outputs for them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Flags, Floats, Integers, Pixels
from fedward_core.study.splits import Split


class Annotation(NamedTuple):
    """A key frame, and perhaps a box on it. A still with a box is its own key frame."""

    frame: int
    """An index into the example's key frames."""
    labels: tuple[int, ...]
    """The classes that its row names."""
    box: tuple[float, float, float, float] | None = None
    """x0, y0, x1, y1, in prepared pixels."""


RUN = 16
"""A clip that is too long to keep gives unbroken runs of about this many frames."""


@dataclass(frozen=True)
class StridedClip:
    """Every few frames of a clip, for a recipe that learns from how the image moves."""

    numbers: Sequence[int]
    """Where each frame is in the clip, from 0 and rising."""
    frames: Callable[[], NDArray[np.uint8]]
    """RGB, (frames, size, size, 3)."""
    digest: str
    """Of the pixels, and of what decides `shows_lesion`."""
    shows_lesion: Callable[[], NDArray[np.bool_]] | None = None
    """(frames,) By the site's lesion model, if it names one."""


def strided(frame_count: int, stride: int, most: int) -> list[int]:
    """Every `stride`th frame, or else `most` of those, in runs that are spread over the clip."""
    every = np.arange(0, frame_count, stride)
    if len(every) <= most:
        return list(every.tolist())
    runs = np.array_split(np.arange(most), max(1, most // RUN))
    spare = len(every) - most
    # Each run lies in the middle of its part of the clip.
    places = [run + (2 * n + 1) * spare // (2 * len(runs)) for n, run in enumerate(runs)]
    return list(every[np.concatenate(places)].tolist())


@dataclass(frozen=True)
class Labels:
    """Labelled examples, without their pixels."""

    patients: Integers
    """(n,) Equal numbers mean the same patient."""
    truth: Flags
    """(n, classes) One true class a row, or any number in a multi-label study."""
    units: Integers | None = None
    """(n,) Equal numbers get one answer to the clinical question. None: each example its own."""
    control: Flags | None = None
    """If some of `truth` was drawn at random: a further draw for every row, to correct tallies."""

    def among(self, rows: Flags | Integers) -> "Labels":
        units = None if self.units is None else self.units[rows]
        control = None if self.control is None else self.control[rows]
        return Labels(self.patients[rows], self.truth[rows], units, control)

    def __len__(self) -> int:
        return len(self.patients)

    @property
    def patient_count(self) -> int:
        return len(np.unique(self.patients))


@dataclass(frozen=True)
class Sample:
    """One image or clip, whose pixels are read when they are asked for."""

    patient: str
    frames: Callable[[], Pixels]
    """RGB, (frames, size, size, 3), spread evenly over a clip."""
    key_frames: Callable[[], Pixels] | None = None
    """Like `frames`, but those that `marks` lie on."""
    marks: Sequence[Annotation] = ()
    footage: StridedClip | None = None
    outline: Callable[[], tuple[Pixels, Flags]] | None = None
    """One frame, and where on it a lesion is. None if no lesion is outlined or boxed."""
    key: tuple[str, str] | None = None
    """The hashes of its file and of its pixels, under which its features are kept."""
    mask: Callable[[], tuple[Pixels, Pixels]] | None = None
    """Where outlines are what is learnt: one frame, and the number of each pixel's structure."""
    number: float | None = None
    """Under regression, the target."""
    unit: tuple[str, ...] = ()
    """Under regression, a patient's samples that are equal in this get one number."""
    view: str = ""
    phase: str = ""
    loop: Callable[[], tuple[Sequence[int], Pixels]] | None = None
    """Of a clip that is measured: frames close enough to follow a heartbeat, and their numbers."""


@dataclass(frozen=True)
class SplitData:
    """All that a site may learn from, calibrate on or test with.

    In a cross-fitted study, the validation and calibration splits begin with the training examples.
    """

    cases: Mapping[Split, Labels]
    samples: Mapping[Split, Sequence[Sample]]
    """Row for row with the cases."""
    unlabelled: Sequence[Sample] = ()


@dataclass(frozen=True)
class Outputs:
    """What a model makes of n examples."""

    logits: Floats
    """(n, classes) With dropout off, and divided by the temperature."""
    embeddings: NDArray[np.float32]
    """(n, width) What the image looks like to the network, for distances and drift."""
    uncertainty: Floats
    """(n,) Variance of the class probabilities over MC-dropout passes, averaged over classes."""

    def among(self, rows: Flags | Integers) -> "Outputs":
        return Outputs(self.logits[rows], self.embeddings[rows], self.uncertainty[rows])

    def followed_by(self, other: "Outputs") -> "Outputs":
        return Outputs(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )
