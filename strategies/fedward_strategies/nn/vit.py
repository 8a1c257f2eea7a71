"""Less work in fine-tuning a vision transformer."""

from collections.abc import Callable

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn


def lighten(model: VisionTransformer, patches_kept: float, is_training: Callable[[], bool]) -> None:
    def drop_patches(block: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor] | None:
        """PatchDropout (Liu et al., WACV 2023), where the blocks that cost most to train begin."""
        if not is_training():
            return None
        prefix, patches = inputs[0].tensor_split([model.num_prefix_tokens], dim=1)
        order = torch.rand(patches.shape[:2], device=patches.device).argsort(1)
        kept = order[:, : max(1, round(patches_kept * patches.shape[1])), None]
        return (torch.cat([prefix, patches.take_along_dim(kept, 1)], 1),)

    trained = [b for b in model.blocks if any(p.requires_grad for p in b.parameters())]
    if trained and patches_kept < 1:
        trained[0].register_forward_pre_hook(drop_patches)
    last = model.blocks[-1]
    if model.global_pool == "token" and type(last) is Block and len(model.blocks) > 1:
        # Only the class token is read after this, so the last perceptron needs no other.
        last.norm2.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, :1],))
