"""`fedward site` approve, withdraw and recover."""

import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli import console
from fedward.cli.console import Json, SiteFile, Verbose
from fedward.cli.site.options import Home, joined
from fedward_core.errors import InputError

if TYPE_CHECKING:
    from fedward_client.consent.terms import Terms
    from fedward_client.home import DataSource, SiteHome
    from fedward_client.runtime.overview import StudyListing

SHORTEST_CONFIRMATION = 32
"""With fewer digits, a coordinator could craft two charters whose hashes begin alike."""

_OUTCOMES = {
    "released": "released. The patient had a part in {shaped}; only a new study undoes that.",
    "stopped": "STOPPED at this site. Sums already made keep the patient's part, as does any "
    "release that the coordinator has made from them. Tell the coordinator: "
    "going on without the patient takes a new study.",
    "approve again": "not begun. Approve it again, and it runs without the patient.",
}


def approve(
    home: Home,
    study: Annotated[
        str | None,
        typer.Argument(help="A study's name, or the start of its id. Default: the one waiting."),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(
            envvar="FEDWARD_DATA", readable=False, help="The folder of images and labels."
        ),
    ] = None,
    site_file: SiteFile = None,
    charter_hash: Annotated[
        str | None,
        typer.Option("--hash", help="Approve without a prompt. Give the hash that ends the terms."),
    ] = None,
    accept_repeat: Annotated[
        bool,
        typer.Option(
            "--accept-repeat", help="Accept the risk of repeating that the terms describe."
        ),
    ] = False,
    accept_key: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FINGERPRINT", help="Accept a site's new key, as its owner read it out to you."
        ),
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Only show the terms.")] = False,
    decline: Annotated[
        bool, typer.Option("--decline", help="Refuse the study, even one that is under way.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Read what a study does, who is in it and what will leave, then approve or decline it."""
    from fedward_client.consent import approval
    from fedward_client.consent.terms import terms_of
    from fedward_client.home import DataSource
    from fedward_client.runtime.overview import ApprovalState, find_study

    site = joined(home)
    charter_hash = charter_hash and charter_hash.strip().lower()
    offered = find_study(site, study or charter_hash)
    charter, digest = offered.charter, offered.charter.digest()
    if charter_hash is not None and not (
        len(charter_hash) >= SHORTEST_CONFIRMATION and digest.startswith(charter_hash)
    ):
        raise InputError(
            "That is not the whole hash of this study.",
            "Read the study with --show, which ends with its hash.",
        )
    if offered.state is ApprovalState.FINISHED and not show:
        raise InputError(f"The study is over: {offered}", "Name another, or read it with --show.")
    terms: Terms = {}
    if decline and not show:
        approval.decline(site, offered.folder, "This site's staff declined the study.")
    else:
        terms = terms_of(site, charter)
        if not as_json:
            _print(terms | {"The hash of all this": [digest]})
    ask, state, said = charter_hash is None, None, None
    if not (show or decline) and approval.is_omitted(site, charter):
        if ask:
            _require_terminal(digest, as_json)
            typer.confirm("Do you agree that this study runs without this site?", abort=True)
        approval.approve_omission(site, charter)
        state, said = ApprovalState.APPROVED, f"{charter.study.name!r} may run without this site."
    elif not (show or decline):
        keys = [each.strip().lower() for each in accept_key or ()]
        approval.require_acceptable(site, charter)
        approval.require_known_keys(site, charter, keys)
        if data is None:
            raise InputError("No data is named for the study.", "Give its folder as --data FOLDER.")
        source = DataSource(folder=data, site_file=site_file)
        terms |= _agree(site, offered, source, ask, accept_repeat, keys, as_json)
    if state is None:
        now = find_study(site, digest)
        state, said = now.state, str(now)
    if as_json:
        console.print_json(
            {"name": charter.study.name, "hash": digest, "state": state, "terms": terms}
        )
    else:
        console.out.print(said)


def _require_terminal(digest: str, as_json: bool) -> None:
    if as_json or not sys.stdin.isatty():
        raise InputError(
            "Nothing was approved, as there is no terminal to ask at.",
            f"To approve these terms, add: --hash {digest}",
        )


def _agree(
    site: "SiteHome",
    offered: "StudyListing",
    source: "DataSource",
    ask: bool,
    accept_repeat: bool,
    accepted_keys: list[str],
    as_json: bool,
) -> "Terms":
    """Read the data, ask if need be, and approve. Returns what the data adds to the terms."""
    from fedward_client.calibration.recalibration import read_data_for
    from fedward_client.check.meanings import class_meanings, identity_lines
    from fedward_client.check.shortcuts import find_shortcuts
    from fedward_client.consent import approval
    from fedward_client.consent.overlap import Disclosure, has_uploaded
    from fedward_client.consent.peers import pinned_keys
    from fedward_client.runtime.forecast import forecast

    charter = offered.charter
    if ask:
        _require_terminal(charter.digest(), as_json)
    with console.progress_bar() as progress:
        held = read_data_for(site, source, charter, progress, pinned=has_uploaded(offered.folder))
    disclosure = Disclosure.of(charter, held)
    risks = disclosure.risks(site)
    # Under cross-fitting, an image serves several splits.
    images = len({index for split in held.indices.values() for index in split})
    new = "new " if charter.base else ""
    labelled = f"{held.patient_count} {new}patients, {images} images or clips"
    amount = ([labelled] if images else []) + held.use_of_unlabelled()
    if charter.base:
        amount.append(f"{held.left_out} more are in an earlier study of this model, and stay out")
    elif charter.starts_from:
        serving = (f"{split} {held.patients_at(rows)}" for split, rows in held.indices.items())
        amount.append(f"Patients by split: {', '.join(serving)}. Left out: {held.left_out}.")
    examples = held.dataset.examples
    amount += [*map(str, class_meanings(charter.study, held.dataset)), *identity_lines(examples)]
    amount += [each.text for each in find_shortcuts(examples, charter.study)]
    needs = forecast(site, charter, examples)
    added = {"This site's data": amount, "What it will take here": needs.lines()}
    added |= {"RISK OF REPEATING": risks} if risks else {}
    if not as_json:
        _print(added)
    needs.require_disk()
    if ask:
        if risks and not accept_repeat:
            accept_repeat = typer.confirm("Accept the risk of repeating?", abort=True)
        is_new = charter.sites.keys() - pinned_keys(site).keys() - {site.member().name}
        question = "Do the new fingerprints agree, and do" if is_new else "Do"
        typer.confirm(f"{question} you approve this study?", abort=True)
    accepted = risks if accept_repeat else ()
    approval.approve(
        site, charter, source, held.digest(), disclosure, accepted, accepted_keys, held.dataset.pin
    )
    held.record_in(offered.folder)
    return added


def _print(terms: "Terms") -> None:
    for heading, lines in terms.items():
        console.out.print(heading, style="bold")
        for line in lines:
            console.out.print(
                textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="      ")
            )
        console.out.print()


def withdraw(
    patient: Annotated[
        str, typer.Argument(help="The patient's id, or the file's name if there is no id.")
    ],
    home: Home,
    unseen: Annotated[
        bool, typer.Option("--unseen", help="Accept an id that this site has not read yet.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Erase a patient's images from the home, and keep them out of every later study and report.

    An unfinished study that holds the patient stops at this site. This cannot be undone.
    """
    from fedward_client.consent import withdrawal
    from fedward_client.home import SiteHome
    from fedward_core.study.charter import study_id

    done = withdrawal.withdraw(SiteHome(home), patient, unseen=unseen)
    if as_json:
        console.print_json(
            asdict(done)
            | {
                "reports": list(map(str, done.reports)),
                "studies": [
                    asdict(each) | {"release": each.release and str(each.release)}
                    for each in done.studies
                ],
            }
        )
        return
    lines = [
        f"Withdrawn from every later study and drift report: {', '.join(map(repr, done.ids))}",
        f"Images erased: {done.cached_images} from the cache, {done.reference_images} from drift "
        f"references. Reports blanked or deleted: {len(done.reports)}.",
        "The export itself, and copies of reports outside the home, are the hospital's to erase.",
        "Models affected:" if done.studies else "No model is affected.",
    ]
    for each in done.studies:
        outcome = _OUTCOMES[each.outcome].format(shaped=" and ".join(each.shaped))
        lines.append(f"  {study_id(each.charter)}  {each.study!r}: {outcome}")
    console.out.print("\n".join(lines))


def recover(
    home: Home,
    accept_lost_withdrawals: Annotated[
        bool,
        typer.Option("--accept-lost-withdrawals", help="Go on even if some withdrawals are lost."),
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Let a home that was restored from a backup take part again.

    Use it only if the later home is lost. Unfinished studies stop at this site.
    """
    from fedward_client.consent import recovery

    done = recovery.recover(joined(home), accept_lost_withdrawals=accept_lost_withdrawals)
    if as_json:
        console.print_json(asdict(done))
        return
    lines = [
        f"Withdrawn again: {', '.join(map(repr, done.withdrawn)) or 'nobody'}.",
        f"Unfinished studies stopped: {', '.join(map(repr, done.stopped)) or 'none'}.",
        *([f"Epsilon that lost studies had spent: {done.epsilon:g}."] if done.epsilon else []),
        "The ledger records the restore, and the running site now connects by itself.",
        "Edits of the policy and releases since the backup are lost: check 'fedward site policy'.",
    ]
    console.out.print("\n".join(lines))
