"""What a strategy keeps at a site from one round to the next."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.numpy

from fedward_core.files import write_atomic
from fedward_core.training.weights import Weights

FOLDER = "memory"
"""Within a study's folder."""


class StrategyState:
    """The arrays that a strategy keeps at a site between rounds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def remember(self, round_number: int, arrays: Mapping[str, Weights]) -> None:
        write_atomic(self._path(round_number), safetensors.numpy.save(dict(arrays)), private=True)
        # The one before stays, since a restart may do this round again.
        for older in self._rounds(round_number)[:-1]:
            self._path(older).unlink()

    def recall(self, before_round: int) -> Mapping[str, Weights] | None:
        for latest in self._rounds(before_round)[-1:]:
            return safetensors.numpy.load(self._path(latest).read_bytes())
        return None

    def _rounds(self, before: int) -> list[int]:
        kept = (int(path.stem) for path in self._folder.glob("[0-9]*.safetensors"))
        return sorted(number for number in kept if number < before)

    def _path(self, round_number: int) -> Path:
        return self._folder / f"{round_number}.safetensors"
