"""The coordinator as a Flower ServerApp, on the public Message API alone."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Protocol

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedward_core.errors import FedwardError
from fedward_core.transport.flower_records import (
    LOST_IN_TRANSIT,
    MESSAGE_TYPE,
    from_records,
    to_records,
)
from fedward_core.transport.packet import Packet

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
# Flower discards a reply that comes after this. Deadlines are for a wait policy to set.
MESSAGE_LIFE_SECONDS = 365 * 24 * 3600.0


class WaitPolicy(Protocol):
    """When an exchange may send, and when it stops waiting."""

    def may_send(self, site: str) -> bool: ...

    def gives_up(self, waiting: Collection[str], needed: int) -> bool:
        """`needed` more replies must come from those `waiting`. Asked at every poll."""

    def withdraw(self, site: str) -> None:
        """Nobody awaits the site's reply any longer."""


class Channel:
    """Requests to named sites and their replies, over any Flower grid.

    Threads may share it. A site has one request at a time, and they queue for it in order.
    """

    def __init__(self, grid: Grid, nodes: Mapping[str, int]) -> None:
        self._grid = grid
        self._nodes = nodes
        self._lock = threading.Lock()
        self._queues: dict[str, list[object]] = defaultdict(list)

    def exchange(
        self, packets: Mapping[str, Packet], needed: int, wait_policy: WaitPolicy
    ) -> Iterator[tuple[str, Packet]]:
        """Send each site its packet, and yield each site's reply once, as it arrives.

        This waits for sites that are absent or slow, until the policy gives up or raises.
        A site may be sent its packet more than once. Payloads are not copied: leave them
        unchanged meanwhile.
        """
        ticket = object()
        unanswered = dict(zip(packets, to_records(packets.values()), strict=True))
        # Only these message ids are ever pulled, so an earlier exchange's reply cannot surface.
        sent: dict[str, str] = {}
        try:
            while unanswered:
                if wait_policy.gives_up(unanswered, needed - len(packets) + len(unanswered)):
                    return
                next_poll = time.monotonic() + POLL_SECONDS
                unsent = unanswered.keys() - sent.values()
                due = {s for s in unsent if self._has_turn(s, ticket, wait_policy.may_send(s))}
                sent |= self._send({s: r for s, r in unanswered.items() if s in due})
                replies = list(self._grid.pull_messages(list(sent))) if sent else []
                waiting_for = len(unanswered)
                while replies:
                    site = sent.pop(replies[-1].metadata.reply_to_message_id)
                    if _was_lost(replies[-1]):
                        replies.pop()
                        continue
                    del unanswered[site]
                    self._has_turn(site, ticket, wanted=False)
                    # No name holds the reply here, so it is freed as soon as the caller drops it.
                    yield site, _packet(site, replies.pop())
                if len(unanswered) == waiting_for:
                    time.sleep(max(0.0, next_poll - time.monotonic()))
        finally:
            for site in sent.values():
                wait_policy.withdraw(site)
            for site in unanswered:
                self._has_turn(site, ticket, wanted=False)

    def _has_turn(self, site: str, ticket: object, wanted: bool) -> bool:
        """Join or leave the site's queue."""
        with self._lock:
            queue = self._queues[site]
            if wanted and ticket not in queue:
                queue.append(ticket)
            elif not wanted and ticket in queue:
                queue.remove(ticket)
            return wanted and queue[0] is ticket

    def _send(self, contents: Mapping[str, RecordDict]) -> dict[str, str]:
        """Send to those of the sites that are connected. Returns message id to site."""
        online = set(self._grid.get_node_ids()) if contents else set()
        messages = {
            site: Message(content, node, MESSAGE_TYPE, ttl=MESSAGE_LIFE_SECONDS)
            for site, content in contents.items()
            if (node := self._nodes.get(site, 0)) in online
        }
        ids = self._grid.push_messages(list(messages.values()))
        return {id_: site for id_, site in zip(ids, messages, strict=True) if id_}


def server_app(main: Callable[[Channel], None], nodes: Mapping[str, int]) -> ServerApp:
    """A ServerApp that runs `main`. `nodes` maps site names to Flower's node ids."""
    app = ServerApp()

    @app.main()
    def run(grid: Grid, context: Context) -> None:
        main(Channel(grid, nodes))

    return app


def _was_lost(reply: Message) -> bool:
    return reply.has_error() and reply.error.code in LOST_IN_TRANSIT


def _packet(site: str, reply: Message) -> Packet:
    """A reply that is no packet gives an empty one, which fails verification."""
    if reply.has_error():
        # The reason is left out: a site could put anything in it.
        code = reply.error.code
        log.warning("Site '%s' failed to answer (Flower error %d). Its log says why.", site, code)
    else:
        try:
            return from_records(reply.content)
        except FedwardError as error:
            log.warning("From site '%s': %s %s", site, error.cause, error.remedy)
    return Packet(b"")
