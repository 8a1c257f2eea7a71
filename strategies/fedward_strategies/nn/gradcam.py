"""Where in a picture a network's evidence for a class lies.

Grad-CAM and Guided Grad-CAM (Selvaraju et al., ICCV 2017) and gradient saliency (Simonyan et al.,
2014), from one pass forwards and two backwards. docs/methods/training.md covers transformers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

REGION_LEVEL = 0.5
"""A region is where the map reaches this share of its peak."""
PATCH_BLUR = 0.8
"""In patches. A transformer's evidence jumps from one patch to the next."""
FULL_STRENGTH = 0.99
"""The quantile that `scaled` takes to one, since a gradient's few largest values dwarf the rest."""

_RECTIFIERS = {
    "relu",
    "relu6",
    "hardtanh",
    "leaky_relu",
    "elu",
    "gelu",
    "silu",
    "hardswish",
    "mish",
}


@dataclass(frozen=True)
class Maps:
    """Each is (n, size, size), at least zero, and on a scale of its own."""

    grad_cam: Tensor
    guided_grad_cam: Tensor
    saliency: Tensor


def maps_of(network: nn.Module, frames: Tensor, evidence: Callable[[Tensor], Tensor]) -> Maps:
    """`evidence` runs `network`, in evaluation mode, and gives one number for each frame."""
    frames = frames.detach().requires_grad_()
    watched = _Watched(len(frames), getattr(network.backbone, "num_prefix_tokens", 0))
    with torch.enable_grad():
        with ExitStack() as hooks, watched:
            for module in network.modules():
                hooks.enter_context(module.register_forward_hook(watched.keep_map))
            total = evidence(frames).sum()
        # A plug-in's network may show no map at all, and then its pixels stand for one.
        top = frames if watched.last_map is None else watched.last_map
        tokens = watched.within + watched.pooled
        plain, of_top, *of_tokens = torch.autograd.grad(
            total, [frames, top, *tokens], retain_graph=True, allow_unused=True
        )
        watched.guides = True
        (guided,) = torch.autograd.grad(total, frames)
    with torch.no_grad(), torch.autocast(frames.device.type, enabled=False):
        size, count = frames.shape[-1], len(watched.within)
        pairs = list(zip(tokens, of_tokens, strict=True))
        within = [pair for pair in pairs[:count] if pair[1] is not None]
        chosen = [*within[2 * len(within) // 3 :], *(p for p in pairs[count:] if p[1] is not None)]
        grids = [_of_patches(*pair, watched.prefix) for pair in chosen]
        grids = grids or [(of_top.float().mean((2, 3), keepdim=True) * top).sum(1).relu()]
        cam = torch.stack([_enlarged(grid, size) for grid in grids]).sum(0).relu()
        return Maps(cam, cam * guided.abs().amax(1), plain.abs().amax(1))


def scaled(maps: Tensor) -> Tensor:
    """Each of (n, height, width) from 0 to 1."""
    flat = maps.flatten(1)
    full = flat.kthvalue(math.ceil(FULL_STRENGTH * flat.shape[1])).values
    full = torch.where(full > 0, full, flat.amax(1))
    return (maps / full.clamp(min=torch.finfo(maps.dtype).tiny)[:, None, None]).clamp(max=1)


def largest_region(heat: NDArray[np.float32]) -> tuple[int, int, int, int] | None:
    """Its box, as x0, y0, x1, y1 with the last two exclusive. None if the map is empty."""
    if not heat.max() > 0:
        return None
    regions, _ = ndimage.label(heat >= REGION_LEVEL * heat.max())
    rows, columns = ndimage.find_objects(regions)[np.bincount(regions.ravel())[1:].argmax()]
    return columns.start, rows.start, columns.stop, rows.stop


class _Watched(TorchFunctionMode):
    """One pass. It sees functions, so rectifiers count whether or not they are modules."""

    def __init__(self, count: int, prefix: int) -> None:
        super().__init__()
        self._count = count
        self.prefix = prefix
        self.guides = False
        """While set, no rectifier passes a negative gradient back."""
        self.last_map: Tensor | None = None
        self.within: list[Tensor] = []
        """The normalised tokens that a transformer's blocks read."""
        self.pooled: list[Tensor] = []
        """Those that a frozen backbone's head reads, which are normalised without weights."""

    def keep_map(self, module: nn.Module, inputs: object, output: Any) -> None:
        is_map = isinstance(output, Tensor) and self._is_batch(output, 4)
        if is_map and output.shape[2] == output.shape[3] > 1:
            self.last_map = output

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        output = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "").removesuffix("_")
        if name in _RECTIFIERS and output.requires_grad:
            output.register_hook(lambda gradient: gradient.relu() if self.guides else gradient)
        elif name in ("layer_norm", "rms_norm") and self._is_batch(output, 3):
            patches = output.shape[1] - self.prefix
            if patches > 1 and math.isqrt(patches) ** 2 == patches:
                has_weights = len(args) > 2 or (kwargs or {}).get("weight") is not None
                (self.within if has_weights else self.pooled).append(output)
        return output

    def _is_batch(self, output: Tensor, dimensions: int) -> bool:
        return output.requires_grad and output.ndim == dimensions and len(output) == self._count


def _of_patches(tokens: Tensor, gradient: Tensor, prefix: int) -> Tensor:
    """(n, side, side) Each patch's own gradient, times how it differs from the mean patch.

    Grad-CAM's mean gradient is right only for a head that averages over positions. Under attention,
    or a head that reads maxima and spreads, it points almost anywhere.
    """
    patches = tokens[:, prefix:].float()
    shares = ((patches - patches.mean(1, keepdim=True)) * gradient[:, prefix:]).sum(2)
    places = torch.arange(side := math.isqrt(shares.shape[1]), device=shares.device)
    blur = (-(((places[:, None] - places) / PATCH_BLUR) ** 2) / 2).exp()
    return blur @ shares.view(-1, side, side) @ blur


def _enlarged(grids: Tensor, size: int) -> Tensor:
    enlarged: Tensor = functional.interpolate(grids[:, None], size, mode="bilinear")[:, 0]
    return enlarged
