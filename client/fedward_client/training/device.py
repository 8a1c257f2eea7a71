"""Where networks run, and in what precision they train."""

import torch


def to_best_device(network: torch.nn.Module) -> None:
    """Channels last is the layout that both oneDNN and tensor cores convolve fastest in."""
    network.to("cuda" if torch.cuda.is_available() else "cpu")
    network.to(memory_format=torch.channels_last)


def training_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    dtype = training_dtype(device)
    return torch.autocast(device.type, dtype, enabled=enabled and dtype is not torch.float32)


def training_dtype(device: torch.device) -> torch.dtype:
    """The half-width type that the hardware computes natively; emulation is slower than float32.

    Only training uses it. Scores stay float32, so that thresholds carry between machines.
    """
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
