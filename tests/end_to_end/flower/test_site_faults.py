import socket
from base64 import b64encode
from datetime import timedelta

import pytest
from flwr.supernode import node_auth_http_interceptor

from fedward_client.transport.supernode import ensure_node_key
from fedward_core.errors import FedwardError, InputError
from fedward_core.transport.packet import Packet
from fedward_server.federation import certificates
from fedward_server.federation.certificates import ensure_tls
from tests.end_to_end.flower.federation import HOST, NAME, PATIENCE


def fault(site):
    with pytest.raises(FedwardError) as raised:
        site.result(PATIENCE)
    return raised.value


def test_a_node_key_is_made_once_for_its_owner_alone(tmp_path):
    public = ensure_node_key(tmp_path / "node.key")
    assert public.startswith("-----BEGIN PUBLIC KEY-----")
    assert ensure_node_key(tmp_path / "node.key") == public
    assert (tmp_path / "node.key").stat().st_mode & 0o777 == 0o600


def test_a_damaged_node_key_is_not_replaced(tmp_path):
    (tmp_path / "node.key").write_text("damaged")
    with pytest.raises(FedwardError, match="cannot be read"):
        ensure_node_key(tmp_path / "node.key")
    assert (tmp_path / "node.key").read_text() == "damaged"


def test_an_unknown_key(federation):
    federation.open()
    ensure_node_key(federation.folder / "stranger")
    assert "does not know this site's key" in fault(federation.start("stranger")).cause


def test_another_federations_authority(federation):
    federation.open()
    other = ensure_tls(federation.folder / "other", [HOST])
    error = fault(federation.start("a", authority=other.authority))
    assert "came from this federation" in error.remedy


def test_a_certificate_for_another_name(federation):
    ensure_tls(federation.folder / "tls", [NAME])
    federation.open()
    assert "add this name" in fault(federation.start("a")).remedy


def test_an_expired_certificate(federation, monkeypatch):
    monkeypatch.setattr(certificates, "CERTIFICATE_LIFE", timedelta(hours=1))
    ensure_tls(federation.folder / "tls", [HOST])
    federation.open()
    error = fault(federation.start("a"))
    assert "expired" in error.cause
    assert "renew" in error.remedy


def test_a_fast_clock(federation, monkeypatch):
    now = node_auth_http_interceptor.now
    monkeypatch.setattr(node_auth_http_interceptor, "now", lambda: now() + timedelta(seconds=30))
    federation.open()
    assert "NTP" in fault(federation.start("a")).remedy


def test_a_port_that_does_not_speak_tls(federation):
    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(PATIENCE)
        site = federation.start("a", address=f"{HOST}:{listener.getsockname()[1]}")
        with listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert "not with TLS" in fault(site).cause


@pytest.mark.parametrize("address", [HOST, f"https://{HOST}:1", f"{HOST}:port", f"{HOST}:1/path"])
def test_a_malformed_address(federation, address):
    error = fault(federation.start("a", address=address))
    assert isinstance(error, InputError)
    assert "host:port" in error.remedy


def test_a_missing_authority(federation):
    federation.open()
    error = fault(federation.start("a", authority=federation.folder / "absent.pem"))
    assert "absent.pem cannot be read" in error.cause


def test_a_proxy_carries_everything_but_loopback(federation, monkeypatch):
    federation.open()
    proxy = federation.relay(proxy=True)
    monkeypatch.setenv("https_proxy", f"http://ward:p%40ss@{proxy.address}")
    monkeypatch.setenv("no_proxy", "")
    federation.start("a", address=f"{NAME}:443")
    federation.start("b")
    assert len(federation.exchange(dict.fromkeys("ab", Packet(b"")))) == 2
    assert proxy.connect_requests
    for request in proxy.connect_requests:
        assert request.startswith(f"CONNECT {NAME}:443 ".encode())
        assert b64encode(b"ward:p@ss") in request
