"""What a site works out for itself from a release: its thresholds, results and drift reference."""

from fedward_client.appendices import Finished, save_appendices
from fedward_client.drift.reference import SEEN_BY_THE_MODEL, save_reference
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.site_calibration import SiteCalibration
from fedward_client.site_report import write_site_report
from fedward_client.site_results import Tested, site_results
from fedward_client.study_data import StudyData
from fedward_client.training.learner import Learner
from fedward_core.local import Flags
from fedward_core.release import Manifest
from fedward_core.splits import Split
from fedward_strategies.conformal import prediction_sets


def finish_study(
    home: SiteHome, folder: StudyFolder, manifest: Manifest, data: StudyData, learner: Learner
) -> None:
    """`learner` holds the release's model."""
    temperature = manifest.calibration.temperature
    seen = {split: learner.outputs(split, temperature) for split in SEEN_BY_THE_MODEL}
    shared = learner.outputs(Split.TEST, temperature)
    calibration = SiteCalibration.fit(
        manifest,
        learner.personalisation(),
        learner.own_logits(Split.CALIBRATION, temperature),
        data.cases[Split.CALIBRATION],
    )
    calibration.save(folder.calibration, private=True)
    save_reference(folder.drift, manifest, data.dataset, data.indices, seen)

    logits = learner.own_logits(Split.TEST, temperature)

    def own_sets(confidence: float, strict: bool) -> Flags:
        thresholds = calibration.thresholds(manifest, confidence, strict)
        return prediction_sets(logits, thresholds, manifest.charter.study.multi_label)

    splits = {split: data.examples(split) for split in Split}
    tested = Tested(splits[Split.TEST], shared, logits, own_sets)
    results = site_results(manifest, calibration, splits, tested)
    results.save(folder.results, private=True)
    save_appendices(folder, Finished(manifest, data, learner, calibration))
    write_site_report(home, folder, manifest, results)
