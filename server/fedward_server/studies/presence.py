"""Who is there: what the sites' heartbeats say, and whom a study therefore waits for."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache

from fedward_core.errors import FedwardError
from fedward_core.protocol.heartbeat import SILENT_SECONDS, Activity, Heartbeat, version_mismatch
from fedward_core.protocol.messages import PROTOCOL
from fedward_core.study.charter import MAX_SITES, Charter
from fedward_core.transport.packet import Packet
from fedward_server.studies.store import Presence, SiteView, StudyRequest, now
from fedward_server.transport.server_app import Channel, WaitPolicy
from fedward_server.transport.superlink import EmbeddedSuperLink

SLOW_SECONDS = 10.0
LONGEST_BACKOFF_SECONDS = 300.0

_PRESENCE = {
    Activity.IDLE: Presence.CONNECTED,
    Activity.WORKING: Presence.WORKING,
    Activity.STALLED: Presence.STALLED,
    Activity.PAUSED: Presence.PAUSED,
}
_NEVER_ANSWERS = (Presence.REVOKED, Presence.OTHER_VERSION)


@dataclass
class PresenceTracker:
    """How each site stands, by its latest heartbeat."""

    link: EmbeddedSuperLink
    signing_keys: Mapping[str, str]
    """Of the sites that are admitted now."""

    def heartbeat(self, site: str) -> Heartbeat:
        contact = self.link.contact(site)
        return _parsed(contact.heartbeat if contact else "{}")

    def presence(self, site: str) -> Presence:
        contact = self.link.contact(site)
        if site not in self.signing_keys:
            return Presence.REVOKED
        if not contact or contact.signed_off or time.monotonic() - contact.at > SILENT_SECONDS:
            return Presence.OFFLINE
        if contact.protocol != PROTOCOL:
            return Presence.OTHER_VERSION
        return _PRESENCE[self.heartbeat(site).activity]

    def presence_in(self, charter: Charter, study_id: str, site: str) -> Presence:
        # A site outside the roster is one that must agree to being left out.
        if site in charter.sites and self.signing_keys.get(site) != charter.sites[site]:
            return Presence.REVOKED
        presence, heartbeat = self.presence(site), self.heartbeat(site)
        if presence in (Presence.OFFLINE, *_NEVER_ANSWERS) or study_id not in heartbeat.unapproved:
            return presence
        return Presence.DECLINED if study_id in heartbeat.declined else Presence.UNAPPROVED

    def view(self, site: str) -> SiteView:
        contact, presence = self.link.contact(site), self.presence(site)
        heard = contact and now() - timedelta(seconds=time.monotonic() - contact.at)
        return SiteView(
            presence=presence,
            quarters=self.heartbeat(site).quarters if presence == Presence.WORKING else 0,
            last_contact=heard.replace(microsecond=0) if heard else None,
            advice=" ".join(self.obstacle(site).args) if presence == "other version" else None,
        )

    def obstacle(self, site: str) -> FedwardError:
        """Why a site can never answer as things stand."""
        contact = self.link.contact(site)
        if contact and contact.protocol != PROTOCOL:
            return version_mismatch(f"The site {site}", contact.protocol, PROTOCOL)
        return FedwardError(
            f"The key with which the site {site} is in this study has been revoked or replaced.",
            "Launch a new study with the sites as they are now.",
        )


class QuorumWaitPolicy(WaitPolicy):
    """One study's exchanges. A slow site is waited for, and under a quorum a lost one is not."""

    def __init__(
        self,
        channel: Channel,
        tracker: PresenceTracker,
        charter: Charter,
        request: StudyRequest,
        tell: Callable[[dict[str, Presence]], None],
    ) -> None:
        """`tell` hears at every poll who is awaited, and may raise to end the exchange."""
        self._channel = channel
        self._tracker = tracker
        self._charter = charter
        self._request = request
        self._tell = tell
        self.grace_seconds = request.grace_seconds
        self.deadline_seconds = request.deadline_seconds
        self.is_offering = True
        """A paused site takes an offer, and nothing else."""
        self._away_since: dict[str, float] = {}
        self._answered: dict[str, tuple[bytes, int, float]] = {}
        """The last request that each site answered, how often, and when."""
        self._packets: Mapping[str, Packet] = {}
        self._began = 0.0
        self._half_took = math.inf
        """How long half of the sites took to answer."""

    def exchange(self, packets: Mapping[str, Packet], needed: int) -> Iterator[tuple[str, Packet]]:
        self._packets, self._began, self._half_took = packets, time.monotonic(), math.inf
        try:
            for count, (site, reply) in enumerate(self._channel.exchange(packets, needed, self), 1):
                self._answered[site] = (
                    packets[site].header,
                    self._times(site) + 1,
                    time.monotonic(),
                )
                self._away_since.pop(site, None)
                if self._half_took == math.inf and 2 * count >= len(packets):
                    self._half_took = time.monotonic() - self._began
                yield site, reply
        finally:
            self._packets = {}

    def may_send(self, site: str) -> bool:
        presence = self._presence(site)
        if times := self._times(site):
            # In case a site's heartbeat says yes and its replies say no: each costs a ledger entry.
            backoff = min(0.1 * 2 ** min(times, 20), LONGEST_BACKOFF_SECONDS)
            if time.monotonic() < self._answered[site][2] + backoff:
                return False
        return presence.will_answer or (presence == Presence.PAUSED and self.is_offering)

    def gives_up(self, waiting: Collection[str], needed: int) -> bool:
        presences = {site: self._presence(site) for site in waiting}
        self._tell(presences)
        # Whatever a site has answered to the offer, the study has yet to need it.
        answered = self._packets.keys() - set(waiting) if self.is_offering else set()
        lost = [site for site in (*waiting, *answered) if self._presence(site) in _NEVER_ANSWERS]
        if lost and len(waiting) - len(lost) < needed:
            if lost[0] in self._charter.sites or lost[0] in self._tracker.signing_keys:
                raise self._tracker.obstacle(lost[0])
            raise FedwardError(
                f"The study repeats one without the site {lost[0]}, which must agree to that, and "
                "which is no longer admitted.",
                "If it has left for good, ask each site to add it to 'departed_sites' in its "
                "policy. Then resume the study.",
            )
        waited_out = [self._is_waited_out(site, presences[site]) for site in waiting]
        return needed <= 0 and all(waited_out)

    def withdraw(self, site: str) -> None:
        self._tracker.link.withdraw(site)

    def _times(self, site: str) -> int:
        header, times, _ = self._answered.get(site, (None, 0, 0))
        return times if header == self._packets[site].header else 0

    def _presence(self, site: str) -> Presence:
        presence = self._tracker.presence_in(self._charter, self._request.id, site)
        is_behind = time.monotonic() - self._began > max(SLOW_SECONDS, 2 * self._half_took)
        return Presence.SLOW if presence == Presence.WORKING and is_behind else presence

    def _is_waited_out(self, site: str, presence: Presence) -> bool:
        clock = time.monotonic()
        if presence.will_answer:
            self._away_since.pop(site, None)
            return clock - self._began > (self.deadline_seconds or math.inf)
        away = clock - self._away_since.setdefault(site, clock)
        return presence in _NEVER_ANSWERS or away >= self.grace_seconds


@lru_cache(maxsize=2 * MAX_SITES)
def _parsed(text: str) -> Heartbeat:
    try:
        return Heartbeat.model_validate_json(text)
    except ValueError:
        return Heartbeat()
