"""Where networks run, and in what precision they train."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fedward_client.home import SiteHome
from fedward_client.training.cpu_kernels import CpuKernels
from fedward_core.errors import FedwardError
from fedward_core.files import write_atomic


def to_best_device(network: torch.nn.Module) -> None:
    """Channels last is the layout that both oneDNN and tensor cores convolve fastest in."""
    network.to("cuda" if torch.cuda.is_available() else "cpu")
    network.to(memory_format=torch.channels_last)


def require_device(home: SiteHome) -> None:
    """Asked before each piece of work. Falling back to the CPU would turn hours into weeks."""
    wanted = home.policy().device
    if wanted == "cpu":
        return
    fault = gpu_fault()
    if fault is None:
        if not home.gpu_seen.exists():
            write_atomic(home.gpu_seen, "")
    elif wanted == "cuda" or home.gpu_seen.exists():
        raise missing_gpu(home, fault)


def missing_gpu(home: SiteHome, fault: str) -> FedwardError:
    return FedwardError(
        f"This site's GPU {'has gone' if home.gpu_seen.exists() else 'is missing'}: {fault}",
        "Check the driver with nvidia-smi and that the container is given the GPU, then "
        "restart the site. To train without one, set 'device: cpu' in the policy file.",
    )


def gpu_fault() -> str | None:
    """PyTorch remembers a GPU that it once found, so only real work shows that it is there."""
    if not torch.cuda.is_available():
        return "PyTorch finds no CUDA device."
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


@contextmanager
def training_precision(device: torch.device) -> Iterator[None]:
    dtype = training_dtype(device)
    with (
        torch.autocast(device.type, dtype, enabled=dtype is not torch.float32),
        CpuKernels(),
    ):
        yield


def training_dtype(device: torch.device) -> torch.dtype:
    """The half-width type that the hardware computes natively; emulation is slower than float32.

    Only training uses it. Scores stay float32, so that thresholds carry between machines.
    """
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
