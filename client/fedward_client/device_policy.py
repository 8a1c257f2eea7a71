"""Which device a command is asked to compute on. It loads no PyTorch, so any command may say."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from fedward_core.errors import InputError

VARIABLE = "FEDWARD_DEVICE"
CHOICES = ("auto", "cpu", "cuda")
GPU_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))
"""One of these exists where NVIDIA's driver is loaded, on Linux or under WSL."""

_home: ContextVar[Path | None] = ContextVar("home", default=None)


@contextmanager
def under_policy_of(home: Path | None) -> Iterator[None]:
    """Networks that this thread loads meanwhile go where the home's policy says."""
    token = _home.set(home)
    try:
        yield
    finally:
        _home.reset(token)


def wanted_device() -> str:
    """One of CHOICES. The environment decides where there is no policy, or it says `auto`."""
    from fedward_client.home import SiteHome

    home = _home.get()
    if home and (site := SiteHome(home)).policy_file.exists():
        wanted = site.policy().device
        if wanted != "auto":
            return wanted
    named = os.environ.get(VARIABLE) or "auto"
    if named not in CHOICES:
        raise InputError(f"{VARIABLE} is {named!r}.", "Set it to cpu, cuda or auto.")
    return named


def has_gpu_driver() -> bool:
    """Whether this process has been given a GPU, be it usable or not."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(map(Path.exists, GPU_FILES))
