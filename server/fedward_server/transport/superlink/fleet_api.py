"""The part of Flower's Fleet API that a site needs. Nothing here registers keys or serves code.

The requests and responses are Flower's own. Unlike a stock SuperLink, this holds a pull open
until there is a request, and delivers a request again until it is answered.
"""

import asyncio
import logging
import re
import time
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from inspect import isawaitable
from itertools import islice
from pathlib import Path
from typing import Any

from flwr.common.serde import message_from_proto
from flwr.proto import fleet_pb2 as fleet
from flwr.proto import heartbeat_pb2, message_pb2
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from flwr.supercore.inflatable import inflatable_object as inflatable
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from flwr.superlink.servicer.fleet import fleet_handlers
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fedward_core.protocol.heartbeat import (
    HEARTBEAT_HEADER,
    HOME_HEADER,
    MAX_HEARTBEAT_BYTES,
    PROTOCOL_HEADER,
    HomeClaim,
)
from fedward_core.protocol.messages import PROTOCOL
from fedward_core.transport.flower_objects import CHUNK_BYTES, ObjectBuffer
from fedward_core.transport.flower_records import INLINE_BYTES
from fedward_server.transport.https import HttpsApp, Route
from fedward_server.transport.superlink.claims import ClaimRegister
from fedward_server.transport.superlink.state import Contact, LinkState

logger = logging.getLogger(__name__)

HOLD_PULL_SECONDS = 10.0  # well inside the 30 s after which sites and many proxies give up
ENVELOPE_BYTES = 2**12
SITES_IN_MEMORY = 3  # The uploads of further sites wait on disk, where all may arrive at once.


class FleetApi:
    """What a site may ask. Calls run one at a time, on the HTTPS server's thread."""

    def __init__(self, state: LinkState, spool: Path | None, claims: ClaimRegister) -> None:
        self._claims = claims
        self._state = state
        self._spool = spool

    def app(self) -> HttpsApp:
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
        return HttpsApp(routes, self._identify)

    def _identify(self, headers: Headers) -> int:
        try:
            key = b64decode(headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
        except ValueError:
            key = b""
        node = self._state.admitted.get(key)
        if node is None:
            standing = "Revoked" if key in self._state.revoked else "Unknown"
            raise HTTPException(HTTPStatus.FORBIDDEN, f"{standing} node key")
        # Flower checks the signature against a parsed body. This stands in for the unread one.
        claim = {"protobuf_request": fleet.ActivateNodeRequest(public_key=key)}
        authenticate_node(Request({"type": "http", "headers": headers.raw, "state": claim}))
        version = headers.get(PROTOCOL_HEADER, str(PROTOCOL))
        if not re.fullmatch(r"[0-9]{1,9}", version):
            raise HTTPException(HTTPStatus.BAD_REQUEST)
        if HOME_HEADER in headers and int(version) == PROTOCOL:
            self._require_sole(node, headers[HOME_HEADER])
        heartbeat = headers.get(HEARTBEAT_HEADER, "")[:MAX_HEARTBEAT_BYTES]
        # Without a heartbeat it is no running site, but a check of the connection.
        if heartbeat:
            self._state.contacts[node] = Contact(time.monotonic(), int(version), heartbeat)
        if int(version) != PROTOCOL:
            raise HTTPException(HTTPStatus.UPGRADE_REQUIRED, str(PROTOCOL))
        return node

    def _require_sole(self, node: int, header: str) -> None:
        try:
            claim = HomeClaim.model_validate_json(header)
        except ValueError:
            raise HTTPException(HTTPStatus.BAD_REQUEST) from None
        if earlier := self._claims.contest(self._state.names[node], claim):
            raise HTTPException(HTTPStatus.LOCKED, earlier.canonical().decode())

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
        self._claims.sign_off(self._state.names[node])
        if contact := self._state.contacts.get(node):
            self._state.contacts[node] = replace(contact, signed_off=True)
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
            is_kept = node in islice(self._state.admitted.values(), SITES_IN_MEMORY)
            spool = None if is_kept else self._spool
            turn.inbox = None if inline else ObjectBuffer((part.object_id for part in parts), spool)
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
