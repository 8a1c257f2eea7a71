from dataclasses import replace
from types import SimpleNamespace

import pytest

from fedward_client.home import SiteHome
from fedward_client.runtime import forecast as forecasting
from fedward_core.errors import FedwardError
from fedward_core.training.weights import Layout, Role, TensorSpec
from fedward_strategies.recipes.study_file import new_study


@pytest.fixture
def forecast(tmp_path, monkeypatch):
    """Of a network the size of DINOv2-small, on a machine of 200 billion operations a second."""
    monkeypatch.setattr(forecasting, "_operations_a_second", lambda: 2e11)

    def make(images, trainable="head"):
        study = new_study(name="a", modality="fundus", classes=("a", "b"), trainable=trainable)
        role = Role.FROZEN if study.is_frozen else Role.TRAINED
        tensors = (
            TensorSpec(name="head.weight", shape=(2, 4608), role=Role.TRAINED),
            TensorSpec(name="backbone", shape=(22_000_000,), role=role),
        )
        layout = Layout(tensors=tensors, embedding_width=384)
        charter = SimpleNamespace(study=study, layout=layout, plan=(("train", 8),))
        examples = [SimpleNamespace(frames=1)] * images
        return forecasting.forecast(SiteHome(tmp_path), charter, examples)

    return make


def test_the_forecast_follows_the_size_of_the_site_and_what_is_trained(forecast):
    small, large, tuned = forecast(1000), forecast(200_000), forecast(1000, "all")
    assert large.disk > 2 * 200_000 * 4608 * 4 > 10 * small.disk
    assert large.seconds == pytest.approx(200 * small.seconds)
    assert tuned.seconds > 5 * small.seconds and tuned.memory > small.memory + 1e9
    assert "roughly 5 hours" in large.lines()[2]


def test_too_little_disk_is_refused_and_too_little_memory_is_said(forecast):
    ample = replace(forecast(200_000), free_disk=10**12, total_memory=10**12)
    ample.require_disk()
    assert "NOT FIT" not in ample.lines()[0]
    assert "IT MAY NOT FIT" in replace(ample, total_memory=2 * 10**9).lines()[0]
    with pytest.raises(FedwardError, match=r"disk has 3\.0 GB free"):
        replace(ample, free_disk=3 * 10**9).require_disk()
