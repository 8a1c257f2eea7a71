"""Where networks run, and in what precision they train."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from fedward_client.device_policy import (
    VARIABLE,
    has_gpu_driver,
    under_policy_of,
    wanted_device,
)
from fedward_client.home import SiteHome
from fedward_client.training.cpu_kernels import CpuKernels
from fedward_core.errors import FedwardError
from fedward_core.files import write_atomic

log = logging.getLogger(__name__)

DRIVER_VERSION = Path("/sys/module/nvidia/version")
OLDEST_DRIVERS = {"12": 525, "13": 580}
"""For each major version of CUDA, from NVIDIA's table of minor version compatibility."""


@dataclass(frozen=True)
class Device:
    """The device that a process computes on."""

    type: str
    """'cpu' or 'cuda'."""
    name: str
    """For a log or a status. It says why, if there is a GPU that cannot be used."""


def chosen_device() -> Device:
    """The same for every network of a process, for as long as the policy asks the same."""
    return _choose(wanted_device())


@cache
def _choose(wanted: str) -> Device:
    fault = None if wanted == "cpu" else gpu_fault()
    if wanted == "cpu":
        device = Device("cpu", "the CPU")
    elif fault is None:
        _make_gpu_exact()
        device = Device("cuda", _gpu_name())
    elif wanted == "cuda":
        raise missing_gpu(fault)
    elif has_gpu_driver() or torch.cuda.is_available():
        device = Device("cpu", f"the CPU, because the GPU cannot be used: {fault}")
        log.warning("Computing on %s", device.name)
        return device
    else:
        device = Device("cpu", "the CPU")
    log.info("Computing on %s.", device.name)
    return device


def to_best_device(network: torch.nn.Module) -> None:
    """Channels last is the layout that both oneDNN and tensor cores convolve fastest in."""
    with explaining_gpu_memory("hold the network"):
        network.to(chosen_device().type)
        network.to(memory_format=torch.channels_last)


def require_device(home: SiteHome) -> None:
    """Asked before each piece of work. Falling back to the CPU would turn hours into weeks."""
    with under_policy_of(home.path):
        wanted = wanted_device()
    if wanted == "cpu":
        return
    fault = gpu_fault()
    if fault is None:
        if not home.gpu_seen.exists():
            write_atomic(home.gpu_seen, "")
        if _choose(wanted).type == "cpu":
            _choose.cache_clear()  # The GPU was only busy when the site started.
    elif wanted == "cuda" or home.gpu_seen.exists():
        raise missing_gpu(fault, was_there=home.gpu_seen.exists())


def missing_gpu(fault: str, *, was_there: bool = False) -> FedwardError:
    return FedwardError(
        f"The GPU {'has gone' if was_there else 'is missing'}: {fault}",
        "Check the driver with nvidia-smi and that the container is given the GPU, then start "
        f"again. To work without one, set 'device: cpu' in the policy file, or {VARIABLE}=cpu.",
    )


def gpu_fault() -> str | None:
    """PyTorch lists a card that it has no kernels for, or that has gone. Only work shows that."""
    if not torch.cuda.is_available():
        return _why_no_cuda()
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        if "no kernel image" in str(error):
            return "this PyTorch has no kernels for the card, whose compute capability is too low."
        return str(error).partition("\n")[0]
    return None


@contextmanager
def explaining_gpu_memory(to: str, remedy: str = "ask for a smaller model") -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise FedwardError(
            f"The GPU has too little free memory to {to}.",
            f"End other programs that nvidia-smi lists, {remedy}, or set 'device: cpu'.",
        ) from error


def _why_no_cuda() -> str:
    if torch.version.cuda is None:
        return "PyTorch finds no CUDA device, since it was built without CUDA."
    needed = OLDEST_DRIVERS.get(torch.version.cuda.partition(".")[0], 0)
    with suppress(OSError, ValueError):
        driver = DRIVER_VERSION.read_text().strip()
        if int(driver.partition(".")[0]) < needed:
            return f"its driver is {driver}, and CUDA {torch.version.cuda} needs {needed} or later."
    return "PyTorch finds no CUDA device."


def _make_gpu_exact() -> None:
    """TF32 keeps 10 bits of a float, so scores would differ from those behind the thresholds."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False


def _gpu_name() -> str:
    with suppress(Exception):  # The name is only for people, so no work fails for lack of it.
        return f"the GPU ({torch.cuda.get_device_name()})"
    return "the GPU"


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
