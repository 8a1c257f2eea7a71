"""Enrols sites as the commands do, each in a folder beside the coordinator's home."""

from fedward_client.consent.enrolment import accept
from fedward_client.home import SiteHome
from fedward_core.protocol.enrolment import read_invitation, read_request
from fedward_core.protocol.identity import fingerprint
from fedward_server.federation import enrolment


def request_from(coordinator, name, site=None):
    site = site or SiteHome(coordinator.path.with_name(name))
    invitation = read_invitation(enrolment.invite(coordinator, name).text().encode())
    return site, read_request(accept(site, invitation).text().encode())


def enrol(coordinator, name, site=None):
    site, request = request_from(coordinator, name, site)
    enrolment.admit(coordinator, request, fingerprint(request.signing_key))
    return site


def snapshot(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
