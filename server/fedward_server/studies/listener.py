"""How a program that runs the coordinator in its own process follows it."""

from collections.abc import Mapping

from fedward_core.protocol.messages import Request
from fedward_server.protocol.study_run import Outcome
from fedward_server.studies.store import StudyView
from fedward_strategies.driver import StudyState


class Listener:
    """Hears what a running coordinator does. This one ignores it; `fedward simulate` has its own.

    An error that `listening` or `tick` raises ends the server. The other two are called in the
    thread of the study whose id they are given.
    """

    wants_reports = True
    """Whether each study that ends gets its report in the coordinator's home."""

    def listening(self, port: int) -> None:
        """The sites' port is open."""

    def tick(self, studies: Mapping[str, StudyView]) -> None:
        """Called several times a second, with every study by its id."""

    def step(self, id_: str, title: str, request: Request, state: StudyState) -> None:
        """A secure sum begins."""

    def ended(self, id_: str, result: Outcome | Exception) -> None:
        """A study has finished or failed."""
