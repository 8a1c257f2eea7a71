"""What the coordinator's port refuses. Requests here announce a body and never send it."""

import ssl
import threading
from base64 import b64encode
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest
from flwr.proto.node_pb2 import Node

from fedward_client.transport.supernode import ensure_node_key
from fedward_core.transport.flower_objects import CHUNK_BYTES
from fedward_core.transport.flower_records import to_records
from fedward_core.transport.packet import Packet
from fedward_server.transport import https
from tests.end_to_end.flower.federation import HOST, PATIENCE, wait_until

PULL = "/v1/fleet/pull-messages"


@pytest.fixture
def connection(federation):
    context = ssl.create_default_context(cafile=federation.tls.authority)
    port = federation.open().port
    with closing(HTTPSConnection(HOST, port, context=context, timeout=PATIENCE)) as connection:
        yield connection


def signed(federation, site, *, signer=None, age=0):
    public = ensure_node_key(federation.folder / site)
    private = (federation.folder / (signer or site)).read_bytes()
    stamp = (datetime.now(UTC) - timedelta(seconds=age)).isoformat()
    signature = serialization.load_ssh_private_key(private, None).sign(
        stamp.encode(), ec.ECDSA(hashes.SHA256())
    )
    return {
        "flwr-public-key": b64encode(public.encode()),
        "flwr-timestamp": stamp,
        "flwr-signature": b64encode(signature),
    }


def status_before_the_body(connection, path, headers, method="POST"):
    connection.request(method, path, headers={"content-length": "100", **headers})
    with connection.getresponse() as response:
        assert response.will_close
        return response.status


def status(connection, path, headers, body):
    connection.request("POST", path, body, headers)
    with connection.getresponse() as response:
        response.read()
        return response.status


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/v1/control/start-run"),
        ("POST", "/v1/runtime/push-messages"),
        ("POST", "/v1/fleet/register-node"),
        ("POST", "/v1/fleet/get-fab"),
        ("GET", "/docs"),
        ("GET", PULL),
    ],
)
def test_other_paths_are_refused_even_to_a_site(federation, connection, method, path):
    assert status_before_the_body(connection, path, signed(federation, "a"), method) == 404


def test_unknown_keys_are_refused(federation, connection):
    for headers in ({}, {"flwr-public-key": "not base64"}, signed(federation, "stranger")):
        assert status_before_the_body(connection, PULL, headers) == 403


def test_a_known_key_needs_its_own_fresh_signature(federation, connection):
    for headers in (signed(federation, "a", signer="b"), signed(federation, "a", age=600)):
        assert status_before_the_body(connection, PULL, headers) == 401


@pytest.mark.parametrize(
    ("path", "size"), [(PULL, 2**13), ("/v1/fleet/push-object", CHUNK_BYTES + 2**13)]
)
def test_oversized_bodies_are_refused(federation, connection, path, size):
    headers = signed(federation, "a") | {"content-length": str(size)}
    assert status_before_the_body(connection, path, headers) == 413
    federation.start("a")
    assert federation.exchange({"a": Packet(b"on")}) == {"a": Packet(b"re:on")}


def test_a_revoked_key_is_refused_and_the_others_carry_on(federation, connection):
    federation.start("b")
    federation.link.admit({"b": federation.keys["b"]}, [federation.keys["a"]])
    assert status_before_the_body(connection, PULL, signed(federation, "a")) == 403
    assert federation.exchange({"b": Packet(b"on")}) == {"b": Packet(b"re:on")}


def test_a_body_of_unstated_size_is_refused(federation, connection):
    connection.putrequest("POST", PULL)
    for header in (signed(federation, "a") | {"transfer-encoding": "chunked"}).items():
        connection.putheader(*header)
    connection.endheaders()
    with connection.getresponse() as response:
        assert response.status == 411


def test_a_silent_connection_is_dropped(connection, monkeypatch):
    monkeypatch.setattr(https, "FIRST_REQUEST_SECONDS", 0.05)
    connection.connect()
    assert connection.sock.recv(1) == b""


def test_a_site_cannot_act_as_another(federation, connection):
    headers, nodes = signed(federation, "a"), federation.link.nodes
    for site, expected in (("a", 200), ("b", 409)):
        pull = PullMessagesRequest(node=Node(node_id=nodes[site]))
        assert status(connection, PULL, headers, pull.SerializeToString()) == expected
    activate = ActivateNodeRequest(public_key=federation.keys["b"].encode(), heartbeat_interval=10)
    path = "/v1/fleet/activate-node"
    assert status(connection, path, headers, activate.SerializeToString()) == 403


def test_a_site_cannot_answer_for_another(federation):
    federation.open()
    asked, forged, stop, app = [], threading.Event(), threading.Event(), ClientApp()
    honest = ClientApp()

    @honest.query()
    def answer_late(message, context):
        asked.append(message)
        wait_until(lambda: forged.is_set() and impostor.done())
        return Message(*to_records([Packet(b"from b")]), reply_to=message)

    @app.query()
    def answer_for_b(message, context):
        wait_until(lambda: asked)
        forged.set()
        stop.set()
        return Message(*to_records([Packet(b"from a")]), reply_to=asked[0])

    impostor = federation.start("a", app=app, stop=stop)
    federation.start("b", app=honest)
    first = federation.run(lambda channel: next(channel.exchange(dict.fromkeys("ab", Packet(b"")))))
    assert first == ("b", Packet(b"from b"))


def test_a_malformed_body_is_refused_and_the_study_goes_on(federation, connection):
    assert status(connection, PULL, signed(federation, "a"), b"\xff" * 100) == 400
    federation.start("a")
    assert federation.exchange({"a": Packet(b"")}) == {"a": Packet(b"re:")}
