from contextlib import closing

from fedward_core.ledger import Ledger
from fedward_server.conversation import Conversation
from fedward_server.study_run import StudyRun


def replay(federation):
    """A finished study's outcome, as a coordinator that restarts with no site there finds it."""
    home = federation.output.coordinator
    with closing(Ledger(home.ledger, home.identity())) as ledger:
        conversation = Conversation(federation.charter, ledger, lambda packets, needed: iter(()))
        return StudyRun(home, conversation).drive(lambda request, state: None)
