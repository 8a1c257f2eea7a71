"""A warm Flower SuperNode: it opens no port, fetches no app bundle and runs the app it is given.

This is the site's only use of Flower's private names.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Protocol, cast

import httpx
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Context, Message, RecordDict
from flwr.app.message import make_message, remove_content_from_message
from flwr.clientapp import ClientApp
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2 as fleet
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_object as inflatable
from flwr.supercore.inflatable import inflatable_protobuf_utils as transfer
from flwr.supercore.inflatable import inflatable_utils as objects
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.client import ProtobufRequestContext
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedward_client.transport.https import HttpsConnection, Unreachable
from fedward_core.errors import FedwardError
from fedward_core.files import write_atomic
from fedward_core.protocol.heartbeat import (
    HOME_HEADER,
    PROTOCOL_HEADER,
    EarlierClaim,
    HomeClaim,
    version_mismatch,
)
from fedward_core.protocol.messages import PROTOCOL
from fedward_core.transport.flower_objects import ObjectBuffer
from fedward_core.transport.flower_records import fits_inline

HEARTBEAT_SECONDS = HEARTBEAT_MIN_INTERVAL / 2  # Flower waits two intervals, so three may be lost
FIRST_RETRY_SECONDS = 0.05
LONGEST_RETRY_SECONDS = 2.0
WARN_AFTER_SECONDS = 1.0
TICK_SECONDS = 0.1
GOODBYE_SECONDS = 1.0

_PASSING_FAULTS = (httpx.HTTPError, objects.ObjectPullError, objects.ObjectPushError)


class Claimant(Protocol):
    """Makes a site's claim to be the only running copy of its latest home."""

    def claim(self) -> HomeClaim: ...

    def accepted(self) -> None: ...

    def contested(self, earlier: EarlierClaim) -> None:
        """Raise, or make the next claim replace the `earlier` one."""


@dataclass(frozen=True)
class Hooks:
    """How a site follows its connection. Each may be called from any thread."""

    contact: Callable[[], None] = lambda: None
    """The coordinator has accepted a signed request."""
    outage: Callable[[FedwardError], None] = lambda error: None
    headers: Callable[[], Mapping[str, str]] = dict
    """What rides on every request. A stock SuperLink ignores it."""
    has_news: Callable[[], bool] = lambda: False
    """Whether the headers say something that should not wait for the next heartbeat."""
    claimant: Claimant | None = None


def ensure_node_key(path: Path) -> str:
    """Create this site's node key if it is absent, and return the public key as PEM."""
    if not path.exists():
        # Every request is signed, and P-256 is several times as fast as Flower's usual P-384.
        text = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,  # as a stock SuperNode reads it
            serialization.NoEncryption(),
        )
        write_atomic(path, text, private=True)
    return public_key_to_bytes(_read_key(path).public_key()).decode()


def run_node(
    app: ClientApp,
    address: str,
    authority: Path,
    node_key: Path,
    stop: threading.Event,
    hooks: Hooks | None = None,
) -> None:
    """Answer the coordinator at `address` ("host:port") in this thread until `stop` is set.

    Outages are waited out. A fault that waiting cannot mend raises FedwardError.
    """
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    key = _read_key(node_key)
    with closing(HttpsConnection(address, authority)) as connection:
        node = _Node(app, _Client(address, connection, key, hooks), key.public_key(), stop)
        finished = threading.Event()
        heartbeat = threading.Thread(
            target=node.heartbeat, args=[finished], name="heartbeat", daemon=True
        )
        heartbeat.start()
        try:
            node.serve()
        finally:
            finished.set()
            heartbeat.join(GOODBYE_SECONDS)


def check_connection(connection: HttpsConnection, address: str, node_key: Path) -> None:
    """One signed call that changes nothing. It fails if the key is not admitted."""
    try:
        client = _Client(address, connection, _read_key(node_key))
        client.ConfirmMessageReceived(ConfirmMessageReceivedRequest(node=Node()))
    except httpx.HTTPStatusError as error:
        # The coordinator knows the key, and finds that the node id is not its own.
        if error.response.status_code != HTTPStatus.CONFLICT:
            raise


class _Client(FleetHttpClient):
    """Flower's Fleet client and signatures, over our connection."""

    def __init__(
        self,
        address: str,
        connection: HttpsConnection,
        key: ec.EllipticCurvePrivateKey,
        hooks: Hooks | None = None,
    ) -> None:
        # Only to build requests. Its responses are reference cycles, which would pin every chunk.
        self._client = httpx.Client(transport=httpx.BaseTransport(), trust_env=False)
        self._base_url = f"https://{address}"
        self._retry_invoker = None
        self._signer = NodeAuthHttpInterceptor(key, key.public_key())
        self._connection = connection
        self.address = address
        self.hooks = hooks or Hooks()

    def _send(self, context: ProtobufRequestContext, *, stream: bool = False) -> httpx.Response:
        context.request.headers.update({**self.hooks.headers(), PROTOCOL_HEADER: str(PROTOCOL)})
        if claimant := self.hooks.claimant:
            context.request.headers[HOME_HEADER] = claimant.claim().canonical().decode()
        response = self._signer.intercept(
            context, lambda signed: self._connection.send(signed.request)
        )
        if response.status_code == HTTPStatus.UPGRADE_REQUIRED:
            # A proxy may use this status too, and only the coordinator gives a version.
            with suppress(ValueError, LookupError, TypeError):
                raise version_mismatch("This site", PROTOCOL, int(response.json()["detail"]))
        if claimant and response.status_code == HTTPStatus.LOCKED:
            claimant.contested(EarlierClaim.model_validate_json(response.json()["detail"]))
        if response.is_success:
            if claimant:
                claimant.accepted()
            self.hooks.contact()
        return response


