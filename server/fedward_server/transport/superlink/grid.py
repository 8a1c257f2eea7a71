"""The Flower grid on which the ServerApp runs."""

import time
from collections.abc import Iterable
from typing import cast

from flwr.app import Error, Message, RecordDict
from flwr.app.message import make_message, remove_content_from_message
from flwr.common.constant import ErrorCode
from flwr.server.superlink.linkstate.utils import create_message_error_unavailable_ins_message
from flwr.serverapp import Grid
from flwr.supercore.inflatable import inflatable_object as inflatable
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.run import Run

from fedward_core.transport.flower_objects import ObjectBuffer
from fedward_core.transport.flower_records import fits_inline
from fedward_server.transport.superlink.state import LinkState, PendingRequest

WAIT_SECONDS = 0.1


class LinkGrid(Grid):
    """A grid straight onto the state. A new request to a node replaces its open one."""

    def __init__(self, state: LinkState) -> None:
        self._state = state

    def set_run(self, run: Run) -> None:
        self._state.run = run

    @property
    def run(self) -> Run:
        return self._state.run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return self._state.get_nodes(self.run.run_id)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        with inflatable.no_object_id_recompute():
            return [self._push(message) for message in messages]

    def _push(self, message: Message) -> str:
        state, node = self._state, message.metadata.dst_node_id
        message.metadata.__dict__["_message_id"] = message.object_id
        objects = inflatable.get_all_nested_objects(message)
        envelope = message if fits_inline(message) else remove_content_from_message(message)
        with state.lock:
            state.end_turn(node)
            if state.store_message_ins(envelope) is None:
                return ""
            tree = inflatable.get_object_tree(message)
            for object_id in state.object_store.preregister(self.run.run_id, tree):
                state.object_store.put(object_id, objects[object_id].deflate())
            state.turns[node] = PendingRequest(envelope)
            state.release_pull(node)
        return message.metadata.message_id

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """The replies that are complete, after a brief wait if there are none yet."""
        state, wanted = self._state, set(message_ids)
        with state.changed:
            turns = [t for t in state.turns.values() if t.request.metadata.message_id in wanted]
            if lost := wanted - state.message_ins_store.keys():
                run_id = self.run.run_id
                return [create_message_error_unavailable_ins_message(i, run_id) for i in lost]
            state.changed.wait_for(lambda: any(turn.answered for turn in turns), WAIT_SECONDS)
            answered = [turn for turn in turns if turn.answered]
            for turn in answered:
                state.end_turn(turn.request.metadata.dst_node_id)
        return [_inflate(cast(Message, turn.reply), turn.inbox) for turn in answered]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        waiting, start = set(self.push_messages(messages)) - {""}, time.monotonic()
        replies: list[Message] = []
        while waiting and (timeout is None or time.monotonic() - start < timeout):
            replies += self.pull_messages(waiting)
            waiting -= {reply.metadata.reply_to_message_id for reply in replies}
        return replies


def _inflate(envelope: Message, inbox: ObjectBuffer | None) -> Message:
    """The reply with its content, under the metadata that was checked when it arrived."""
    if inbox is None:
        return envelope
    try:
        message = inflate_object_from_contents(
            envelope.metadata.message_id, inbox.contents, objects={**inbox.array_records()}
        )
        return make_message(envelope.metadata, cast(Message, message).content)
    except Exception:  # The bytes are the site's, and Flower's parsers raise all sorts.
        return make_message(envelope.metadata, error=Error(ErrorCode.UNKNOWN))
