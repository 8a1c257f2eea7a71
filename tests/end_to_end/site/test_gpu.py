"""No GPU is needed: CUDA's two answers, whether it is there and whether it works, are made up."""

from functools import cache
from types import SimpleNamespace

import pytest
import torch

from fedward.simulation.output import Output
from fedward_client.home import Approval, DataSource
from fedward_client.policy import Policy
from fedward_client.runtime.overview import read_status
from fedward_client.runtime.study_work import StudyWork
from fedward_client.training import device
from fedward_core.errors import FedwardError
from fedward_core.files import write_atomic
from fedward_core.progress import silent
from tests.support import small_study

choose = device._choose.__wrapped__


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimpleNamespace(found=True, works=True)

    def ones(size, device):
        if not gpu.works:
            raise RuntimeError("CUDA error: unspecified launch failure\nCompile with ...")
        return torch.ones(size)

    cuda = SimpleNamespace(is_available=lambda: gpu.found)
    version = SimpleNamespace(cuda="13.0")
    real = device.gpu_fault

    def gpu_fault():
        with monkeypatch.context() as patch:
            patch.setattr(device, "torch", SimpleNamespace(cuda=cuda, ones=ones, version=version))
            return real()

    monkeypatch.setattr(device, "gpu_fault", gpu_fault)
    monkeypatch.setattr(device, "_choose", cache(lambda _: device.Device("cpu", "the CPU")))
    return gpu


def test_a_gpu_that_vanishes_is_a_fault_between_rounds_and_after_a_restart(
    tmp_path, gpu, monkeypatch
):
    def vector(*given, answer=StudyWork.vector):
        found = answer(*given)
        gpu.works &= given[0]._home != home  # It fails once site c has answered.
        return found

    monkeypatch.setattr(StudyWork, "vector", vector)
    sources = {
        name: DataSource(folder=small_study.write_pictures(tmp_path / name, seed, 14))
        for seed, name in enumerate("abc")
    }
    output = Output(tmp_path / "out")
    for name in "ab":
        write_atomic(output.site(name).policy_file, Policy(device="cpu").as_yaml())
    home = output.site("c")
    with pytest.raises(FedwardError, match="site c"):
        small_study.run_in_process(small_study.STUDY, sources, output)
    assert "GPU has gone: CUDA error: unspecified launch" in read_status(home).fault

    gpu.found = False
    approval = Approval.load(home.studies()[0].approval)
    with pytest.raises(FedwardError, match="GPU has gone: PyTorch finds no"):
        StudyWork(home, approval, silent)
    home.policy_file.write_text(Policy(device="cpu").as_yaml())
    StudyWork(home, approval, silent)


def test_a_site_that_never_had_a_gpu_needs_none_unless_it_says_so(served, gpu):
    home, gpu.found = served.site("a"), False
    device.require_device(home)
    home.policy_file.write_text(Policy(device="cuda").as_yaml())
    with pytest.raises(FedwardError, match="GPU is missing"):
        device.require_device(home)


def test_a_driver_that_is_too_old_is_named_in_the_log(gpu, monkeypatch, tmp_path, caplog):
    gpu.found = False
    monkeypatch.setattr(device, "DRIVER_VERSION", tmp_path / "version")
    monkeypatch.setattr(device, "has_gpu_driver", lambda: True)
    device.DRIVER_VERSION.write_text("550.54.15\n")
    assert choose("auto").name in caplog.text
    assert "its driver is 550.54.15, and CUDA 13.0 needs 580 or later" in caplog.text
