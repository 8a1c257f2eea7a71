"""A group of scored images, with all that a drift report compares about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedward_client.data import Dataset, Example
from fedward_core.local import Floats, Integers, Outputs

QUALITIES = ("brightness", "sharpness")


@dataclass(frozen=True)
class Scans:
    """One row an image or clip."""

    outputs: Outputs
    patients: Integers
    qualities: Floats
    """(n, QUALITIES)"""
    scanners: Sequence[str]

    @classmethod
    def of(
        cls, dataset: Dataset, indices: Sequence[int], patients: Integers, outputs: Outputs
    ) -> Self:
        examples = [dataset.examples[index] for index in indices]
        qualities = [qualities_of(dataset.key_pixels(index)) for index in indices]
        return cls(
            outputs,
            patients,
            np.reshape(qualities, (-1, len(QUALITIES))),
            [scanner_of(example) for example in examples],
        )

    @property
    def patient_count(self) -> int:
        return len(np.unique(self.patients))

    def take(self, rows: Integers) -> "Scans":
        outputs = self.outputs
        return Scans(
            Outputs(outputs.logits[rows], outputs.embeddings[rows], outputs.uncertainty[rows]),
            self.patients[rows],
            self.qualities[rows],
            [self.scanners[row] for row in rows],
        )


def scanner_of(example: Example) -> str:
    """The model and its software version. Empty where the files name neither."""
    software = example.software and f"software {example.software}"
    return ", ".join(part for part in (example.device, software) if part)


def qualities_of(pixels: NDArray[np.uint8]) -> tuple[float, float]:
    """Brightness in grey levels, and sharpness, of one prepared frame.

    Sharpness is the mean step between neighbouring pixels as a percentage of the brightness, so
    gain leaves it alone, blur lowers it and noise raises it.
    """
    grey = pixels.sum(axis=2, dtype=np.float32) / pixels.shape[2]
    # Padding and the masked surround are exactly black, and say nothing about the scan.
    lit = grey > 0
    inside = lit[1:, 1:] & lit[:-1, 1:] & lit[1:, :-1]
    if not inside.any():
        return 0.0, 0.0
    steps = np.abs(np.diff(grey, axis=0))[:, 1:] + np.abs(np.diff(grey, axis=1))[1:]
    brightness = float(grey[lit].mean())
    return brightness, 100 * float(steps[inside].mean()) / 2 / brightness
