"""Studies that await the site's approval: kept for its operator, and named in its heartbeat."""

import logging
from contextlib import suppress

from fedward_client.consent.approval import omission_file
from fedward_client.home import SiteHome
from fedward_core.files import file_version
from fedward_core.protocol.heartbeat import MAX_OFFERS
from fedward_core.protocol.messages import Code, Refusal
from fedward_core.study.charter import Charter, study_id
from fedward_core.study.recalibration import base_faults
from fedward_core.study.release import SignedManifest

log = logging.getLogger(__name__)

ConsentVersion = tuple[tuple[int, int] | None, ...]


class Offers:
    """Stores offered studies, and remembers which were refused for want of approval."""

    def __init__(self, home: SiteHome) -> None:
        self._home = home
        self._refused: dict[str, ConsentVersion] = {}

    def keep(self, charter: Charter, base: SignedManifest | None = None) -> None:
        if faults := list(base_faults(charter, base)):
            raise Refusal(Code.BAD_RELEASE, " ".join(faults))
        offered = self._home.study(charter.digest())
        if offered.offer.exists() or offered.approval.exists() or omission_file(offered).exists():
            return
        undecided = [
            folder
            for folder in self._home.studies()
            if folder.offer.exists() and not folder.approval.exists()
        ]
        undecided.sort(key=lambda folder: folder.offer.stat().st_mtime_ns, reverse=True)
        for folder in undecided[MAX_OFFERS - 1 :]:
            folder.offer.unlink()
            folder.base.unlink(missing_ok=True)
            with suppress(OSError):  # A record that the site declined stays.
                folder.path.rmdir()
        if base:
            base.save(offered.base)
        charter.save(offered.offer)
        log.warning("The study %r awaits approval. Run: fedward site approve", charter.study.name)

    def consent(self, charter: str) -> ConsentVersion:
        """Differs whenever the site's answer to this study may have changed."""
        folder = self._home.study(charter)
        files = (folder.approval, folder.declined, folder.singled_out, omission_file(folder))
        return tuple(map(file_version, (*files, self._home.policy_file)))

    def note_refusal(self, charter: str, consent: ConsentVersion) -> None:
        # Replaced and never changed, since another thread reads it.
        self._refused = dict([*self._refused.items(), (study_id(charter), consent)][-MAX_OFFERS:])

    def unapproved(self) -> tuple[str, ...]:
        """The coordinator asks again once a study has gone from here."""
        return tuple(id_ for id_, was in self._refused.items() if self.consent(id_) == was)
