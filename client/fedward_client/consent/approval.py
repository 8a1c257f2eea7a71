"""A site's consent: joining a federation, and approving a study for one set of data."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from fedward_client.consent.overlap import Disclosure, forget_disclosure
from fedward_client.consent.privacy_budget import require_within_budget
from fedward_client.home import (
    Approval,
    DataSource,
    Declining,
    SiteHome,
    StudyFolder,
)
from fedward_client.runtime.status import AWAITS_APPROVAL
from fedward_core import plugins
from fedward_core.errors import FedwardError, InputError
from fedward_core.files import locked
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Approved, Code, Refusal, require_current_protocol
from fedward_core.study.charter import Charter
from fedward_core.study.config import STRATEGIES
from fedward_strategies.recipes import options_of


def approve(
    home: SiteHome,
    charter: Charter,
    data: DataSource,
    data_digest: str,
    disclosure: Disclosure | None = None,
    accepted_risks: Sequence[str] = (),
) -> None:
    """`accepted_risks` must name every risk that repeating `disclosure` brings."""
    require_acceptable(home, charter)
    folder = home.study(charter.digest())
    if folder.may_be_summed():
        require_unchanged(Approval.load(folder.approval), data_digest)
    if disclosure:
        if risks := [risk for risk in disclosure.risks(home) if risk not in accepted_risks]:
            raise InputError(
                "\n".join(risks),
                "Decline the study, or accept this risk by approving with --accept-repeat.",
            )
        disclosure.remember(home)
    if not folder.approval.exists():
        with closing(Ledger(home.ledger, home.identity())) as ledger:
            ledger.append(Approved(charter=charter.digest()))
    Approval(
        charter=charter,
        data=data.resolved(),
        data_digest=data_digest,
        accepted_risks=tuple(accepted_risks),
    ).save(folder.approval)
    folder.declined.unlink(missing_ok=True)


def decline(home: SiteHome, folder: StudyFolder, reason: str) -> None:
    """Refuse the study from its next message on. What has been summed stays summed."""
    Declining(reason=reason).save(folder.declined)
    if not folder.has_begun():
        forget_disclosure(home, folder)


def standing_approval(home: SiteHome, charter: str) -> Approval:
    """The site's consent as it stands now, or else a Refusal. Asked before every answer."""
    folder = home.study(charter)
    _require_not_declined(folder)
    approval = Approval.load(folder.approval) if folder.approval.exists() else None
    if approval is None or approval.charter.digest() != charter:
        raise Refusal(Code.NOT_APPROVED, AWAITS_APPROVAL)
    try:
        require_current_protocol(approval.charter)
        _require_within_policy(home, approval.charter)
    except FedwardError as error:
        raise Refusal(Code.NOT_APPROVED, error.cause) from error
    return approval


@contextmanager
def still_consenting(home: SiteHome, folder: StudyFolder) -> Iterator[None]:
    """For storing what long work has made. A withdrawal comes wholly before this, or after it."""
    with locked(home.withdrawn):
        _require_not_declined(folder)
        yield


def _require_not_declined(folder: StudyFolder) -> None:
    if folder.declined.exists():
        raise Refusal(Code.NOT_APPROVED, Declining.load(folder.declined).reason)


def require_acceptable(home: SiteHome, charter: Charter) -> None:
    require_current_protocol(charter)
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
    if charter.study.strategy not in (*STRATEGIES, *plugins.installed("strategies")):
        raise InputError(
            f"The study needs the plug-in '{charter.study.strategy}', which is not installed here.",
            "Ask the coordinator for its package, and review it as you would any software.",
        )
    if faults := list(options_of(charter.study).every_fault(charter.study)):
        raise InputError(f"The study cannot run: {'; '.join(faults)}.", "Tell the coordinator.")
    trained = home.base_study(charter)
    if trained and trained.has_release() and trained.manifest().digest() != charter.base:
        raise InputError(
            "The base release is not the one that this site received from that study.",
            "Decline it, and audit the coordinator's record against this site's.",
        )
    _require_within_policy(home, charter)


def _require_within_policy(home: SiteHome, charter: Charter) -> None:
    policy = home.policy()
    require_within_budget(home, charter, policy.max_epsilon)
    if charter.quorum < len(charter.sites) and not policy.allow_absent_sites:
        raise InputError(
            f"The study would go on with {charter.quorum} of its {len(charter.sites)} sites. By "
            "varying who is in a sum, a coordinator could then isolate this site's update.",
            "Ask the coordinator for a study that waits for every site, or accept that risk with "
            "'allow_absent_sites: true' in the policy file.",
        )
    if charter.study.repeatable and not policy.allow_repeatable_noise:
        raise InputError(
            "The study is 'repeatable': its noise follows from its seed, and so hides nothing.",
            "Ask the coordinator for a study without that key. For data that needs no "
            "protection, set 'allow_repeatable_noise: true' in the policy file.",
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
