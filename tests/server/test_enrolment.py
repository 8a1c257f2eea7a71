import json
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from fedward_client.consent import enrolment as at_site
from fedward_client.data.withdrawn import Withdrawn, read_withdrawn
from fedward_client.home import SiteHome
from fedward_client.policy import Policy
from fedward_core.errors import InputError
from fedward_core.protocol.enrolment import SignedEnrolment, read_invitation, read_request
from fedward_core.protocol.identity import fingerprint
from fedward_server.federation import certificates, enrolment
from fedward_server.federation.roster import read_roster
from fedward_server.home import CoordinatorHome
from tests.support.enrolled import enrol, request_from, snapshot

ADDRESS = "coordinator.test:443"


@pytest.fixture
def home(tmp_path):
    home = CoordinatorHome(tmp_path / "coordinator")
    enrolment.create(home, "Test network", ADDRESS)
    return home


def admit(home, request, **options):
    return enrolment.admit(home, request, fingerprint(request.signing_key), **options)


def test_setting_up_twice_changes_no_file(home, tmp_path):
    enrol(home, "a")
    before = snapshot(tmp_path)
    enrolment.create(home, "Test network", ADDRESS)
    enrol(home, "a")
    assert snapshot(tmp_path) == before


def test_a_fifth_site_changes_nobody_elses_keys(home, tmp_path):
    for name in "abcd":
        enrol(home, name)
    before, members = snapshot(tmp_path), read_roster(home).sites
    enrol(home, "e")
    after = snapshot(tmp_path)
    assert [path for path in before if before[path] != after[path]] == ["coordinator/roster.json"]
    assert read_roster(home).sites.items() >= members.items()
    assert list(read_roster(home).node_keys()) == list("abcde")


def test_private_keys_are_the_owners_alone_and_in_no_letter(home, tmp_path):
    (tmp_path / "a").mkdir(0o755)
    site = enrol(home, "a")
    keys = [path for path, content in snapshot(tmp_path).items() if b"PRIVATE KEY" in content]
    assert len(keys) == 5
    for path in (*(tmp_path / key for key in keys), site.path, home.path):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    assert "PRIVATE" not in enrolment.invite(home, "a").text() + at_site.request_of(site).text()


def test_a_wrong_fingerprint_admits_nobody_and_gives_nothing_away(home):
    request = request_from(home, "a")[1]
    right = fingerprint(request.signing_key)
    for wrong in ("", right[:-1], fingerprint("1" * 64)):
        with pytest.raises(InputError) as raised:
            enrolment.admit(home, request, wrong)
        assert right not in str(raised.value)
    assert not read_roster(home).sites
    assert enrolment.admit(home, request, right.upper().replace("-", " "))


@pytest.mark.parametrize("field", ["site", "address", "federation"])
def test_an_edited_invitation_is_refused(home, field):
    letter = json.loads(enrolment.invite(home, "a").text())
    letter["content"][field] += "1"
    with pytest.raises(InputError, match="changed after it was signed"):
        read_invitation(json.dumps(letter).encode())


def test_a_swapped_node_key_is_refused(home):
    letter = json.loads(at_site.request_of(request_from(home, "a")[0]).text())
    letter["content"]["node_key"] = request_from(home, "b")[1].node_key
    with pytest.raises(InputError, match="changed after it was signed"):
        read_request(json.dumps(letter).encode())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_letter_survives_windows(home, encoding):
    letter = enrolment.invite(home, "a")
    assert read_invitation(letter.text().replace("\n", "\r\n").encode(encoding)) == letter.content
    with pytest.raises(InputError, match="is an invitation"):
        read_request(letter.text().encode(encoding))


def test_only_an_invited_site_of_this_federation_is_admitted(home, tmp_path):
    request = request_from(home, "a")[1]
    enrolment.revoke(home, "a")
    with pytest.raises(InputError, match="no open invitation"):
        admit(home, request)
    other = CoordinatorHome(tmp_path / "other")
    enrolment.create(other, "Other", ADDRESS)
    enrolment.invite(other, "a")
    with pytest.raises(InputError, match="another federation"):
        admit(other, request)


