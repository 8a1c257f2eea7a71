"""Drift reports on the images that the PACS service has received, with no person needed."""

import logging
import shutil
from datetime import datetime, timedelta

from fedward_client.consent.withdrawal import withdraw
from fedward_client.data.withdrawn import read_withdrawn
from fedward_client.drift.monitor import report_drift
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.pacs.spool import Spool
from fedward_client.runtime.scheduled_drift import PACS_REPORT_FILE, PacsReport, looks_per_year
from fedward_core.progress import Progress
from fedward_strategies.drift.budget import PATIENTS_NEEDED

log = logging.getLogger(__name__)


def report_if_due(
    home: SiteHome, study: StudyFolder, spool: Spool, now: datetime, progress: Progress
) -> None:
    """Once the policy's period has passed and enough patients have come. No image is in two."""
    path = spool.folder / PACS_REPORT_FILE
    every = timedelta(days=home.policy().drift_every_days if home.policy_file.exists() else 7)
    if home.paused.exists() or (path.exists() and now < PacsReport.load(path).time + every):
        return
    withdrawn = read_withdrawn(home.withdrawn).ids
    if not (names := spool.stage_for_drift(PATIENTS_NEEDED)):
        return
    try:
        plan = looks_per_year(study, now, every)
        findings = report_drift(
            spool.drift_batch, home.path, plan, progress=progress, study=study.path.name
        )
    finally:
        shutil.rmtree(spool.drift_batch, ignore_errors=True)
        # The report may have read a patient who withdrew while it was being made.
        for patient in read_withdrawn(home.withdrawn).ids - withdrawn:
            withdraw(home, patient, unseen=True)
    spool.monitored(names)
    PacsReport(time=now, study=study.path.name, verdict=findings.verdict.value).save(path)
    log.warning("Drift report: %s. Read %s", findings.verdict, findings.report)
