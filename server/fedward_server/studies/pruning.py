"""Deletes studies' uploads and seeds, and protocol 1's fine histograms, on the record."""

from contextlib import closing

from fedward_core.errors import FedwardError, InputError
from fedward_core.progress import Progress, silent
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import Closed, Pruned, Step
from fedward_server.home import CoordinatorHome
from fedward_strategies.audit.transcript import Transcript
from fedward_strategies.audit.verify import audit

FINE_HISTOGRAMS = ("calibrate", "evaluate")
"""The stages whose exact sums, under protocol 1, give away the label of a patient's image."""


def prune(
    home: CoordinatorHome,
    only: str | None = None,
    *,
    dry_run: bool = False,
    progress: Progress = silent,
) -> dict[str, int]:
    """The bytes freed, by study. Other sums stay, so the model can still be replayed."""
    result = audit(home.path, progress=progress)
    record = result.record
    if record.is_whole and not (record.is_coordinators and home.signing_key.is_file()):
        raise InputError(
            f"{home.path} is not a coordinator's home.",
            "Give the home that ran the study. After a simulation, that is OUT/coordinator.",
        )
    # A study of protocol 1 is over even if it never finished.
    studies = [s for s in record.studies.values() if s.bodies(Closed) or not s.charter.has_tags]
    if only:
        studies = [s for s in studies if s.charter.study.name == only or s.digest.startswith(only)]
    faulty = {finding.study for finding in result.findings}
    if None in faulty or not record.is_whole or faulty & {study.label for study in studies}:
        raise FedwardError(
            f"{home.path} fails its audit, and pruning would destroy the evidence.",
            f"Run: fedward audit {home.path}. A study without a finding can be pruned by itself, "
            "with --study.",
        )
    if only and not studies:
        raise InputError(
            f"No finished study in {home.path} is called '{only}'.",
            f"To list them, run: fedward audit {home.path}",
        )
    freed = {}
    for study in studies:
        files, histograms = record.files(study), _fine_histograms(study)
        # By roster and not by cohort, since an attempt that was cut short leaves uploads too.
        paths = [
            path(step, site)
            for step in study.steps
            for site in study.charter.sites
            for path in (files.upload, files.seed)
        ]
        paths = [path for path in (*paths, *map(files.total, histograms)) if path.exists()]
        if not paths:
            continue
        freed[study.label] = sum(path.stat().st_size for path in paths)
        if not dry_run:
            with closing(Ledger(home.ledger, home.identity())) as ledger:
                # First, so that a crash cannot leave files missing without a reason.
                ledger.append(Pruned(charter=study.digest, sums=histograms))
                for path in paths:
                    path.unlink()
    return freed


def _fine_histograms(study: Transcript) -> tuple[Step, ...]:
    if study.charter.has_tags:
        return ()
    return tuple(step for step in study.steps if step.stage in FINE_HISTOGRAMS)
