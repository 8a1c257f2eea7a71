"""What a site works out for itself from a release: its thresholds, results and drift reference."""

from collections.abc import Sequence

import numpy as np

from fedward_client.appendices import Finished, save_appendices
from fedward_client.drift.reference import SEEN_BY_THE_MODEL, save_reference
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.site_calibration import SiteCalibration
from fedward_client.site_report import write_pictures_only_report, write_site_report
from fedward_client.site_results import Tested, Unlabelled, site_results
from fedward_client.study_data import StudyData
from fedward_client.training.features import features_of
from fedward_client.training.learner import Learner
from fedward_client.withdrawn import read_withdrawn
from fedward_core.local import Flags, Outputs
from fedward_core.release import Manifest
from fedward_core.splits import Split
from fedward_strategies.conformal import prediction_sets


def finish_study(
    home: SiteHome, folder: StudyFolder, manifest: Manifest, data: StudyData, learner: Learner
) -> None:
    """`learner` holds the release's model."""
    temperature = manifest.calibration.temperature
    # Withdrawing one of these stops no study, so it may have happened since the data was read.
    gone = read_withdrawn(home.withdrawn).files
    spare = [n for n in data.drift_only if data.dataset.examples[n].picture.source not in gone]
    further = {Split.TRAIN: data.unlabelled, Split.CALIBRATION: spare}
    indices, seen = {}, {}
    for split in SEEN_BY_THE_MODEL:
        more = further.get(split, [])
        indices[split] = data.indices[split] + more
        seen[split] = _outputs(learner, data, split, more, temperature)
    shared = learner.outputs(Split.TEST, temperature)
    calibration = SiteCalibration.fit(
        manifest,
        None if data.is_pictures_only else learner.personalisation(),
        learner.own_logits(Split.CALIBRATION, temperature),
        data.cases[Split.CALIBRATION],
    )
    calibration.save(folder.calibration, private=True)
    save_reference(folder.drift, manifest, data.dataset, indices, seen)

    logits = learner.own_logits(Split.TEST, temperature)

    def own_sets(confidence: float, strict: bool) -> Flags:
        thresholds = calibration.thresholds(manifest, confidence, strict)
        return prediction_sets(logits, thresholds, manifest.charter.study.multi_label)

    splits = {split: data.examples(split) for split in Split}
    tested = Tested(splits[Split.TEST], shared, logits, own_sets)
    unlabelled = Unlabelled(
        patients=data.patients_at(data.unlabelled),
        examples=len(data.unlabelled),
        labels_set_aside=data.labels_set_aside,
    )
    results = site_results(manifest, calibration, splits, tested)
    results = results.model_copy(update={"unlabelled": unlabelled})
    results.save(folder.results, private=True)
    if data.is_pictures_only:
        write_pictures_only_report(home, folder, manifest, unlabelled)
    else:
        save_appendices(folder, Finished(manifest, data, learner, calibration))
        write_site_report(home, folder, manifest, results)


def _outputs(
    learner: Learner, data: StudyData, split: Split, more: Sequence[int], temperature: float
) -> Outputs:
    """For the split's labelled examples, and then for `more` of the dataset's."""
    labelled, network = learner.features(split), learner.loaded_network()
    others = features_of(
        network, lambda n: data.dataset.pixels(more[n]), len(more), learner.progress
    )
    return network.outputs(np.concatenate([labelled, others]), temperature)
