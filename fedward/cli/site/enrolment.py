"""`fedward site` join, renew and doctor."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedward.cli import console
from fedward.cli.console import Json, Verbose
from fedward.cli.enrolment_files import STREAM, Out, read_enrolment_file, write_enrolment_file
from fedward.cli.site.options import Home, joined


def join(
    invitation: Annotated[
        Path, typer.Argument(help="The invitation file, or - for standard input.")
    ],
    home: Home,
    out: Out = None,
    fingerprint: Annotated[
        str | None, typer.Option(help="The coordinator's expected fingerprint.")
    ] = None,
    earlier: Annotated[
        Path | None,
        typer.Option(
            "--from",
            help="Copy the policy, withdrawals and record of sums from this earlier home.",
        ),
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Accept an invitation: make this site's keys, and a request for the coordinator.

    The request goes to SITE.request.json, or to standard output if the invitation was piped in.
    """
    from fedward_client.consent.enrolment import accept
    from fedward_client.home import SiteHome
    from fedward_core.protocol import identity
    from fedward_core.protocol.enrolment import read_invitation, require_fingerprint

    invited = read_invitation(read_enrolment_file(invitation, "invitation"))
    if fingerprint is not None:
        require_fingerprint(invited.coordinator, fingerprint, "the coordinator")
    request = accept(SiteHome(home), invited, SiteHome(earlier) if earlier else None)
    advice = (
        f"This is the site {invited.site} of '{invited.federation}', at {invited.address}.\n"
        "Send the request to the coordinator. By telephone, compare both fingerprints:\n"
        f"  This site        {identity.fingerprint(request.content.signer)}\n"
        f"  The coordinator  {identity.fingerprint(invited.coordinator)}"
    )
    default = STREAM if invitation == STREAM else Path(f"{invited.site}.request.json")
    write_enrolment_file(request, out or default, advice, as_json)


def renew(home: Home, out: Out = None, as_json: Json = False, verbose: Verbose = False) -> None:
    """Replace the key that this site connects with, and write a request for the coordinator."""
    from fedward_client.consent.enrolment import renew_node_key
    from fedward_core.protocol.identity import fingerprint

    request = renew_node_key(joined(home))
    advice = (
        "Send the request to the coordinator, for `fedward federation renew`. Studies under way "
        f"go on. This site's fingerprint stays:\n  {fingerprint(request.content.signer)}"
    )
    write_enrolment_file(
        request, out or Path(f"{request.content.site}.request.json"), advice, as_json
    )


def doctor(
    home: Home,
    data: Annotated[
        Path | None,
        typer.Option(
            envvar="FEDWARD_DATA",
            readable=False,
            help="Also check that this data folder can be read.",
        ),
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check the keys, policy, disk, data, GPU, clock and connection to the coordinator.

    It changes nothing, and exits with 1 if it finds a fault.
    """
    from fedward_client.runtime.doctor import examine

    findings = examine(joined(home), [data] if data else [])
    ok = all(finding.result != "failed" for finding in findings)
    if as_json:
        console.print_json({"ok": ok, "checks": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            style = {"failed": "red", "warning": "yellow"}.get(finding.result)
            console.out.print(f"{finding.result:8}{finding.check:13}{finding.cause}", style=style)
            if finding.remedy:
                console.out.print(f"{'':21}{finding.remedy}")
    if not ok:
        raise typer.Exit(1)