class _Node:
    """After any fault the node activates and pulls again, and picks up where it had got to."""

    def __init__(
        self, app: ClientApp, client: _Client, key: ec.EllipticCurvePublicKey, stop: threading.Event
    ) -> None:
        self._app = app
        self._client = client
        self._key = public_key_to_bytes(key)
        self._stop = stop
        self._node = Node()
        self._app_state = RecordDict()
        self._arriving: dict[str, ObjectBuffer] = {}  # by message id; at most one
        self._undelivered: Message | None = None

    def serve(self) -> None:
        waited = 0.0  # in this outage
        while not self._stop.is_set():
            try:
                self._activate()
                while not self._stop.is_set():
                    self._take_turn()
                    waited = 0.0
            except _PASSING_FAULTS as fault:
                delay = min(FIRST_RETRY_SECONDS + waited / 4, LONGEST_RETRY_SECONDS)
                if waited < WARN_AFTER_SECONDS <= waited + delay:
                    self._client.hooks.outage(_outage(self._client.address, fault))
                waited += delay
                self._stop.wait(delay)
            except (ValueError, LookupError, TypeError) as error:
                raise FedwardError(
                    f"The coordinator sent something that this site cannot read: {error!r}",
                    "Check the address, and that both run the same version of fedward.",
                ) from error

    def heartbeat(self, finished: threading.Event) -> None:
        """Send heartbeats, then sign off, which also ends a pull that the coordinator holds."""
        due = time.monotonic() + HEARTBEAT_SECONDS
        while not (self._stop.wait(TICK_SECONDS) or finished.is_set()):
            # The serving thread meets the same fault at its next call, and deals with it.
            with suppress(Exception):
                is_due = time.monotonic() >= due or self._client.hooks.has_news()
                if self._node.node_id and is_due:
                    due = time.monotonic() + HEARTBEAT_SECONDS
                    beat = SendNodeHeartbeatRequest(
                        node=self._node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
                    )
                    self._client.SendNodeHeartbeat(beat)
        if self._node.node_id:
            with suppress(Exception):
                self._client.DeactivateNode(fleet.DeactivateNodeRequest(node_id=self._node.node_id))

    def _activate(self) -> None:
        request = fleet.ActivateNodeRequest(
            public_key=self._key, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        self._node = Node(node_id=self._client.ActivateNode(request).node_id)

    def _take_turn(self) -> None:
        next_poll = time.monotonic() + TICK_SECONDS
        pulled = self._client.PullMessages(fleet.PullMessagesRequest(node=self._node))
        if not pulled.messages_list:
            # Our coordinator holds a pull open, but a stock SuperLink answers at once.
            self._stop.wait(next_poll - time.monotonic())
            return
        envelope = message_from_proto(pulled.messages_list[0])
        about, reply = envelope.metadata, self._undelivered
        if reply is None or reply.metadata.reply_to_message_id != about.message_id:
            reply = self._undelivered = None
            context = Context(about.run_id, self._node.node_id, {}, self._app_state, {})
            reply = self._app(self._download(envelope, pulled.message_object_trees[0]), context)
            self._undelivered = reply
        self._upload(reply)
        self._undelivered = None

    def _download(self, envelope: Message, tree: ObjectTree) -> Message:
        if envelope.content:
            return envelope
        about = envelope.metadata
        pull = transfer.make_pull_object_fn_protobuf(
            self._client.PullObject, self._node, about.run_id
        )
        inbox = self._arriving.get(about.message_id) or ObjectBuffer(
            part.object_id for part in inflatable.iterate_object_tree(tree)
        )
        self._arriving = {about.message_id: inbox}
        while inbox.missing:
            try:
                inbox.add(inbox.missing[0], pull(inbox.missing[0]))
            except objects.ObjectUnavailableError:
                # A stock SuperLink announces a message before it has all the objects.
                if self._stop.wait(TICK_SECONDS):
                    raise objects.ObjectPullError(inbox.missing[0], "stopping") from None
        self._client.ConfirmMessageReceived(
            ConfirmMessageReceivedRequest(
                node=self._node, run_id=about.run_id, message_object_id=about.message_id
            )
        )
        self._arriving = {}
        message = objects.inflate_object_from_contents(
            tree.object_id, inbox.contents, objects={**inbox.array_records()}
        )
        return make_message(about, cast(Message, message).content)

    def _upload(self, reply: Message) -> None:
        with inflatable.no_object_id_recompute():
            reply.metadata.__dict__["_message_id"] = reply.object_id
            envelope = reply if fits_inline(reply) else remove_content_from_message(reply)
            accepted = self._client.PushMessages(
                fleet.PushMessagesRequest(
                    node=self._node,
                    messages_list=[message_to_proto(envelope)],
                    message_object_trees=[inflatable.get_object_tree(reply)],
                )
            )
            push = transfer.make_push_object_fn_protobuf(
                self._client.PushObject, self._node, reply.metadata.run_id, accepted.session_id
            )
            for object_id, part in inflatable.get_all_nested_objects(reply).items():
                if object_id in accepted.objects_to_push:
                    push(object_id, part.deflate())


def _outage(address: str, fault: Exception) -> FedwardError:
    if isinstance(fault, Unreachable):
        return fault.fault
    return FedwardError(
        f"No contact with the coordinator at {address}: {fault}",
        "The site keeps trying. If this lasts, run: fedward site doctor",
    )


def _read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("it is not an elliptic-curve key")
    except (OSError, TypeError, ValueError, UnsupportedAlgorithm) as error:
        raise FedwardError(
            f"This site's node key {path} cannot be read: {error}",
            "Run as the user who owns it, restore it from a backup, or enrol this site again.",
        ) from error
    return key
