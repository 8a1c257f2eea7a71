"""When a run's rounds reached its sites, which is how every system here is timed."""

import statistics
from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Timeline:
    """Moments are by `time.time`."""

    launched: float
    """The launching command was started."""
    submitted: float
    """That command had loaded PyTorch and built the network."""
    rounds: list[float]
    """The last site held each round's model."""
    coordinator_mb: float

    @property
    def round_seconds(self) -> float:
        return statistics.median(end - start for start, end in pairwise(self.rounds))
