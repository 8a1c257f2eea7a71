"""Does a hospital that took no part grade further from the federation than the members do?

    python -m benchmarks.drift_left_out DATA RUN --cache FOLDER

Each site is left out in turn. To spare a training for each, the backbone stays as the run began,
pretrained and frozen, and the members fit a logistic head. DATA need not be the run's own.
"""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.drift_grade import row
from benchmarks.drift_images import Embedder, parser, read_sites
from fedward.simulation.layout import Output
from fedward_client.study_data import StudyData
from fedward_core.charter import Charter
from fedward_core.local import Cases
from fedward_core.release import Calibration
from fedward_core.splits import Split
from fedward_core.study_file import read_study
from fedward_strategies import baselines
from fedward_strategies.drift.federation import federation_distance
from fedward_strategies.evidence import initial_state
from fedward_strategies.recipes.standard.model import Network

MOST_IMAGES = {Split.TRAIN: 100, Split.CALIBRATION: 70, Split.TEST: 70}
"""Of each site, drawn at random."""

Embedded = dict[Split, tuple[np.ndarray, Cases]]


def embedded(site: StudyData, embed: Embedder) -> Embedded:
    random = np.random.default_rng(0)
    result = {}
    for split, most in MOST_IMAGES.items():
        cases = site.cases[split]
        rows = random.permutation(len(cases))[:most]
        features = embed(site.dataset, [site.indices[split][each] for each in rows])
        result[split] = features, Cases(cases.patients[rows], cases.truth[rows])
    return result


def federate(members: list[Embedded], network: Network) -> Calibration:
    """Fit `network`'s head, and sum the members' baselines as a study would."""
    training = [member[Split.TRAIN] for member in members]
    scaling = baselines.scaling_from(
        sum(baselines.moments(network.outputs(x, 1.0).embeddings, c.patients) for x, c in training)
    )
    features = np.concatenate([x for x, _ in training])[:, : network.head.in_features]
    truth = np.concatenate([cases.truth for _, cases in training])
    mean, deviation = features.mean(axis=0), features.std(axis=0)
    for index, is_class in enumerate(truth.T):
        head = LogisticRegression(C=0.01).fit((features - mean) / deviation, is_class)
        weight = head.coef_[0] / deviation
        with torch.no_grad():
            network.head.weight[index] = torch.tensor(weight)
            network.head.bias[index] = float(head.intercept_[0] - weight @ mean)
    histograms = sum(
        baselines.measure_histograms(
            baselines.measures(network.outputs(x, 1.0), scaling, network.multi_label), c.patients
        )
        for x, c in (member[Split.CALIBRATION] for member in members)
    )
    return Calibration(
        temperature=1, scaling=scaling, levels=(), baselines=baselines.baselines_from(histograms)
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--split",
        type=Split,
        choices=(Split.CALIBRATION, Split.TEST),
        default=Split.TEST,
        help="the patients to grade: calibration for choosing cut-offs, test for checking them",
    )
    arguments = options.parse_args()
    files = Output(arguments.run).coordinator.studies()[0]
    charter = Charter.load(files.charter)
    embed = Embedder(charter.study, initial_state(charter, files).model.weights, arguments.cache)
    task = read_study(arguments.data / "study.yaml")
    study = charter.study.model_copy(
        update={key: getattr(task, key) for key in ("modality", "classes", "multi_label")}
    )
    sites = read_sites(arguments.data, study, arguments.cache)
    data = {name: embedded(site, embed) for name, site in sites.items()}
    network = Network(study)
    for left_out in data:
        calibration = federate([each for name, each in data.items() if name != left_out], network)
        print(f"Without {left_out}:")
        for name, each in data.items():
            features, cases = each[arguments.split]
            outputs = network.outputs(features, 1.0)
            found = federation_distance(outputs, cases.patients, calibration, study.multi_label)
            print(row(f"  {name}, {'left out' if name == left_out else 'member'}", found))


if __name__ == "__main__":
    main()
