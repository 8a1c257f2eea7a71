"""Faster ways to the same result on a processor, for the two operations of a transformer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

MOST_TOKENS = 512
"""Plain attention holds a square of this side for each head and image."""


class CpuKernels(TorchFunctionMode):
    """Inside this context. Tensors on a GPU are left alone."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is functional.linear and not kwargs and _suits_onednn(args[0]):
            return _linear(*args)
        if func is functional.scaled_dot_product_attention and _suits_plain_attention(args, kwargs):
            query, key, value = args
            return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
        return func(*args, **kwargs or {})


def _suits_onednn(tokens: Tensor) -> bool:
    is_float32 = tokens.dtype is torch.float32 and not torch.is_autocast_enabled("cpu")
    is_inference = not torch.is_grad_enabled()
    return tokens.is_cpu and is_float32 and is_inference and torch.backends.mkldnn.is_available()


def _linear(tokens: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """The kernel that `torch.compile` would pick. On AMD's processors it is twice as fast."""
    return torch.ops.mkldnn._linear_pointwise(tokens, weight, bias, "none", [], "")


def _suits_plain_attention(args: Sequence[Any], options: Mapping[str, Any] | None) -> bool:
    """PyTorch's fused kernel is the slower in bfloat16, above all backwards."""
    query = args[0]
    is_set = (isinstance(value, Tensor) or value for value in (options or {}).values())
    is_plain = len(args) == 3 and not any(is_set)
    is_small = query.shape[-2] <= MOST_TOKENS and args[1].shape == query.shape
    return bool(is_plain and is_small and query.is_cpu and query.dtype is torch.bfloat16)
