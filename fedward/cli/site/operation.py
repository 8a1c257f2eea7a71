"""`fedward site` run, status, health, policy, use, pause and resume."""

import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from fedward.cli import console
from fedward.cli.console import Json, Verbose, start_log, stop_on_signals
from fedward.cli.enrolment_files import STREAM
from fedward.cli.site.options import Home, MetricsFolder, joined
from fedward_core.files import write_atomic
from fedward_core.process import gc_frozen_imports


def run(home: Home, metrics_dir: MetricsFolder = None, verbose: Verbose = False) -> None:
    """Connect to the coordinator and work on approved studies, until stopped."""
    site = joined(home)
    address = site.address()
    if site.policy().device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    log, stop = start_log("fedward_client"), stop_on_signals()

    from fedward_client.runtime.service import run_site

    def warm_up() -> str:
        with gc_frozen_imports():
            import_module("fedward_client.runtime.study_work")
            import_module("fedward_strategies.nn.network")
        from fedward_client.training.device import chosen_device

        log.info("PyTorch is loaded, so a study can begin at once.")
        return chosen_device().name

    def open_work(*arguments: Any) -> Any:
        # PyTorch takes seconds to load, which the first contact must not wait for.
        from fedward_client.runtime.study_work import StudyWork

        return StudyWork(*arguments)

    log.info("The site %s is connecting to %s.", site.member().name, address)
    run_site(site, address, open_work, stop, warm_up, metrics_dir or site.metrics)
    log.info("Stopped. Nothing that was finished is lost.")


def status(home: Home, as_json: Json = False, verbose: Verbose = False) -> None:
    """Show the site's connection, its current work and its studies."""
    from fedward_client.consent.share import share_of
    from fedward_client.runtime.overview import (
        ApprovalState,
        drift_standing,
        ill_health,
        read_status,
        studies_of,
    )
    from fedward_core.protocol.identity import fingerprint

    site = joined(home)
    member, now, studies = site.member(), read_status(site), studies_of(site)
    ill, paused = ill_health(now), site.paused.exists()
    monitored = drift_standing(site)
    ours, theirs = fingerprint(site.identity().public_key), fingerprint(member.coordinator)
    if as_json:
        console.print_json(
            {
                "site": member.name,
                "fingerprint": ours,
                "federation": member.federation,
                "address": member.address,
                "coordinator_fingerprint": theirs,
                "healthy": ill is None,
                "paused": paused,
                **now.model_dump(mode="json", exclude={"format"}),
                "drift": [each.model_dump(mode="json") for each in monitored],
                "studies": [
                    {
                        "name": each.charter.study.name,
                        "hash": each.charter.digest(),
                        "state": each.state,
                        "reason": each.reason,
                        "share": (share := share_of(each.folder)) and share.own / share.total,
                        "folder": str(each.folder.path),
                    }
                    for each in studies
                ],
            }
        )
        return
    lines = [
        f"Site         {ours}  {member.name}",
        f"Coordinator  {theirs}  {member.federation}, at {member.address or 'no address'}",
        f"Contact      {ill.cause} {ill.remedy}" if ill else "Contact      Good",
    ]
    if paused:
        lines.append("Paused       Until: fedward site resume")
    if not ill:
        lines.append(
            f"Doing        {now.activity}{f', {now.done} of {now.total}' * bool(now.total)}"
        )
    if now.device:
        lines.append(f"Computes on  {now.device}")
    if now.fault:
        lines.append(f"Last fault   {now.fault} {now.remedy or ''}")
    for standing in monitored:
        lines += standing.lines()
    for each in studies:
        lines.append(f"Study        {each}")
        lines += [f"             {note}" for note in (each.reason, share_of(each.folder)) if note]
        if each.state is ApprovalState.OFFERED:
            lines.append(
                f"             Read it: fedward site approve {each.folder.path.name} --show"
            )
        if (report := each.folder.path / "report.html").exists():
            lines.append(f"             Report: {report}")
    console.out.print("\n".join(lines))


def health(home: Home, as_json: Json = False, verbose: Verbose = False) -> None:
    """Exit with 0 if the site reached the coordinator in the last minute, and otherwise 1."""
    from fedward_client.runtime.overview import ill_health, read_status

    ill = ill_health(read_status(joined(home)))
    if as_json:
        cause, remedy = (ill.cause, ill.remedy) if ill else (None, None)
        console.print_json({"healthy": ill is None, "cause": cause, "remedy": remedy})
    else:
        console.out.print(f"Unhealthy: {ill}" if ill else "Healthy")
    if ill:
        raise typer.Exit(1)


def policy(
    home: Home,
    file: Annotated[
        Path | None, typer.Argument(help="A new policy file, or - for standard input.")
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Print the policy file, or replace it with a new one."""
    from fedward_client.policy import Policy
    from fedward_core.yaml_file import MAX_BYTES, read_yaml

    site = joined(home)
    if file:
        with tempfile.TemporaryDirectory() as scratch:
            if file == STREAM:
                file = Path(scratch, "standard input")
                file.write_bytes(sys.stdin.buffer.read(MAX_BYTES + 1))
            read_yaml(file, Policy, "policy file")
            write_atomic(site.policy_file, file.read_bytes())
    if as_json:
        console.print_json(site.policy().model_dump(mode="json"))
    elif file:
        console.out.print(f"The new policy is in force, in {site.policy_file}.")
    else:
        sys.stdout.buffer.write(site.policy_file.read_bytes())


def use(
    study: Annotated[str, typer.Argument(help="A finished study's name or id.")],
    home: Home,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Choose the release that drift reports monitor."""
    from fedward_client.home import SiteHome
    from fedward_client.inference.releases import use_release

    site = SiteHome(home)
    chosen = use_release(site, study)
    notes = [f"It is unfit for use: {reason}" for reason in chosen.manifest.unfit_reasons]
    other = site.policy().drift_study if site.policy_file.exists() else None
    if other not in (None, chosen.name, chosen.id):
        notes.append(f"The drift inbox is still checked under '{other}': blank 'drift_study'.")
    if as_json:
        release = str(chosen.folder.release)
        console.print_json(
            {"study": chosen.name, "id": chosen.id, "release": release, "notes": notes}
        )
    else:
        lines = [
            f"In use, and monitored: {chosen}",
            f"Predict with {chosen.folder.release}",
            *notes,
        ]
        console.out.print("\n".join(lines))


def pause(home: Home, verbose: Verbose = False) -> None:
    """Stop all work on studies until `resume`, even after a restart. Nothing is lost."""
    write_atomic(joined(home).paused, "")
    console.out.print("Paused. The site stays in contact. Go on with: fedward site resume")


def resume(home: Home, verbose: Verbose = False) -> None:
    """End a pause."""
    joined(home).paused.unlink(missing_ok=True)
    console.out.print("Resumed. The site takes on work again.")
