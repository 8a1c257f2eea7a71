"""The coordinator as a Flower ServerApp, on the public Message API alone."""

import time
from collections.abc import Callable, Iterator, Mapping

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedward_core.errors import FedwardError
from fedward_core.flower_records import LOST_IN_TRANSIT, MESSAGE_TYPE, from_records, to_records
from fedward_core.packet import Packet

POLL_SECONDS = 0.1
# Flower discards a reply that comes after this. Deadlines are for `watch` to set.
MESSAGE_LIFE_SECONDS = 365 * 24 * 3600.0


class Channel:
    """Requests to named sites and their replies, over any Flower grid."""

    def __init__(self, grid: Grid, nodes: Mapping[str, int], watch: Callable[[], None]) -> None:
        self._grid = grid
        self._nodes = nodes
        self._watch = watch

    def exchange(self, packets: Mapping[str, Packet]) -> Iterator[tuple[str, Packet]]:
        """Send each site its packet, and yield each site's reply once, as it arrives.

        This waits for sites that are absent or slow, until `watch` raises. A site may be sent
        its packet more than once. Payloads are not copied: leave them unchanged meanwhile.
        """
        unanswered = dict(zip(packets, to_records(packets.values()), strict=True))
        # Only these message ids are ever pulled, so an earlier exchange's reply cannot surface.
        sent: dict[str, str] = {}
        while unanswered:
            self._watch()
            next_poll = time.monotonic() + POLL_SECONDS
            sent |= self._send({s: r for s, r in unanswered.items() if s not in sent.values()})
            replies = list(self._grid.pull_messages(list(sent))) if sent else []
            waiting_for = len(unanswered)
            while replies:
                site = sent.pop(replies[-1].metadata.reply_to_message_id)
                if _was_lost(replies[-1]):
                    replies.pop()
                    continue
                del unanswered[site]
                # No name holds the reply here, so it is freed as soon as the caller drops it.
                yield site, _packet(site, replies.pop())
            if len(unanswered) == waiting_for:
                time.sleep(max(0.0, next_poll - time.monotonic()))

    def _send(self, contents: Mapping[str, RecordDict]) -> dict[str, str]:
        """Send to those of the sites that are connected. Returns message id to site."""
        online = set(self._grid.get_node_ids()) if contents else set()
        messages = {
            site: Message(content, self._nodes[site], MESSAGE_TYPE, ttl=MESSAGE_LIFE_SECONDS)
            for site, content in contents.items()
            if self._nodes[site] in online
        }
        ids = self._grid.push_messages(list(messages.values()))
        return {id_: site for id_, site in zip(ids, messages, strict=True) if id_}


def server_app(
    main: Callable[[Channel], None], nodes: Mapping[str, int], watch: Callable[[], None]
) -> ServerApp:
    """A ServerApp that runs `main`. `nodes` maps site names to Flower's node ids."""
    app = ServerApp()

    @app.main()
    def run(grid: Grid, context: Context) -> None:
        main(Channel(grid, nodes, watch))

    return app


def _was_lost(reply: Message) -> bool:
    return reply.has_error() and reply.error.code in LOST_IN_TRANSIT


def _packet(site: str, reply: Message) -> Packet:
    if reply.has_error():
        # The reason is left out: a site could put anything in it.
        raise FedwardError(
            f"Site '{site}' failed to answer (Flower error {reply.error.code}).",
            "Ask that site's operator to read its log, where the cause stays.",
        )
    try:
        return from_records(reply.content)
    except FedwardError as error:
        raise FedwardError(f"From site '{site}': {error.cause}", error.remedy) from error
