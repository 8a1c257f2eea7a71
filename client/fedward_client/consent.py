"""A site's consent: joining a federation, and approving a study for one set of data."""

from contextlib import closing

from fedward_client.home import Approval, DataSource, Membership, Policy, SiteHome
from fedward_core.charter import Charter
from fedward_core.errors import FedwardError, InputError
from fedward_core.files import write_atomic
from fedward_core.ledger import BrokenLedger, Ledger
from fedward_core.messages import Approved, Code, Refusal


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
            "Use a new folder.",
        )
    return public_key


def approve(home: SiteHome, charter: Charter, data: DataSource, data_digest: str) -> None:
    require_acceptable(home, charter)
    folder = home.study(charter.digest())
    if folder.approval.exists():
        require_unchanged(Approval.load(folder.approval), data_digest)
    else:
        write_atomic(folder.unrecorded, "")
    Approval(charter=charter, data=data.resolved(), data_digest=data_digest).save(folder.approval)
    folder.declined.unlink(missing_ok=True)
    try:
        with closing(Ledger(home.ledger, home.identity())) as ledger:
            standing_approval(home, charter.digest(), ledger)
    except BrokenLedger:
        raise
    except FedwardError:
        pass  # A running site holds the ledger, and records the approval before it acts on it.


def standing_approval(home: SiteHome, charter: str, ledger: Ledger) -> Approval:
    """The site's consent as it stands now, or else a Refusal. Asked before every answer."""
    folder = home.study(charter)
    if folder.declined.exists():
        raise Refusal(Code.NOT_APPROVED, "The site has declined this study.")
    approval = Approval.load(folder.approval) if folder.approval.exists() else None
    if approval is None or approval.charter.digest() != charter:
        raise Refusal(Code.NOT_APPROVED, "The site has not approved this study.")
    try:
        _require_within(home.policy(), approval.charter)
    except InputError as error:
        raise Refusal(Code.NOT_APPROVED, error.cause) from error
    if folder.unrecorded.exists():
        ledger.append(Approved(charter=charter))
        folder.unrecorded.unlink()
    return approval


def require_acceptable(home: SiteHome, charter: Charter) -> None:
    membership = home.member()
    ours = (membership.coordinator, home.identity().public_key)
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
    _require_within(home.policy(), charter)


def _require_within(policy: Policy, charter: Charter) -> None:
    if charter.quorum < len(charter.sites) and not policy.allow_absent_sites:
        raise InputError(
            f"The study would go on with {charter.quorum} of its {len(charter.sites)} sites. By "
            "varying who is in a sum, a coordinator could then isolate this site's update.",
            "Ask the coordinator for a study that waits for every site, or accept that risk with "
            "'allow_absent_sites: true' in the policy file.",
        )
    if charter.min_cohort < policy.min_cohort:
        raise InputError(
            f"The study allows sums over {charter.min_cohort} sites, and this site's policy asks "
            f"for {policy.min_cohort}.",
            "Ask the coordinator for a study with more sites.",
        )


def require_unchanged(approval: Approval, data_digest: str) -> None:
    if approval.data_digest != data_digest:
        raise InputError(
            f"The images or labels differ from those approved in {approval.data.folder}.",
            "Put them back to resume, or start a new study (for a simulation: another --out).",
        )
