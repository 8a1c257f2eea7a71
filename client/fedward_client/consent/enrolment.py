"""A site's half of enrolment. Its private keys are made here, and only public ones leave."""

from fedward_client.consent.peers import peers_file
from fedward_client.home import (
    Membership,
    Policy,
    SiteHome,
)
from fedward_client.transport.supernode import ensure_node_key
from fedward_core.errors import InputError
from fedward_core.files import make_private, write_atomic
from fedward_core.protocol.enrolment import Invitation, JoinRequest, SignedEnrolment, host_and_port


def accept(
    home: SiteHome, invitation: Invitation, earlier: SiteHome | None = None
) -> SignedEnrolment:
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


def renew_node_key(home: SiteHome) -> SignedEnrolment:
    """Studies name only the signing key, so those under way go on once the new key is admitted."""
    home.address()
    draft = home.node_key.with_suffix(".new")
    ensure_node_key(draft)
    draft.replace(home.node_key)
    return request_of(home)


def request_of(home: SiteHome) -> SignedEnrolment:
    member, identity = home.member(), home.identity()
    request = JoinRequest(
        site=member.name,
        coordinator=member.coordinator,
        signing_key=identity.public_key,
        node_key=ensure_node_key(home.node_key),
    )
    return SignedEnrolment.of(request, identity)


def _inherit(home: SiteHome, earlier: SiteHome) -> None:
    """What the hospital owes its patients outlasts any key."""
    kept = (earlier.policy_file, earlier.withdrawn, peers_file(earlier))
    for path in (*kept, *earlier.disclosures.glob("*.json")):
        if path.exists():
            copy = home.path / path.relative_to(earlier.path)
            write_atomic(copy, path.read_bytes(), private=True)


def join(home: SiteHome, name: str, coordinator: str, policy: Policy | None = None) -> str:
    """Pin the coordinator's key, and return the site's own. Joining again changes nothing."""
    public_key = home.identity().public_key
    if not home.policy_file.exists():
        write_atomic(home.policy_file, (policy or Policy()).as_yaml())
    if not home.membership.exists():
        Membership(name=name, coordinator=coordinator).save(home.membership)
    membership = Membership.load(home.membership)
    if (membership.name, membership.coordinator) != (name, coordinator):
        raise InputError(
            f"{home.path} is the home of '{membership.name}' in another federation.",
            "Use a new folder. A home belongs to one name in one federation.",
        )
    return public_key
