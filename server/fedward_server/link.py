"""An embedded Flower SuperLink: the Fleet API alone, with no Control API and no app bundles.

This is the coordinator's only use of Flower's private names. The wire is Flower's own, with
three liberties that a stock SuperNode tolerates: a pull is held open until there is a request, a
small request also rides inside its message, and a request is delivered again until answered.
"""

import asyncio
import logging
import threading
import time
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from inspect import isawaitable
from typing import Any, cast

from flwr.app import Context, Error, Message, RecordDict
from flwr.app.message import make_message, remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID, ErrorCode
from flwr.common.serde import message_from_proto
from flwr.proto import fleet_pb2 as fleet
from flwr.proto import heartbeat_pb2, message_pb2
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.server.superlink.linkstate.utils import create_message_error_unavailable_ins_message
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable import inflatable_object as inflatable
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from flwr.superlink.servicer.fleet import fleet_handlers
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fedward_core.errors import FedwardError
from fedward_core.flower_inbox import CHUNK_BYTES, Inbox
from fedward_core.flower_records import INLINE_BYTES, fits_inline
from fedward_server.certificates import TlsFiles
from fedward_server.door import Door, Route, open_door

logger = logging.getLogger(__name__)

HOLD_PULL_SECONDS = 10.0  # well inside the 30 s after which Flower's nodes and many proxies give up
HOLD_GRID_SECONDS = 0.1
ENVELOPE_BYTES = 2**12


@dataclass
class _Turn:
    """A node's one open request, and as much of the reply as has arrived."""

    request: Message
    reply: Message | None = None
    inbox: Inbox | None = None  # for a reply that is too large to come inline

    @property
    def answered(self) -> bool:
        return self.reply is not None and not (self.inbox and self.inbox.missing)


class _State(InMemoryLinkState):
    """Flower's state for one run, with at most one turn per node, so that memory is bounded."""

    def __init__(self) -> None:
        # The store holds only our own requests, which were hashed a moment before.
        super().__init__(NoOpFederationManager(), InMemoryObjectStore(verify=False))
        self.changed = threading.Condition(self.lock)
        self.turns: dict[int, _Turn] = {}
        self.held_pulls: dict[int, Callable[[], object]] = {}
        run_id = self.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        self.task_id = cast(int, self.get_run_info()[0].primary_task_id)
        self.claim_task(self.task_id)
        self.activate_task(self.task_id)
        # The app shares this process, so its run has no heartbeat to miss.
        self.task_token_store.clear()
        self.run = self.get_run_info(run_ids=[run_id])[0]

    def release_pull(self, node: int) -> None:
        if release := self.held_pulls.pop(node, None):
            release()

    def open_turn(self, node: int) -> _Turn | None:
        turn = self.turns.get(node)
        return turn if turn and not turn.answered else None

    def end_turn(self, node: int) -> None:
        if turn := self.turns.pop(node, None):
            self.delete_messages({turn.request.metadata.message_id})
            self.object_store.delete(turn.request.metadata.message_id)


