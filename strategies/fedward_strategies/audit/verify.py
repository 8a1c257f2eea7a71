"""The audit of one party's record. It checks:

1. chains and signatures, and the parties' fingerprints against any that are given;
2. that every contributor approved this study and was on its roster;
3. cohort sizes, one cohort for each attempt, no key used twice, no step revealed twice;
4. each upload against its signed digest, and each seed against its commitment;
5. each sum, recomputed;
6. each model, threshold and baseline, replayed from the sums, and each step's input, through
   to the release's files;
7. that other parties' records agree, and that none has lost entries that another witnessed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedward_core.progress import Progress, silent
from fedward_core.protocol.messages import Close
from fedward_strategies.audit.bundle import leaves_out_bulk
from fedward_strategies.audit.cohorts import check_cohorts
from fedward_strategies.audit.consent import check_consent
from fedward_strategies.audit.cross_check import check_against
from fedward_strategies.audit.record import PartyRecord
from fedward_strategies.audit.releases import check_release, check_release_folder
from fedward_strategies.audit.replay import Replay
from fedward_strategies.audit.results import Check, Finding, Log, Status, Verdict
from fedward_strategies.audit.sums import check_commitments, check_verified_sums


@dataclass(frozen=True)
class Audit:
    """The outcome of auditing one record: a verdict for each check, and every finding."""

    record: PartyRecord
    verdicts: tuple[Verdict, ...]
    findings: tuple[Finding, ...]
    compared: tuple[str, ...]
    """The parties whose fingerprints the auditor gave."""

    @property
    def ok(self) -> bool:
        return not self.findings

    def checks(self, status: Status) -> list[int]:
        return [int(verdict.check) for verdict in self.verdicts if verdict.status == status]

    @property
    def headline(self) -> str:
        groups = (
            f"{status}: {', '.join(map(str, self.checks(status)))}"
            for status in (Status.FAILED, Status.PASSED, Status.NOT_MADE)
            if self.checks(status)
        )
        return f"{'No fault found' if self.ok else 'Audit failed'}. Checks {'; '.join(groups)}."


def audit(
    folder: Path,
    against: Sequence[Path] = (),
    *,
    fingerprints: Mapping[str, str] | None = None,
    release: Path | None = None,
    progress: Progress = silent,
) -> Audit:
    """`folder` and each of `against` is a home or a bundle. `fingerprints` is by party."""
    log = Log()
    # 1
    progress("Reading the ledger", 0, 1)
    record = PartyRecord(folder, log)
    log.examined(Check.SIGNATURES, record.length)
    record.compare_fingerprints(fingerprints or {})
    if record.is_whole:
        # 2
        check_consent(record)
        # 3
        check_cohorts(record.studies.values())
        # 4, 5 and 6
        _check_studies(record, log, progress)
        if release:
            check_release_folder(record, release, log)
        # 7
        for other in against:
            check_against(record, other, log)
        if not against:
            log.skip(Check.WITNESSES, "It needs another party's home or bundle (--against).")
    else:
        for check in Check:
            log.skip(check, "It rests on a ledger that is broken.")
    return Audit(record, tuple(map(log.verdict, Check)), log.findings, tuple(fingerprints or ()))


def _check_studies(record: PartyRecord, log: Log, progress: Progress) -> None:
    """In one pass, so that each upload is read once and each sum is dropped after its round."""
    lacking = None
    if not record.is_coordinators:
        lacking = (
            "It needs the uploads and seeds, which are in the coordinator's home: audit that too."
        )
    elif leaves_out_bulk(record.folder):
        lacking = "It needs the uploads and seeds, which this bundle leaves out."
    for study in record.studies.values():
        check_commitments(study)
        check_release(record, study)
        if record.is_coordinators:
            check_verified_sums(study)
        if lacking:
            for check in (Check.UPLOADS, Check.SUMS, Check.REPLAY):
                log.skip(check, lacking)
        # One that was only offered has nothing to replay, and takes nothing from the others.
        elif study.steps or study.bodies(Close):
            Replay(study, record.files(study), progress).run()
