"""Reports drawn from stored results, changed as a test needs."""

from pathlib import Path

from fedward_client.calibration.promise import Promise
from fedward_client.evaluation.gain import GAIN_FILE, Gain
from fedward_client.evaluation.report import write_site_report
from fedward_client.evaluation.results import SiteResults
from fedward_client.evaluation.sharing import shared_results
from fedward_client.home import SiteHome
from fedward_core.study.release import DecisionFigures
from fedward_server.home import CoordinatorHome
from fedward_server.report.writing import account_of
from fedward_server.studies.store import StudyStore
from fedward_strategies.statistics.metrics import auc_estimate, wilson

ARCHIVE = Path(__file__).parents[1] / "stored" / "0.1.0" / "federation.tar.xz"
PROMISE = Promise(
    target=0.95, patients=60, needed=19, assured=0.95, rules_out=True, in_words="95% is promised."
)


def changed(record, **fields):
    return record.model_copy(update=fields)


def decision(others=(60, 25, 15), cases=(1, 9, 30), auc=0.91):
    """From the patients of each side who were called negative, undecided and positive."""
    negatives, positives = sum(others), sum(cases)
    everyone = negatives + positives

    def rate(some, of):
        return wilson(some / of, of) if of else None

    return DecisionFigures(
        positives=positives,
        negatives=negatives,
        auc=auc_estimate(auc, positives, negatives),
        sensitivity=rate(positives - cases[0], positives),
        cleared=rate(others[0], negatives),
        specificity=rate(negatives - others[2], negatives),
        undecided=rate(others[1] + cases[1], everyone),
        errors=rate(others[2] + cases[0], everyone - others[1] - cases[1]),
        positive_predictive_value=rate(cases[2], cases[2] + others[2]),
        negative_predictive_value=rate(others[0], others[0] + cases[0]),
        shares=[[each / everyone for each in side] for side in (others, cases)],
    )


def with_study(manifest, **settings):
    study = changed(manifest.charter.study, **settings)
    return changed(manifest, charter=changed(manifest.charter, study=study))


def asking(manifest):
    """The release, as if it asked about its last class under protocol 2."""
    manifest = with_study(manifest, positive=manifest.charter.study.classes[-1:])
    evaluation = changed(manifest.evaluation, decision=decision((180, 75, 45), (3, 27, 90)))
    return changed(manifest, evaluation=evaluation, charter=changed(manifest.charter, protocol=2))


class Stored:
    """The unpacked archive of version 0.1.0."""

    def __init__(self, folder):
        self.path = folder
        self.north = SiteHome(folder / "sites" / "north")
        self.coordinator = CoordinatorHome(folder / "coordinator")

    def folder(self, study):
        return next(f for f in self.north.studies() if f.charter().study.name == study)

    def manifest(self, study="frozen"):
        return self.folder(study).manifest()

    def results(self, study="frozen", **fields):
        return changed(SiteResults.load(self.folder(study).results), **fields)

    def answering(self, figures=None, **fields):
        """North's results, with those of a clinical question."""
        usual = {"decision": figures or decision(), "promise": PROMISE, "has_patient_ids": True}
        return self.results(**usual | fields)

    def site_page(self, study="frozen", manifest=None, results=None):
        manifest, results = manifest or self.manifest(study), results or self.results(study)
        return write_site_report(self.north, self.folder(study), manifest, results)

    def account(self, study="frozen"):
        return account_of(self.coordinator, StudyStore(self.coordinator.path).find(study))

    def shared(self, site, manifest, results, random=None):
        gain = Gain.load(self.folder("frozen").path / GAIN_FILE)
        return shared_results(site, manifest, results, gain, random)
