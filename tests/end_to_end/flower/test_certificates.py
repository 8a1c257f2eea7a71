from datetime import timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from fedward_core.errors import FedwardError, InputError
from fedward_server.federation import certificates
from fedward_server.federation.certificates import ensure_tls

HOSTS = ["coordinator.test", "127.0.0.1", "::1"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def changed(before, folder):
    return {name for name, data in contents(folder).items() if before.get(name) != data}


@pytest.mark.parametrize("host", HOSTS)
def test_the_chain_passes_strict_verification_for_each_host(tmp_path, host):
    tls = ensure_tls(tmp_path, HOSTS)
    authority, certificate = (
        x509.load_pem_x509_certificate(path.read_bytes())
        for path in (tls.authority, tls.certificate)
    )
    name = x509.DNSName(host) if host == HOSTS[0] else x509.IPAddress(ip_address(host))
    verifier = PolicyBuilder().store(Store([authority])).build_server_verifier(name)
    assert verifier.verify(certificate, []) == [certificate, authority]


def test_keys_are_for_their_owner_alone(tmp_path):
    ensure_tls(tmp_path, HOSTS)
    assert [key.stat().st_mode & 0o777 for key in tmp_path.glob("*.key")] == [0o600, 0o600]


def test_a_second_run_changes_nothing(tmp_path):
    ensure_tls(tmp_path, HOSTS)
    before = contents(tmp_path)
    ensure_tls(tmp_path, HOSTS[::-1])
    assert changed(before, tmp_path) == set()


@pytest.mark.parametrize("reason", ["new host", "near expiry", "lost key"])
def test_only_the_server_certificate_is_reissued(tmp_path, monkeypatch, reason):
    with monkeypatch.context() as patch:
        if reason == "near expiry":
            patch.setattr(certificates, "CERTIFICATE_LIFE", timedelta(days=10))
        tls = ensure_tls(tmp_path, HOSTS[:1] if reason == "new host" else HOSTS)
    before = contents(tmp_path)
    if reason == "lost key":
        tls.key.unlink()
    ensure_tls(tmp_path, HOSTS)
    assert changed(before, tmp_path) == {tls.certificate.name, tls.key.name}


def test_an_authority_that_lost_its_key_is_not_replaced(tmp_path):
    ensure_tls(tmp_path, HOSTS)
    (tmp_path / "authority.key").unlink()
    before = contents(tmp_path)
    with pytest.raises(FedwardError, match="backup"):
        ensure_tls(tmp_path, ["other.test"])
    assert changed(before, tmp_path) == set()


@pytest.mark.parametrize("hosts", [[], [""], ["a.test:443"], ["https://a.test"], ["é.test"]])
def test_what_is_not_a_host_name_is_refused(tmp_path, hosts):
    with pytest.raises(InputError, match="DNS name or IP address"):
        ensure_tls(tmp_path, hosts)