class _Fleet:
    """What a site may ask. Calls run one at a time, on the door's thread."""

    def __init__(self, state: _State) -> None:
        self._state = state

    def door(self) -> Door:
        calls: dict[str, tuple[Any, Callable[[int, Any], Any], int]] = {
            "activate-node": (fleet.ActivateNodeRequest, self._activate, 0),
            "deactivate-node": (fleet.DeactivateNodeRequest, self._deactivate, 0),
            "send-node-heartbeat": (heartbeat_pb2.SendNodeHeartbeatRequest, self._heartbeat, 0),
            "pull-messages": (fleet.PullMessagesRequest, self._pull, 0),
            "pull-object": (message_pb2.PullObjectRequest, self._pull_object, 0),
            "confirm-message-received": (
                message_pb2.ConfirmMessageReceivedRequest,
                # The request is kept until it is answered, in case the site restarts.
                lambda node, request: message_pb2.ConfirmMessageReceivedResponse(),
                0,
            ),
            "push-messages": (fleet.PushMessagesRequest, self._push, 2 * INLINE_BYTES),
            "push-object": (message_pb2.PushObjectRequest, self._push_object, CHUNK_BYTES),
        }
        routes = {f"/v1/fleet/{name}": self._route(*call) for name, call in calls.items()}
        return Door(routes, self._identify)

    def _identify(self, headers: Headers) -> int:
        try:
            key = b64decode(headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
        except ValueError:
            key = b""
        node = self._state.get_node_id_by_public_key(key)
        if node is None:
            raise HTTPException(HTTPStatus.FORBIDDEN, "Unknown node key")
        # Flower checks the signature against a parsed body. This stands in for the unread one.
        claim = {"protobuf_request": fleet.ActivateNodeRequest(public_key=key)}
        authenticate_node(Request({"type": "http", "headers": headers.raw, "state": claim}))
        return node

    def _route(self, kind: Any, call: Callable[[int, Any], Any], content_bytes: int) -> Route:
        async def handle(node: int, body: bytes) -> Response:
            try:
                request = kind.FromString(body)
                with self._state.lock:
                    if hasattr(request, "node") and request.node.node_id != node:
                        raise HTTPException(HTTPStatus.CONFLICT, "Activate this node again")
                    result = call(node, request)
                if isawaitable(result):
                    result = await result
            except HTTPException:
                raise
            except Exception as error:  # The bytes are the site's, and parsers raise all sorts.
                logger.info("Refused a malformed %s.", kind.__name__, exc_info=True)
                raise HTTPException(HTTPStatus.BAD_REQUEST) from error
            return Response(result.SerializeToString(), media_type=PROTOBUF_MEDIA_TYPE)

        return Route(content_bytes + ENVELOPE_BYTES, handle)

    def _activate(self, node: int, request: fleet.ActivateNodeRequest) -> object:
        if self._state.get_node_id_by_public_key(request.public_key) != node:
            raise HTTPException(HTTPStatus.FORBIDDEN, "Not this node's key")
        # Flower would make a restarted site wait until its last heartbeat had lapsed.
        self._state.deactivate_node(node)
        return fleet_handlers.activate_node(request, self._state)

    def _deactivate(self, node: int, request: fleet.DeactivateNodeRequest) -> object:
        self._state.deactivate_node(node)
        self._state.release_pull(node)
        return fleet.DeactivateNodeResponse()

    def _heartbeat(self, node: int, request: heartbeat_pb2.SendNodeHeartbeatRequest) -> object:
        return fleet_handlers.send_node_heartbeat(request, self._state)

    async def _pull(self, node: int, request: fleet.PullMessagesRequest) -> object:
        state, loop, released = self._state, asyncio.get_running_loop(), asyncio.Event()
        with state.lock:
            if state.open_turn(node) or node not in state.get_nodes(state.run.run_id):
                released.set()
            else:
                state.release_pull(node)
                state.held_pulls[node] = lambda: loop.call_soon_threadsafe(released.set)
        with suppress(TimeoutError):
            await asyncio.wait_for(released.wait(), HOLD_PULL_SECONDS)
        with state.lock:
            # A node works on one request at a time, so one that asks again has lost its last.
            if turn := state.open_turn(node):
                turn.request.metadata.delivered_at = ""
            return fleet_handlers.pull_messages(request, state, state.object_store)

    def _pull_object(self, node: int, request: message_pb2.PullObjectRequest) -> object:
        return fleet_handlers.pull_object(request, self._state)

    def _push(self, node: int, request: fleet.PushMessagesRequest) -> object:
        turn, reply = self._state.open_turn(node), message_from_proto(request.messages_list[0])
        about = reply.metadata
        if turn is None or about.reply_to_message_id != turn.request.metadata.message_id:
            return fleet.PushMessagesResponse()
        if about.src_node_id != node:
            raise HTTPException(HTTPStatus.BAD_REQUEST)
        # The same reply again resumes its upload. A different one starts afresh.
        if turn.reply is None or turn.reply.metadata.message_id != about.message_id:
            parts = inflatable.iterate_object_tree(request.message_object_trees[0])
            inline = reply.has_error() or reply.content
            turn.inbox = None if inline else Inbox(part.object_id for part in parts)
            turn.reply = reply
        self._state.changed.notify_all()
        return fleet.PushMessagesResponse(objects_to_push=turn.inbox.missing if turn.inbox else [])

    def _push_object(self, node: int, request: message_pb2.PushObjectRequest) -> object:
        turn = self._state.open_turn(node)
        if not (turn and turn.inbox and request.object_id in turn.inbox.missing):
            return message_pb2.PushObjectResponse(stored=False)
        # The id is not checked against the bytes: a packet's signed header holds their hash.
        turn.inbox.add(request.object_id, request.object_content)
        self._state.changed.notify_all()
        return message_pb2.PushObjectResponse(stored=True)


class _LinkGrid(Grid):
    """A grid straight onto the state. A new request to a node replaces its open one."""

    def __init__(self, state: _State) -> None:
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
            state.turns[node] = _Turn(envelope)
            state.release_pull(node)
        return message.metadata.message_id

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """The replies that are complete, after a brief wait if there are none yet."""
        state, wanted = self._state, set(message_ids)
        with state.changed:
            turns = [t for t in state.turns.values() if t.request.metadata.message_id in wanted]
            if lost := wanted - {turn.request.metadata.message_id for turn in turns}:
                run_id = self.run.run_id
                return [create_message_error_unavailable_ins_message(i, run_id) for i in lost]
            state.changed.wait_for(lambda: any(turn.answered for turn in turns), HOLD_GRID_SECONDS)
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


def _inflate(envelope: Message, inbox: Inbox | None) -> Message:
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


@dataclass(frozen=True)
class Link:
    """A listening SuperLink. `nodes` maps site names to Flower's node ids."""

    port: int
    nodes: Mapping[str, int]
    _state: _State

    def run(self, app: ServerApp) -> None:
        """Run `app` in the calling thread. Whatever it raises propagates."""
        state = self._state
        TaskIdentity.run_id = state.run.run_id
        TaskIdentity.task_id = state.task_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        try:
            app(
                _LinkGrid(state), Context(state.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {})
            )
        finally:
            with state.lock:
                for node in self.nodes.values():
                    state.end_turn(node)


@contextmanager
def open_link(host: str, port: int, tls: TlsFiles, node_keys: Mapping[str, str]) -> Iterator[Link]:
    """Serve the sites in `node_keys` (name to public key PEM). Port 0 picks a free one."""
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    state = _State()
    nodes = {}
    for site, key in node_keys.items():
        try:
            nodes[site] = state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key.encode(), 0)
        except ValueError as error:
            raise FedwardError(
                f"Site '{site}' has the same node key as another site.",
                "Each site must make its own keys: enrol that site again.",
            ) from error
    with open_door(_Fleet(state).door(), host, port, tls) as bound_port:
        try:
            yield Link(bound_port, nodes, state)
        finally:
            with state.lock:
                for node in nodes.values():
                    state.deactivate_node(node)
                    state.release_pull(node)
