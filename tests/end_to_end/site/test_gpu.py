"""No GPU is needed: CUDA's two answers, whether it is there and whether it works, are made up."""

from functools import cache
from types import SimpleNamespace

import pytest
import torch

from fedward_client.home import Approval
from fedward_client.policy import Policy
from fedward_client.runtime.study_work import StudyWork
from fedward_client.training import device
from fedward_core.errors import FedwardError
from fedward_core.progress import silent
from fedward_core.protocol.messages import Request, Step
from fedward_strategies.driver import GlobalWeights, StudyState
from fedward_strategies.nn.network import Network
from fedward_strategies.recipes import stages_of
from tests.end_to_end.site.ward import STUDY, Ward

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
    served, command, tmp_path, gpu
):
    ward, network = Ward(served, command, tmp_path / "export"), Network(STUDY)
    ward.approve(charter := ward.offer(charter={"layout": network.layout}))
    approval = Approval.load(ward.home.study(charter.digest()).approval)
    model, count = GlobalWeights.of(network.read_weights()), stages_of(charter)[0]
    request = Request(step=Step(stage=count.name), ring=count.ring, weights=model.digest)
    work = StudyWork(ward.home, approval, silent)
    assert work.vector(request, StudyState(model))

    gpu.works = False
    with pytest.raises(FedwardError, match="GPU has gone: CUDA error: unspecified launch"):
        work.vector(request, StudyState(model))
    gpu.found = False
    with pytest.raises(FedwardError, match="GPU has gone: PyTorch finds no"):
        StudyWork(ward.home, approval, silent)
    ward.home.policy_file.write_text(Policy(device="cpu").as_yaml())
    assert StudyWork(ward.home, approval, silent).vector(request, StudyState(model))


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
