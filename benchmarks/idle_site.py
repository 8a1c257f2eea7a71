"""A site process whose training takes no time, so that a round is all overhead."""

import numpy as np

from fedward.simulation.site_process import serve
from fedward_client.home import Approval, SiteHome
from fedward_core.messages import Request
from fedward_core.progress import Progress
from fedward_core.release import Release
from fedward_strategies.averaging import difference_parts
from fedward_strategies.driver import Model
from fedward_strategies.secure_sum.fixed_point import Part, Vector

STEP = 2**-10


class IdleWork:
    def __init__(self, home: SiteHome, approval: Approval, progress: Progress) -> None:
        layout = approval.charter.layout
        difference = np.full(layout.size(), STEP, np.float32)
        parts = difference_parts(difference, layout, 1 / len(approval.charter.sites))
        self._vector = [*parts, Part(np.zeros(1)), Part(np.zeros(1))]

    def vector(self, request: Request, model: Model) -> Vector:
        return self._vector

    def finish(self, release: Release) -> None:
        raise NotImplementedError("the benchmark stops before any release")


if __name__ == "__main__":
    serve(IdleWork)
