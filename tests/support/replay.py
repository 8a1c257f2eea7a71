from contextlib import closing

from fedward_core.protocol.ledger import Ledger
from fedward_server.protocol.session import Session
from fedward_server.protocol.study_run import StudyRun


def replay(federation):
    """A finished study's outcome, as a coordinator that restarts with no site there finds it."""
    home = federation.output.coordinator
    with closing(Ledger(home.ledger, home.identity())) as ledger:
        session = Session(federation.charter, ledger, lambda packets, needed: iter(()))
        return StudyRun(home, session).drive(lambda request, state: None)
