"""A simulation's pooled and left-out comparisons, for outlines and numbers."""

from collections.abc import Mapping

from fedward_client.data.study_data import StudyData
from fedward_client.inference.predictor import Predictor
from fedward_client.tasks.finishing import score
from fedward_client.tasks.results import Tested, accuracy, as_figures
from fedward_client.training.centralised import train_alone
from fedward_client.training.learner import Learner
from fedward_core.progress import Progress
from fedward_core.study.release import Figure, Release
from fedward_core.study.splits import Split
from fedward_strategies.driver import GlobalWeights
from fedward_strategies.statistics.baselines import unfamiliar_among
from fedward_strategies.tasks import task_part


def pooled(
    learner: Learner, initial: GlobalWeights, sites: Mapping[str, StudyData]
) -> dict[str, tuple[Figure, ...]]:
    """`learner` holds the examples of all `sites`, in their order."""
    train_alone(learner, initial)
    network, found, start = learner.loaded_network(), {}, 0
    for name, data in sites.items():
        samples = data.split_data().samples[Split.TEST]
        rows = slice(start, start := start + len(samples))
        scored = task_part(learner.study.kind, "site").score(
            network,
            samples,
            lambda rows=rows: learner.outputs(Split.TEST).logits[rows],
            learner.progress,
        )
        found[name] = as_figures(accuracy(scored.labelled, data.examples(Split.TEST)))
    return found


def left_out(release: Release, data: StudyData, progress: Progress) -> tuple[Figure, ...]:
    """On a site's test patients, under the shared thresholds of a federation without it."""
    predictor, indices, manifest = Predictor(release), data.indices[Split.TEST], release.manifest
    outputs = predictor.outputs(data.dataset, indices, progress)
    scored = score(predictor.own_network, data.dataset, indices, outputs, progress).labelled
    unfamiliar = unfamiliar_among(outputs, manifest.calibration)
    return Tested.under(manifest, None, data.at(indices), scored, unfamiliar).figures()
