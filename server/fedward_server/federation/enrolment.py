"""The coordinator's half of enrolment. Each step touches one site, and is safe to repeat."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from fedward_core.errors import InputError, did_you_mean
from fedward_core.files import locked, make_private
from fedward_core.protocol.enrolment import (
    FEDERATION_NAME,
    Invitation,
    JoinRequest,
    SignedEnrolment,
    host_and_port,
    require_fingerprint,
)
from fedward_core.study.charter import MAX_SITES, SITE_NAME
from fedward_server.federation.certificates import ensure_tls, require_host_names
from fedward_server.federation.roster import Member, Roster, Standing, read_roster, roster_path
from fedward_server.home import CoordinatorHome


def create(
    home: CoordinatorHome, name: str, address: str, other_hosts: Sequence[str] = ()
) -> Roster:
    if not re.fullmatch(FEDERATION_NAME, name):
        raise InputError(
            f"{name[:200]!r} cannot be a federation's name.",
            "Use up to 100 letters, digits, spaces and plain punctuation.",
        )
    wanted = Roster(name=name, address=address, other_hosts=tuple(other_hosts))
    require_host_names(wanted.hosts)
    if (home.path / "site.json").exists():
        raise InputError(f"{home.path} is a site's home.", "Give the coordinator its own folder.")
    make_private(home.path)
    with locked(roster_path(home)):
        roster = read_roster(home) if roster_path(home).exists() else wanted
        if (roster.name, roster.address, roster.hosts) != (name, address, wanted.hosts):
            raise InputError(
                f"{home.path} already holds the federation '{roster.name}' at {roster.address}.",
                "Use another --home. To move this one: fedward federation renew --address ...",
            )
        home.identity()
        ensure_tls(home.tls, roster.hosts)
        if roster is wanted:
            roster.save(roster_path(home))
    return roster


def invite(home: CoordinatorHome, site: str) -> SignedEnrolment:
    if not re.fullmatch(SITE_NAME, site) or site.casefold() == "coordinator":
        raise InputError(
            f"{site[:200]!r} cannot be a site's name.",
            "Use up to 64 letters (a to z), digits, dots, hyphens and underscores, beginning with "
            "a letter or digit. 'coordinator' is taken.",
        )
    with _editing(home) as roster:
        for other in (*roster.sites, *roster.invited):
            if other != site and other.casefold() == site.casefold():
                raise InputError(f"There is already a site '{other}'.", "Spell it the same way.")
        if site not in (*roster.admitted(), *roster.invited):
            _save(home, roster, invited=(*roster.invited, site))
        invitation = Invitation(
            federation=roster.name,
            site=site,
            address=roster.address,
            coordinator=home.identity().public_key,
            authority=ensure_tls(home.tls, roster.hosts).authority.read_text(),
        )
    return SignedEnrolment.of(invitation, home.identity())


def admit(
    home: CoordinatorHome, request: JoinRequest, fingerprint: str, *, renewing: bool = False
) -> bool:
    """Whether the roster changed. Only `renewing` replaces the keys of an admitted site."""
    name = request.site
    with _editing(home) as roster:
        require_fingerprint(request.signing_key, fingerprint, f"the site {name}")
        if request.coordinator != home.identity().public_key:
            raise InputError(
                "The request answers another federation's invitation.",
                f"Send the site a new one: fedward federation invite {name}",
            )
        member = Member(
            signing_key=request.signing_key, node_key=request.node_key, since=datetime.now(UTC)
        )
        present = roster.admitted().get(name)
        if present and _keys(present) == _keys(member):
            return False
        _require_unused(roster, name, member)
        _require_place(roster, name, renewing)
        earlier = [roster.sites[name]] if name in roster.sites else []
        _save(
            home,
            roster,
            sites=roster.sites | {name: member},
            invited=tuple(site for site in roster.invited if site != name),
            retired=(*roster.retired, *earlier),
        )
    return True


def revoke(home: CoordinatorHome, name: str) -> None:
    """Bar a site's keys for good, and take back any invitation to it."""
    with _editing(home) as roster:
        known = [*roster.sites, *roster.invited]
        if name not in known:
            raise InputError(
                f"The federation has no site {name[:200]!r}.{did_you_mean(name, known)}",
                "See the sites with: fedward federation list",
            )
        sites = dict(roster.sites)
        if name in roster.admitted():
            change = {"standing": Standing.REVOKED, "since": datetime.now(UTC)}
            sites[name] = sites[name].model_copy(update=change)
        _save(home, roster, sites=sites, invited=tuple(s for s in roster.invited if s != name))


def renew_certificate(
    home: CoordinatorHome, address: str | None = None, other_hosts: Sequence[str] = ()
) -> Roster:
    """Earlier names stay on the certificate, so that sites can move one at a time."""
    with _editing(home) as roster:
        address = address or roster.address
        hosts = dict.fromkeys([host_and_port(address)[0], *roster.hosts, *other_hosts])
        ensure_tls(home.tls, list(hosts), renewing=True)
        _save(home, roster, address=address, other_hosts=tuple(hosts)[1:])
    return read_roster(home)


def _require_unused(roster: Roster, name: str, member: Member) -> None:
    others = [site for other, site in roster.admitted().items() if other != name]
    if any(_keys(site) & _keys(member) for site in others):
        raise InputError(
            "The request holds a key of another site.",
            "Each site must run `fedward site join` in a home of its own.",
        )
    # A site that renews only its connection key keeps a signing key that was retired with it.
    kept = {site.signing_key for other, site in roster.admitted().items() if other == name}
    if any((_keys(site) - kept) & _keys(member) for site in roster.barred()):
        raise InputError(
            "The request holds a key that was revoked or replaced, and is never admitted again.",
            "Invite the site again. It makes new keys in a new home, with: "
            "fedward site join INVITATION --from OLD_HOME",
        )


def _require_place(roster: Roster, name: str, renewing: bool) -> None:
    if name in roster.admitted():
        if not renewing:
            raise InputError(
                f"The site {name} is already admitted, with other keys.",
                "To replace them: fedward federation renew REQUEST --fingerprint ...",
            )
    elif renewing:
        raise InputError(
            f"The site {name} is not admitted, so it has no keys to renew.",
            "Admit it with: fedward federation admit REQUEST --fingerprint ...",
        )
    elif name not in roster.invited:
        raise InputError(
            f"The site {name} has no open invitation.",
            f"If it is welcome: fedward federation invite {name}",
        )
    elif len(roster.admitted()) >= MAX_SITES:
        raise InputError(f"The federation has {MAX_SITES} sites, its limit.", "Revoke one first.")


def _keys(member: Member) -> set[str]:
    return {member.signing_key, member.node_key}


@contextmanager
def _editing(home: CoordinatorHome) -> Iterator[Roster]:
    read_roster(home)  # A mistyped home is refused before a lock file is made in it.
    with locked(roster_path(home)):
        yield read_roster(home)


def _save(home: CoordinatorHome, roster: Roster, **changes: object) -> None:
    if (changed := roster.model_copy(update=changes)) != roster:
        changed.save(roster_path(home))
