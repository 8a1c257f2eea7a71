"""What a site keeps of a starting release, and how it compares the new model with it."""

from typing import Self

from fedward_client.calibration.site import SiteCalibration
from fedward_client.consortium.lineage import ancestor_folders
from fedward_client.evaluation.sections import FinishedStudy, ReportSection
from fedward_client.home import SiteHome
from fedward_client.training.personalisation import Personalisation
from fedward_core.records import Record
from fedward_core.report import render
from fedward_core.report.formatting import listed, two_places
from fedward_core.study.charter import Charter, study_id
from fedward_core.study.release import Estimate, Manifest
from fedward_core.study.splits import Split
from fedward_strategies.consortium.continuing import rankings, subjects
from fedward_strategies.consortium.tables import Table, gain_cells
from fedward_strategies.statistics.metrics import auc_difference, auc_of


def calibration_in_use(home: SiteHome, charter: Charter) -> SiteCalibration | None:
    """For a test of a release: the site's own thresholds for it, if it has any.

    It also stores the matching personalisation, so that the release is tested as it is used here.
    """
    start, own, calibration = charter.study.start_from, Personalisation(), None
    assert start is not None
    for folder in ancestor_folders(home, charter.study):
        is_the_release = folder.path.name == study_id(start.lineage[0].charter)
        if is_the_release and folder.has_release() and folder.calibration.exists():
            calibration = SiteCalibration.load(folder.calibration)
            own = calibration.own_model(folder.path, folder.manifest())
    own.save(home.study(charter.digest()).path, charter.initial_weights)
    return calibration


class PairedAuc(Record):
    """Two models' AUCs on the same test patients, for a class or else the clinical question."""

    of: str
    before: float | None
    after: float | None
    gain: Estimate | None


class StartComparison(ReportSection):
    """The new shared model against the starting release, on this site's test patients."""

    FILE = "comparison"

    rows: tuple[PairedAuc, ...]

    @classmethod
    def measure(cls, finished: FinishedStudy) -> Self | None:
        charter, learner = finished.manifest.charter, finished.learner
        study, labels = charter.study, learner.true_cases(Split.TEST)
        if not (charter.starts_from and study.rounds and len(labels)):
            return None
        new = learner.outputs(Split.TEST, finished.manifest.calibration.temperature).logits
        both = (rankings(each, labels, study) for each in (new, learner.starting_logits()))
        return cls(
            rows=[
                PairedAuc(
                    of=name,
                    before=auc_of(before, truth),
                    after=auc_of(after, truth),
                    gain=auc_difference(after, before, truth, patients),
                )
                for name, (after, truth, patients), (before, _, _) in zip(
                    subjects(study), *both, strict=True
                )
            ]
        )

    def html(self, manifest: Manifest) -> str:
        study = manifest.charter.study
        assert study.start_from is not None
        question = f"The question: {listed(study.positive, 'or')}"
        table = Table(
            self.FILE,
            f"Compared with the starting release, {study.start_from.lineage[0].name}",
            "Both shared models, paired on this hospital's test patients, who shaped neither. "
            "Brackets are 95% intervals.",
            ("", "AUC before", "AUC now", "Change", "The new model is"),
            [
                (r.of or question, two_places(r.before), two_places(r.after), *gain_cells(r.gain))
                for r in self.rows
            ],
        )
        return render(__package__, "section.html", table=table)
