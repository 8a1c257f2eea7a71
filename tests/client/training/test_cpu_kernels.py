from types import SimpleNamespace

import pytest
import torch
from torch import nn

from fedward_client.training import cpu_kernels
from fedward_client.training.cpu_kernels import CpuKernels


@torch.no_grad()
def test_plain_pytorch_serves_where_a_private_operator_is_missing(monkeypatch):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(16, 2))
    frames = torch.rand(2, 3, 4, 4).to(memory_format=torch.channels_last)
    monkeypatch.setattr(cpu_kernels, "_ONEDNN", SimpleNamespace())
    with CpuKernels({}):
        found = network(frames)
    assert torch.equal(found, network(frames))


@torch.no_grad()
@pytest.mark.parametrize("shape", [(1, 6, 215, 64), (3, 2, 485, 16), (1, 6, 40, 64)])
def test_attention_is_pytorchs_own(shape):
    torch.manual_seed(0)
    parts = torch.randn(*shape[:-1], 3 * shape[-1]).chunk(3, dim=-1)
    with CpuKernels({}):
        found = nn.functional.scaled_dot_product_attention(*parts)
    torch.testing.assert_close(found, nn.functional.scaled_dot_product_attention(*parts))
