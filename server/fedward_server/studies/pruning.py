"""Deleting finished studies' uploads and seeds, on the record."""

from contextlib import closing

from fedward_core.errors import FedwardError, InputError
from fedward_core.progress import Progress, silent
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Closed, Pruned
from fedward_server.home import CoordinatorHome
from fedward_strategies.audit.bundle import uploads_and_seeds
from fedward_strategies.audit.verify import audit


def prune(
    home: CoordinatorHome,
    only: str | None = None,
    *,
    dry_run: bool = False,
    progress: Progress = silent,
) -> dict[str, int]:
    """The bytes freed, by study. The sums stay, so the release can still be replayed."""
    result = audit(home.path, progress=progress)
    record = result.record
    if not result.ok:
        raise FedwardError(
            f"{home.path} fails its audit, and pruning would destroy the evidence.",
            f"Run: fedward audit {home.path}",
        )
    if not record.is_coordinators or not home.signing_key.is_file():
        raise InputError(
            f"{home.path} is not a coordinator's home.",
            "Give the home that ran the study. After a simulation, that is OUT/coordinator.",
        )
    studies = [study for study in record.studies.values() if study.bodies(Closed)]
    if only:
        studies = [s for s in studies if s.charter.study.name == only or s.digest.startswith(only)]
        if not studies:
            raise InputError(
                f"No finished study in {home.path} is called '{only}'.",
                f"To list them, run: fedward audit {home.path}",
            )
    freed = {}
    for study in studies:
        paths = [path for path in uploads_and_seeds(study, record.files(study)) if path.exists()]
        if not paths:
            continue
        freed[study.label] = sum(path.stat().st_size for path in paths)
        if not dry_run:
            with closing(Ledger(home.ledger, home.identity())) as ledger:
                # First, so that a crash cannot leave files missing without a reason.
                ledger.append(Pruned(charter=study.digest))
                for path in paths:
                    path.unlink()
    return freed
