"""Runs one study to its release without `fedward serve`, over any exchange of packets."""

from contextlib import closing

from fedward_core.protocol.ledger import Ledger
from fedward_core.study.release import copy_release
from fedward_server.protocol.session import Session
from fedward_server.protocol.study_run import StudyRun


def run_study(home, charter, exchange, release, observe=lambda request, state: None):
    """As the only process on `home`. The folder `release` gets a copy of the release."""
    with closing(Ledger(home.ledger, home.identity(), sole=True)) as ledger:
        run = StudyRun(home, Session(charter, ledger, exchange))
        run.open()
        outcome = run.close(run.drive(observe))
    copy_release(home.study(charter.digest()).release, release)
    return outcome


class WaitForEver:
    """A wait policy that sends at once, and waits for every site until `watch` raises."""

    def __init__(self, watch=lambda: None):
        self._watch = watch

    def may_send(self, site):
        return True

    def gives_up(self, waiting, needed):
        self._watch()
        return False

    def withdraw(self, site):
        pass
