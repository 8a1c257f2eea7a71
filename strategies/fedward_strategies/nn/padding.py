"""A frozen transformer's pass over the scan alone, without the black that surrounds it.

That black is a sixth of a breast ultrasound's patches and nearly half of an echo's. It costs as
much as tissue does, and it tells the head the scanner's shape.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from timm.models import VisionTransformer
from torch import Tensor
from torch.nn import functional


def lit_patches(frames: Tensor, side: int) -> Tensor:
    """(n, 1, side, side) 1 where a patch has any pixel that is not black."""
    patch = frames.shape[-1] // side
    # Channels last, as frames lie in memory, a patch's row is one run of values.
    pixels = frames[..., : side * patch, : side * patch].permute(0, 2, 3, 1)
    rows = pixels.reshape(-1, side, patch, side * patch * 3).amax(2)
    return (rows.view(-1, 1, side, side, patch * 3).amax(4) > 0).float()


def scan_patches(frames: Tensor, side: int) -> Tensor:
    """(n, side * side) Lit patches, and black ones between them, which may be a cyst."""
    lit = lit_patches(frames, side)[:, 0]

    def between(axis: int) -> Tensor:
        before = lit.cumsum(axis)
        return (before > 0) & (before - lit < lit.sum(axis, keepdim=True))

    scan = (between(1) | between(2)).flatten(1)
    return scan | ~scan.any(1, keepdim=True)


@dataclass(frozen=True)
class ScanTokens:
    """Which of a batch's tokens take part in attention."""

    model: VisionTransformer
    used: Tensor
    """(n, tokens), the class token and registers included."""
    places: Tensor | None
    """The tokens that any frame uses. None where the pass must keep its grid of patches."""

    @classmethod
    def of(cls, model: VisionTransformer, frames: Tensor) -> "ScanTokens":
        scan = scan_patches(frames.detach(), model.patch_embed.grid_size[0])
        used = functional.pad(scan, (model.num_prefix_tokens, 0), value=True)
        # Grad-CAM reads the blocks' outputs as a grid, and an exported graph has fixed shapes.
        keeps_grid = torch.is_grad_enabled() or torch.compiler.is_exporting()
        return cls(model, used, None if keeps_grid else used.any(0).nonzero()[:, 0])

    @contextmanager
    def alone(self) -> Iterator[None]:
        """For the model's passes inside. Masking a token gives the same result as dropping it."""
        places, used = self.places, self.used
        with ExitStack() as hooks:
            if places is not None:
                used = used[:, places]
                hooks.enter_context(
                    self.model.norm_pre.register_forward_hook(lambda _, __, x: x[:, places])
                )
            if places is None or not used.all():
                mask = {"attn_mask": used[:, None, None]}
                hooks.enter_context(
                    self.model.register_forward_pre_hook(
                        lambda _, inputs, options: (inputs, options | mask), with_kwargs=True
                    )
                )
            yield

    def share(self) -> Tensor:
        """(n, 1, 1) How many of the patches are the scan's."""
        return self.used[:, self.model.num_prefix_tokens :, None].float().mean(1, keepdim=True)

    def on_grid(self, tokens: Tensor) -> Tensor:
        """(n, tokens, width) from a block's output, with the scan's mean patch for the black."""
        if self.places is not None:
            grid = tokens.new_zeros(*self.used.shape, tokens.shape[2])
            tokens = grid.index_copy_(1, self.places, tokens)
        prefix = self.model.num_prefix_tokens
        scan = self.used[:, None, prefix:].to(tokens.dtype)
        mean = scan / scan.sum(2, keepdim=True) @ tokens[:, prefix:]
        return torch.where(self.used[..., None], tokens, mean)
