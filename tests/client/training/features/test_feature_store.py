import stat
import time

import numpy as np
import pytest

from fedward_client.training.features import store as feature_store
from fedward_client.training.features.store import MAX_MODELS, ExampleKey, FeatureStore
from fedward_core.errors import FedwardError

WIDTH = 8


class Network:
    """Its features of example n are all n + 0.5, and it notes each chunk that it is asked for."""

    def __init__(self, cache):
        self.cache = cache
        self.chunks = []
        self.fails_at = None

    def features(self, numbers, model="model"):
        def compute(positions):
            chunk = [numbers[position] for position in positions]
            if self.fails_at in chunk:
                raise KeyboardInterrupt
            self.chunks.append(chunk)
            return expected(chunk)

        self.chunks.clear()
        keys = [ExampleKey(f"file {n}", f"pixels {n}") for n in numbers]
        return FeatureStore(self.cache).features(model, keys, WIDTH, compute)


def expected(numbers):
    return np.repeat(np.array(numbers, np.float32)[:, None] + 0.5, WIDTH, axis=1)


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_store, "MAX_CHUNK_EXAMPLES", 3)
    return Network(tmp_path / "cache")


def test_only_missing_examples_are_computed_in_chunks(network):
    assert np.array_equal(network.features([1, 3]), expected([1, 3]))
    later = [5, 3, 0, 2, 1, 4, 3]
    assert np.array_equal(network.features(later), expected(later))
    assert network.chunks == [[5, 0, 2], [4]]
    network.features([1], "another model")
    assert network.chunks == [[1]]
    assert network.features([]).shape == (0, WIDTH)


def test_work_that_was_broken_off_goes_on_from_its_last_chunk(network):
    network.fails_at = 4
    with pytest.raises(KeyboardInterrupt):
        network.features(range(5))
    network.fails_at = None
    assert np.array_equal(network.features(range(5)), expected(range(5)))
    assert network.chunks == [[3, 4]]


def test_a_large_result_is_mapped_from_a_file_that_has_no_name(network, monkeypatch):
    monkeypatch.setattr(feature_store, "MAX_BYTES_IN_MEMORY", 100)
    network.features([2])
    rows = network.features(range(7))
    assert isinstance(rows, np.memmap) and np.array_equal(rows, expected(range(7)))
    (stored,) = (network.cache / "features").iterdir()
    assert not any(stat.S_IMODE(p.stat().st_mode) & 0o077 for p in (stored, stored.parent))


def test_erased_features_are_gone_from_the_disk(network):
    network.features(range(5))
    (stored,) = network.cache.glob("features/*")
    assert expected([3]).tobytes() in stored.read_bytes()
    assert FeatureStore(network.cache).forget({"file 3", "unknown"}) == 1
    assert expected([3]).tobytes() not in stored.read_bytes()


def test_features_that_nothing_has_used_for_a_month_are_purged(network, monkeypatch):
    now = time.time()
    for days, numbers in ((0, [0, 1]), (20, [1]), (40, [0, 1])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
        network.features(numbers)
    assert network.chunks == [[0]]


def test_only_the_models_used_last_are_kept(network):
    for model in range(MAX_MODELS + 2):
        network.features([0], f"fine-tuned {model}")
        time.sleep(0.01)
        network.features([0], "frozen")
        assert bool(network.chunks) == (model == 0)
    assert len(list(network.cache.glob("features/*"))) == MAX_MODELS


def test_a_row_that_is_not_finite_is_returned_but_not_kept(network):
    assert np.isinf(network.features([1, np.inf])[1]).all()
    network.features([1, np.inf])
    assert network.chunks == [[np.inf]]


def test_a_damaged_store_names_the_remedy(network):
    network.features([0])
    (stored,) = network.cache.glob("features/*")
    stored.write_bytes(b"rubbish" * 1000)
    with pytest.raises(FedwardError, match="delete that folder"):
        network.features([0])
