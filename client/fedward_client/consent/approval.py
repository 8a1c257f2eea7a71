"""A site's consent: joining a federation, and approving a study for one set of data."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fedward_client.consent.overlap import SINGLED_OUT, Disclosure, forget_disclosure, has_uploaded
from fedward_client.consent.peers import changed_keys, pin_keys
from fedward_client.consent.privacy_budget import require_within_budget
from fedward_client.consent.share import require_small_share
from fedward_client.consent.starting_weights import has_unknown_weights
from fedward_client.data.patients import Patients
from fedward_client.data.pin import Pin, save_pin
from fedward_client.home import Approval, DataSource, Declining, SiteHome, StudyFolder
from fedward_client.runtime.status import AWAITS_APPROVAL
from fedward_core.errors import FedwardError, InputError
from fedward_core.files import locked, write_atomic
from fedward_core.protocol.identity import fingerprint
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Approved, Code, Refusal, require_current_protocol
from fedward_core.study.charter import Charter
from fedward_core.study.config import STRATEGIES
from fedward_strategies.charter import draw_up_charter, installed_plugins, plugin_names
from fedward_strategies.recipes import options_of

if TYPE_CHECKING:
    from fedward_client.data.study_data import StudyData

_PUT_BACK = "Put them back to resume, or start a new study (for a simulation: another --out)."


def approve(
    home: SiteHome,
    charter: Charter,
    data: DataSource,
    data_digest: str,
    disclosure: Disclosure | None = None,
    accepted_risks: Sequence[str] = (),
    accepted_keys: Collection[str] = (),
    pin: Pin | None = None,
) -> None:
    """`accepted_risks` must name every risk that repeating `disclosure` brings.

    `accepted_keys` must hold the fingerprint of every peer whose key has changed. With a `pin`,
    the study sees nothing that is added to the folder later.
    """
    require_acceptable(home, charter)
    require_known_keys(home, charter, accepted_keys)
    folder = home.study(charter.digest())
    if has_uploaded(folder):
        require_unchanged(Approval.load(folder.approval), data_digest)
    if disclosure:
        if risks := [risk for risk in disclosure.risks(home) if risk not in accepted_risks]:
            raise InputError(
                "\n".join(risks),
                "Decline the study, or accept this risk by approving with --accept-repeat.",
            )
        disclosure.remember(home)
    pin_keys(home, charter)
    if not folder.approval.exists():
        _record_approval(home, charter)
    if pin:
        save_pin(folder.path, pin)
    Approval(
        charter=charter,
        data=data.resolved(),
        data_digest=data_digest,
        accepted_risks=tuple(accepted_risks),
    ).save(folder.approval)
    folder.declined.unlink(missing_ok=True)
    if SINGLED_OUT in accepted_risks:
        folder.singled_out.unlink(missing_ok=True)


def accepts_exposure(folder: StudyFolder, is_asked: bool) -> bool:
    """If it `is_asked` of an approval that never said so, the study awaits approval again."""
    if not folder.approval.exists():
        return False
    accepts = SINGLED_OUT in Approval.load(folder.approval).accepted_risks
    if is_asked and not accepts and not folder.singled_out.exists():
        write_atomic(folder.singled_out, "")
    return accepts


def is_omitted(home: SiteHome, charter: Charter) -> bool:
    """Whether this site is only asked to agree that a study goes ahead without it."""
    return home.member().name not in charter.sites


def omission_file(folder: StudyFolder) -> Path:
    """Present once the site has agreed to that."""
    return folder.path / "omission-approved.json"


def approve_omission(home: SiteHome, charter: Charter) -> None:
    folder = home.study(charter.digest())
    _record_approval(home, charter)
    charter.save(omission_file(folder))
    # The site has no further part in the study, so it is no longer listed.
    for path in (folder.declined, folder.offer, folder.base):
        path.unlink(missing_ok=True)


def _record_approval(home: SiteHome, charter: Charter) -> None:
    with closing(Ledger(home.ledger, home.identity())) as ledger:
        ledger.append(Approved(charter=charter.digest()))


def decline(home: SiteHome, folder: StudyFolder, reason: str) -> None:
    """Refuse the study from its next message on. What has been summed stays summed."""
    Declining(reason=reason).save(folder.declined)
    folder.erase_noise()
    if not has_uploaded(folder):
        forget_disclosure(home, folder)


def standing_approval(home: SiteHome, charter: str) -> Approval:
    """The site's consent as it stands now, or else a Refusal. Asked before every answer."""
    folder = home.study(charter)
    _require_not_declined(folder)
    approval = Approval.load(folder.approval) if folder.approval.exists() else None
    if approval is None or approval.charter.digest() != charter:
        raise Refusal(Code.NOT_APPROVED, AWAITS_APPROVAL)
    if folder.singled_out.exists():
        raise Refusal(Code.NOT_APPROVED, f"{SINGLED_OUT} Run: fedward site approve")
    try:
        require_current_protocol(approval.charter)
        _require_same_plugins(approval.charter)
        _require_within_policy(home, approval.charter)
    except FedwardError as error:
        raise Refusal(Code.NOT_APPROVED, f"{error.cause} {error.remedy}") from error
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
    _require_same_plugins(charter)
    if faults := list(options_of(charter.study).every_fault(charter.study)):
        raise InputError(f"The study cannot run: {'; '.join(faults)}.", "Tell the coordinator.")
    _require_as_drawn_here(charter)
    trained = home.base_study(charter)
    if trained and trained.has_release() and trained.manifest().digest() != charter.base:
        raise InputError(
            "The base release is not the one that this site received from that study.",
            "Decline it, and audit the coordinator's record against this site's.",
        )
    if charter.starts_from and (start := home.earlier_release(charter)):
        held = home.study(start.charter.digest())
        if held.has_release() and held.manifest() != start:
            raise InputError(
                "The starting release is not the one that this site received from that study.",
                "Decline it, and audit the coordinator's record against this site's.",
            )
    _require_within_policy(home, charter)


