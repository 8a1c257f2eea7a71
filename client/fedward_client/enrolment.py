"""A site's half of enrolment. Its private keys are made here, and only public ones leave."""

from fedward_client.consent import join
from fedward_client.fleet import ensure_node_key
from fedward_client.home import SiteHome
from fedward_core.address import host_and_port
from fedward_core.enrolment import Invitation, JoinRequest, Letter
from fedward_core.errors import InputError
from fedward_core.files import make_private, write_atomic


def accept(home: SiteHome, invitation: Invitation, earlier: SiteHome | None = None) -> Letter:
    """Make the home and return the site's request. A later invitation may move the address."""
    host_and_port(invitation.address)
    if (home.path / "roster.json").exists():
        raise InputError(f"{home.path} is a coordinator's home.", "Give the site its own folder.")
    if earlier:
        earlier.member()
    make_private(home.path)
    if earlier and not home.membership.exists():
        _inherit(home, earlier)
    join(home, invitation.site, invitation.coordinator)
    write_atomic(home.authority, invitation.authority)
    place = {"federation": invitation.federation, "address": invitation.address}
    home.member().model_copy(update=place).save(home.membership)
    return request_of(home)


def renew_node_key(home: SiteHome) -> Letter:
    """Studies name only the signing key, so those under way go on once the new key is admitted."""
    home.address()
    draft = home.node_key.with_suffix(".new")
    ensure_node_key(draft)
    draft.replace(home.node_key)
    return request_of(home)


def request_of(home: SiteHome) -> Letter:
    member, identity = home.member(), home.identity()
    request = JoinRequest(
        site=member.name,
        coordinator=member.coordinator,
        signing_key=identity.public_key,
        node_key=ensure_node_key(home.node_key),
    )
    return Letter.of(request, identity)


def _inherit(home: SiteHome, earlier: SiteHome) -> None:
    """What the hospital owes its patients outlasts any key."""
    for path in (earlier.policy_file, earlier.withdrawn, *earlier.disclosures.glob("*.json")):
        if path.exists():
            copy = home.path / path.relative_to(earlier.path)
            write_atomic(copy, path.read_bytes(), private=True)
