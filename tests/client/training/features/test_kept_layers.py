import numpy as np
import torch

from fedward_client.training.features.batches import features_of
from fedward_client.training.features.kept_layers import KeptLayers
from fedward_client.training.features.store import FeatureStore
from fedward_core.progress import silent
from fedward_core.training.data import Sample
from fedward_strategies.recipes import network_of
from fedward_strategies.recipes.study_file import new_study
from tests.support.small_study import TINY

FINDING = {"model": "test_vit", "image_size": 64, "trainable": "head", "find_lesions": True}


def test_a_new_finder_reads_kept_stills_without_the_backbone_until_they_are_withdrawn(tmp_path):
    torch.manual_seed(0)
    network = network_of(new_study(name="s", classes=["a", "b"], **TINY | FINDING))
    random, passes = np.random.default_rng(0), []
    pixels = [random.integers(0, 256, (frames, 64, 64, 3), np.uint8) for frames in (1, 3, 1)]
    samples = [Sample("p", each.copy, key=(f"file {n}", "")) for n, each in enumerate(pixels)]
    store = FeatureStore(tmp_path)
    kept = KeptLayers(network, store, "backbone")
    network.backbone.register_forward_hook(lambda _, inputs, __: passes.append(len(inputs[0])))

    def frames_run_by_a_study():
        network.finder.coefficients.normal_()
        expected = features_of(network, pixels.__getitem__, len(pixels), silent)
        passes.clear()
        found = kept.read(samples, lambda frames: network.features(frames, [len(frames)]))
        np.testing.assert_allclose(torch.cat(found), expected, atol=5e-3)
        return sorted(passes)

    assert frames_run_by_a_study() == [1, 1, 3]
    assert frames_run_by_a_study() == [3]
    assert store.forget(["file 2"]) == 1
    assert frames_run_by_a_study() == [1, 3]
