"""A site's consent: joining a federation, and approving a study for one set of data."""

from contextlib import closing

from fedward_client.home import Approval, DataSource, Membership, Policy, SiteHome
from fedward_core.charter import Charter
from fedward_core.errors import InputError
from fedward_core.ledger import Ledger
from fedward_core.messages import Approved


def join(home: SiteHome, name: str, coordinator: str, policy: Policy | None = None) -> str:
    """Pin the coordinator's key, and return the site's own. Joining again changes nothing."""
    public_key = home.identity().public_key
    if not home.membership.exists():
        Membership(name=name, coordinator=coordinator, policy=policy or Policy()).save(
            home.membership
        )
    membership = Membership.load(home.membership)
    if (membership.name, membership.coordinator) != (name, coordinator):
        raise InputError(
            f"{home.path} is the home of '{membership.name}' in another federation.",
            "Use a new folder.",
        )
    return public_key


def approve(home: SiteHome, charter: Charter, data: DataSource, data_digest: str) -> None:
    membership = Membership.load(home.membership)
    identity = home.identity()
    ours = (membership.coordinator, identity.public_key)
    if (charter.coordinator, charter.sites.get(membership.name)) != ours:
        raise InputError(
            "The study names other keys than those of this site and its coordinator.",
            "Compare key fingerprints with the coordinator.",
        )
    if len({charter.coordinator, *charter.sites.values()}) <= len(charter.sites):
        raise InputError(
            "The study gives one key to two parties, so it has fewer hospitals than it seems to.",
            "Compare key fingerprints with the other sites.",
        )
    if charter.quorum < len(charter.sites) and not membership.policy.allow_absent_sites:
        raise InputError(
            f"The study would go on with {charter.quorum} of its {len(charter.sites)} sites. By "
            "varying who is in a sum, a coordinator could then isolate this site's update.",
            "Ask the coordinator for a study that waits for every site.",
        )
    if charter.min_cohort < membership.policy.min_cohort:
        raise InputError(
            f"The study allows sums over {charter.min_cohort} sites, and this site's policy asks "
            f"for {membership.policy.min_cohort}.",
            "Ask the coordinator for a study with more sites.",
        )
    path = home.study(charter.digest()).approval
    if path.exists():
        require_unchanged(Approval.load(path), data_digest)
    else:
        with closing(Ledger(home.ledger, identity)) as ledger:
            ledger.append(Approved(charter=charter.digest()))
    Approval(charter=charter, data=data.resolved(), data_digest=data_digest).save(path)


def require_unchanged(approval: Approval, data_digest: str) -> None:
    if approval.data_digest != data_digest:
        raise InputError(
            f"The images or labels differ from those approved in {approval.data.folder}.",
            "Put them back to resume, or start a new study (for a simulation: another --out).",
        )