def require_known_keys(home: SiteHome, charter: Charter, accepted: Collection[str]) -> None:
    changed = {name: fingerprint(key) for name, key in changed_keys(home, charter).items()}
    if unconfirmed := [name for name, shown in changed.items() if shown not in accepted]:
        raise InputError(
            f"The study has another key for {', '.join(unconfirmed)} than this site approved "
            "before. Either that site has enrolled anew, or someone poses as it.",
            "Ask that site for its fingerprint by telephone, and give what it reads out as "
            "--accept-key FINGERPRINT.",
        )


def _require_same_plugins(charter: Charter) -> None:
    here, names = installed_plugins(charter.study), plugin_names(charter.study)
    needed = {*charter.plugins, *here}
    if charter.study.strategy not in STRATEGIES:
        needed.add("strategies")
    faults = [
        f"The plug-in '{names[kind]}' has other code here than at the coordinator."
        if kind in here
        else f"The study needs the plug-in '{names[kind]}', which is not installed here."
        for kind in sorted(needed)
        if kind not in here or here[kind] != charter.plugins.get(kind)
    ]
    if faults:
        raise InputError(
            " ".join(faults),
            "Ask the coordinator for its package, and review it as you would any software.",
        )


def _require_as_drawn_here(charter: Charter) -> None:
    """Or the plan could, for one, run longer than the rounds that its noise was set for."""
    drawn = draw_up_charter(
        charter.study,
        charter.coordinator,
        charter.sites,
        charter.layout,
        charter.initial_weights,
        charter.min_cohort,
        charter.quorum,
        charter.base,
        charter.unknown_weights,
    )
    if differing := [name for name, value in drawn if value != getattr(charter, name)]:
        raise InputError(
            f"The charter's {' and '.join(differing)} is not what its study file gives here.",
            "Check that the coordinator runs the same version of fedward. If it does, the charter "
            "was altered: decline it.",
        )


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
    if not policy.allow_unknown_weights and has_unknown_weights(home, charter):
        raise InputError(
            "The study starts from UNKNOWN WEIGHTS, which this site cannot check. Crafted weights "
            "can draw patients' data out of a sum.",
            "Ask the coordinator for a study on a default backbone, or accept that risk with "
            "'allow_unknown_weights: true' in the policy file.",
        )
    require_small_share(home.study(charter.digest()), policy.max_share)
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
        raise InputError(_data_changed(approval), _PUT_BACK)


def require_approved_data(home: SiteHome, approval: Approval, data: "StudyData") -> None:
    """As `require_unchanged`, and says what has changed, by the study's record of its patients."""
    if approval.data_digest == data.digest():
        return
    folder, cause = home.study(approval.charter.digest()), _data_changed(approval)
    if folder.patients.exists():
        before = Patients.load(folder.patients).patients
        now = {e.picture.source: e.file for examples in data.summed().values() for e in examples}
        known = {file for patient in before for file in patient.files}
        added = sorted(name for source, name in now.items() if source not in known)
        missed = sorted(patient.name for patient in before if patient.files - now.keys())
        for what, names in (("Files added or edited", added), ("Patients who lack a file", missed)):
            if names:
                more = f" and {len(names) - 3} more" if len(names) > 3 else ""
                cause += f" {what}: {', '.join(map(repr, names[:3]))}{more}."
        if not (added or missed):
            cause += " The files are the same, so the sheet or the site file has changed."
    again = "Nothing has been summed yet: run 'fedward site approve' again, or put them back."
    raise InputError(cause, _PUT_BACK if has_uploaded(folder) else again)


def _data_changed(approval: Approval) -> str:
    return f"The images or labels differ from those approved in {approval.data.folder}."