def test_one_key_cannot_be_two_sites(home):
    site = enrol(home, "a")
    enrolment.invite(home, "b")
    twin = at_site.request_of(site).content.model_copy(update={"site": "b"})
    with pytest.raises(InputError, match="key of another site"):
        admit(home, read_request(SignedEnrolment.of(twin, site.identity()).text().encode()))


def test_a_renewed_key_replaces_the_old_one_for_good(home):
    site, other = enrol(home, "a"), enrol(home, "b")
    old = at_site.request_of(site).content
    new = at_site.renew_node_key(site).content
    with pytest.raises(InputError, match="already admitted"):
        admit(home, new)
    assert admit(home, new, renewing=True)
    assert read_roster(home).node_keys() == {
        "a": new.node_key,
        "b": at_site.request_of(other).content.node_key,
    }
    assert (new.signing_key, new.node_key != old.node_key) == (old.signing_key, True)
    with pytest.raises(InputError, match="never admitted again"):
        admit(home, old, renewing=True)


def test_a_revoked_site_returns_only_with_new_keys_and_keeps_its_duties(home, tmp_path):
    site, _ = enrol(home, "a"), enrol(home, "b")
    site.policy_file.write_text(Policy(min_cohort=5).as_yaml())
    Withdrawn(ids={"MRN-1"}).save(site.withdrawn)
    enrolment.revoke(home, "a")
    assert list(read_roster(home).signing_keys()) == ["b"]
    invitation = enrolment.invite(home, "a").content
    with pytest.raises(InputError, match="never admitted again"):
        admit(home, at_site.renew_node_key(site).content)
    fresh = SiteHome(tmp_path / "fresh")
    assert admit(home, at_site.accept(fresh, invitation, site).content)
    assert (fresh.policy().min_cohort, read_withdrawn(fresh.withdrawn).ids) == (5, {"MRN-1"})


def test_admissions_at_once_lose_nobody(home):
    requests = [request_from(home, name)[1] for name in "abcdef"]
    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(lambda request: admit(home, request), requests))
    assert sorted(read_roster(home).admitted()) == list("abcdef")


def test_a_move_keeps_the_sites_keys_and_the_old_name(home):
    site = enrol(home, "a")
    request = at_site.request_of(site)
    roster = enrolment.renew_certificate(home, "moved.test:8443")
    assert roster.hosts == ("moved.test", "coordinator.test")
    assert at_site.accept(site, enrolment.invite(home, "a").content) == request
    assert site.address() == "moved.test:8443"


def test_a_warning_comes_in_time_and_renewing_ends_it(tmp_path, monkeypatch):
    home = CoordinatorHome(tmp_path / "coordinator")
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "CERTIFICATE_LIFE", timedelta(days=50))
        patch.setattr(certificates, "AUTHORITY_LIFE", timedelta(days=300))
        enrolment.create(home, "Test network", ADDRESS)
    key = (home.tls / "authority.key").read_bytes()
    assert len(certificates.expiry_warnings(home.tls)) == 2
    enrolment.renew_certificate(home)
    assert not certificates.expiry_warnings(home.tls)
    assert (home.tls / "authority.key").read_bytes() == key


@pytest.mark.parametrize(
    ("name", "address"),
    [("", ADDRESS), ("a\x1b[2J", ADDRESS), ("a", "https://a:1"), ("a", "a:0"), ("a", "a..b:1")],
)
def test_a_bad_name_or_address_makes_no_home(tmp_path, name, address):
    with pytest.raises(InputError):
        enrolment.create(CoordinatorHome(tmp_path / "new"), name, address)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["../b", "A", "Coordinator", "b\n"])
def test_a_confusing_site_name_is_not_invited(home, name):
    enrolment.invite(home, "a")
    with pytest.raises(InputError):
        enrolment.invite(home, name)
