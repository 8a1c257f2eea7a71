"""`fedward federation`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli import console
from fedward.cli.console import Json, Verbose
from fedward.cli.enrolment_files import Out, read_enrolment_file, write_enrolment_file
from fedward_core.errors import InputError

if TYPE_CHECKING:
    from fedward_server.home import CoordinatorHome

HELP = "Create a federation, and invite, admit and revoke its sites."

Home = Annotated[Path, typer.Option(envvar="FEDWARD_HOME", help="The coordinator's home folder.")]
Site = Annotated[str, typer.Argument(help="The site's name.")]
OtherHosts = Annotated[
    list[str] | None,
    typer.Option("--also-host", help="A further name or IP address for the certificate."),
]
_ADDRESS = "The HOST:PORT at which the sites will reach the coordinator."
_FINGERPRINT = "The site's fingerprint, as its staff gave it by telephone or in person."
_REQUEST = "The file that the site sent, or - for standard input."


def create(
    name: Annotated[str, typer.Argument(help="The federation's name.")],
    address: Annotated[str, typer.Option(help=_ADDRESS)],
    home: Home,
    other_hosts: OtherHosts = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Create a federation, with the coordinator's keys and certificate."""
    from fedward_server.federation import enrolment

    enrolment.create(_opened(home), name, address, other_hosts or ())
    list_sites(home, as_json)


def invite(
    site: Site, home: Home, out: Out = None, as_json: Json = False, verbose: Verbose = False
) -> None:
    """Write an invitation for one site, by default to SITE.invitation.json."""
    from fedward_core.protocol.identity import fingerprint
    from fedward_server.federation import enrolment

    invitation = enrolment.invite(_opened(home), site)
    advice = (
        f"Send it to {site}. By another channel, tell them the coordinator's fingerprint:\n"
        f"  {fingerprint(invitation.content.signer)}"
    )
    write_enrolment_file(invitation, out or Path(f"{site}.invitation.json"), advice, as_json)


def admit(
    request: Annotated[Path, typer.Argument(help=_REQUEST)],
    fingerprint: Annotated[str, typer.Option(help=_FINGERPRINT)],
    home: Home,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Admit an invited site. The server needs no restart."""
    _admit(home, request, fingerprint, as_json, renewing=False)


def revoke(site: Site, home: Home, as_json: Json = False, verbose: Verbose = False) -> None:
    """Bar a site's keys for good, or take back its invitation."""
    from fedward_server.federation import enrolment

    enrolment.revoke(_opened(home), site)
    if as_json:
        console.print_json({"site": site, "standing": "revoked"})
    else:
        console.out.print(f"{site} is revoked. A study that needs it cannot finish.")


def renew(
    home: Home,
    request: Annotated[Path | None, typer.Argument(help=_REQUEST)] = None,
    fingerprint: Annotated[str | None, typer.Option(help=_FINGERPRINT)] = None,
    address: Annotated[str | None, typer.Option(help="The coordinator's new HOST:PORT.")] = None,
    other_hosts: OtherHosts = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Reissue the TLS certificate, or accept a site's request for new keys."""
    from fedward_server.federation import enrolment

    if request and fingerprint and not (address or other_hosts):
        _admit(home, request, fingerprint, as_json, renewing=True)
    elif request or fingerprint:
        raise InputError(
            "A site's keys and the certificate are renewed separately.",
            "For a site, give REQUEST and --fingerprint alone. For the certificate, give neither.",
        )
    else:
        enrolment.renew_certificate(_opened(home), address, other_hosts or ())
        list_sites(home, as_json)
        if address:
            console.err.print("Invite each site again: `site join` then moves it, with its keys.")


def list_sites(home: Home, as_json: Json = False, verbose: Verbose = False) -> None:
    """List the sites with their fingerprints, and show when the certificate expires."""
    from fedward_core.protocol.identity import fingerprint
    from fedward_server.federation.certificates import certificate_end, expiry_warnings
    from fedward_server.federation.roster import read_roster

    coordinator = _opened(home)
    roster = read_roster(coordinator)
    sites: dict[str, dict[str, str | None]] = {
        name: {"standing": site.standing, "fingerprint": fingerprint(site.signing_key)}
        for name, site in roster.sites.items()
    }
    sites |= {name: {"standing": "invited", "fingerprint": None} for name in roster.invited}
    ours = fingerprint(coordinator.identity().public_key)
    end, warnings = certificate_end(coordinator.tls), expiry_warnings(coordinator.tls)
    if as_json:
        console.print_json(
            {
                "name": roster.name,
                "address": roster.address,
                "fingerprint": ours,
                "certificate_expires": end.isoformat(),
                "sites": sites,
                "warnings": warnings,
            }
        )
        return
    console.out.print(
        f"Federation   {roster.name}\nAddress      {roster.address}\nFingerprint  {ours}\n"
        f"Certificate  for {', '.join(roster.hosts)}, until {end:%Y-%m-%d}\n"
    )
    width = max(map(len, sites), default=0)
    for name, site in sorted(sites.items()):
        console.out.print(f"{name:{width}}  {site['standing']:8}  {site['fingerprint'] or ''}")
    if not sites:
        console.out.print("No sites yet. Invite one with: fedward federation invite NAME")
    for warning in warnings:
        console.err.print(f"Warning: {warning}", style="yellow")


def _admit(home: Path, path: Path, fingerprint: str, as_json: bool, *, renewing: bool) -> None:
    from fedward_core.protocol.enrolment import read_request
    from fedward_server.federation import enrolment

    request = read_request(read_enrolment_file(path, "request"))
    changed = enrolment.admit(_opened(home), request, fingerprint, renewing=renewing)
    if as_json:
        console.print_json({"site": request.site, "standing": "admitted", "changed": changed})
    else:
        when = "is now" if changed else "was already"
        console.out.print(f"{request.site} {when} admitted with these keys.")


def _opened(home: Path) -> "CoordinatorHome":
    from fedward_server.home import CoordinatorHome

    return CoordinatorHome(home)


list_sites.__name__ = "list"  # The command's name, which a function would take from the built-in.
SUBCOMMANDS = (create, invite, admit, revoke, renew, list_sites)
