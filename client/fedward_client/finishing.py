"""What a site works out for itself from a release: its thresholds, results and drift reference."""

from dataclasses import replace

from fedward_client.drift.reference import SEEN_BY_THE_MODEL, save_reference
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.site_calibration import SiteCalibration
from fedward_client.site_results import site_results
from fedward_client.study_data import StudyData
from fedward_client.training.learner import Learner
from fedward_core.release import Manifest
from fedward_core.splits import Split


def finish_study(
    home: SiteHome, folder: StudyFolder, manifest: Manifest, data: StudyData, learner: Learner
) -> None:
    """`learner` holds the release's model."""
    temperature = manifest.calibration.temperature
    outputs = {split: learner.outputs(split, temperature) for split in Split}
    calibration = SiteCalibration.fit(
        manifest,
        learner.personalisation(),
        learner.own_logits(Split.CALIBRATION, temperature),
        data.cases[Split.CALIBRATION],
    )
    calibration.save(folder.calibration)
    own = replace(outputs[Split.TEST], logits=learner.own_logits(Split.TEST, temperature))
    site_results(manifest, calibration, data, outputs[Split.TEST], own).save(folder.results)
    seen = {split: outputs[split] for split in SEEN_BY_THE_MODEL}
    save_reference(folder.drift, manifest, data.dataset, data.indices, seen)
