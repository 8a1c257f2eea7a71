"""Takes the drift verdicts that sites choose to share out of their heartbeats, and records them."""

from collections.abc import Mapping
from datetime import timedelta

from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import DriftVerdict, Message
from fedward_core.study.charter import study_id
from fedward_core.transport.packet import Packet
from fedward_server.studies.store import SharedVerdict, StudyStore, StudyView, Verdicts, now

AT_MOST_EVERY = timedelta(minutes=10)
"""A site reports daily at the most. This bounds what a dishonest one can add to the ledger."""


class DriftVerdictLog:
    """Each site's latest shared drift verdict, in the study store and in the ledger."""

    def __init__(self, store: StudyStore, ledger: Ledger) -> None:
        self._store = store
        self._ledger = ledger
        self._latest = dict(store.verdicts().sites)

    def take(self, site: str, message: Message, studies: Mapping[str, StudyView]) -> None:
        """Only a newer verdict counts, signed by the site, on a study that it took part in."""
        body, entry, last = message.body, message.entry, self._latest.get(site)
        if last and last.author == entry.author and entry.number <= last.number:
            return
        if last and now() - last.received < AT_MOST_EVERY:
            return
        if not isinstance(body, DriftVerdict) or entry.payload:
            return
        study = studies.get(study_id(body.charter))
        if not study or study.request.charter != body.charter or site not in study.status.approved:
            return
        if not message.is_from(study.request.sites[site]):
            return
        self._ledger.receive(Packet(message.canonical()), entry.author)
        self._latest[site] = SharedVerdict(
            study=study.request.name,
            verdict=body.verdict,
            received=now(),
            author=entry.author,
            number=entry.number,
        )
        Verdicts(sites=self._latest).save(self._store.verdicts_file)
