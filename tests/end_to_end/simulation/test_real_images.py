"""The default, pretrained network on real images."""

import csv

import numpy as np

from fedward_client.training.features.batches import features_of
from fedward_core.progress import silent
from fedward_core.study.release import Scaling
from fedward_strategies.nn.network import Network
from fedward_strategies.recipes.study_file import read_study
from fedward_strategies.statistics import baselines
from fedward_strategies.statistics.task import SINGLE_LABEL
from tests.client.data.loading import load_inputs


def test_a_fundus_photograph_is_unfamiliar_to_a_breast_model(shared_data, tmp_path):
    study = read_study(shared_data / "breast" / "study.yaml")
    network = Network(study, fetch_pretrained=True)

    def outputs(task, per_site):
        files = []
        for sheet in sorted((shared_data / task).glob("*/labels.csv")):
            rows = list(csv.DictReader(sheet.read_text().splitlines()))
            files += [sheet.parent / row["file"] for row in rows[:: len(rows) // per_site]]
        dataset = load_inputs(files, study.preprocessing, tmp_path)
        return network.outputs(features_of(network, dataset.pixels, len(files), silent), 1)

    own, foreign = outputs("breast", 20), outputs("fundus", 4)
    half = own.embeddings[::2]
    scaling = Scaling(mean=half.mean(axis=0).tolist(), variance=half.var(axis=0).tolist())
    distances = [
        baselines.measures(each, scaling, SINGLE_LABEL)["distance"] for each in (own, foreign)
    ]
    assert distances[1].min() > np.quantile(distances[0][1::2], 0.95)
