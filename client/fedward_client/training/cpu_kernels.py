"""Faster ways to the same result on a processor, for the operations that cost most."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_ONEDNN = torch.ops.mkldnn
"""These operators are private to PyTorch. Without one, the plain function serves."""
_LINEAR = ("_reorder_linear_weight", "_linear_pointwise")
_CONVOLUTION = ("_reorder_convolution_weight", "_convolution_pointwise")

MAX_TOKENS = 512
"""Plain attention holds a square of this side for each head and image."""
MIN_TOKENS_BY_HEAD = 160
"""With fewer, a call for each head costs more than the faster product saves."""


Packed = dict[nn.Parameter, Tensor]
"""Weights in the order in which oneDNN reads them. It would otherwise copy them at every use."""


class CpuKernels(TorchFunctionMode):
    """Inside this context. Tensors on a GPU are left alone.

    `packed` fills as the network runs, so it is only for weights that will never change.
    """

    def __init__(self, packed: Packed | None = None) -> None:
        super().__init__()
        self._packed = packed

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is functional.linear and not kwargs and _suits_onednn(args[0], _LINEAR):
            return self._linear(*args)
        if func is functional.conv2d and not kwargs and self._suits_packed_convolution(args):
            return self._convolution(*args)
        if func is functional.scaled_dot_product_attention and _is_plain_attention(args, kwargs):
            query, key, value = args
            # PyTorch's fused kernel is the slower in bfloat16, above all backwards.
            if query.dtype is torch.bfloat16:
                return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
            if query.shape[-2] >= MIN_TOKENS_BY_HEAD and _suits_onednn(query, _LINEAR):
                return self._attention_by_head(query, key, value)
        return func(*args, **kwargs or {})

    def _linear(self, tokens: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
        """The kernel that `torch.compile` would pick. On AMD's processors it is twice as fast."""
        weight = self._ready(weight, _ONEDNN._reorder_linear_weight)
        return _ONEDNN._linear_pointwise(tokens, weight, bias, "none", [], "")

    def _attention_by_head(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """With the same kernel. It is a thousand times as slow on a weight that has gaps."""
        parts = query * query.shape[-1] ** -0.5, key, value.mT
        heads = zip(*(each.contiguous().flatten(0, -3) for each in parts), strict=True)
        attended = [self._linear(self._linear(q, k).softmax(-1), v) for q, k, v in heads]
        return torch.stack(attended).view(*query.shape[:-1], -1)

    def _suits_packed_convolution(self, args: Sequence[Any]) -> bool:
        """As `nn.Conv2d` calls it, and where the answer would be channels last anyway."""
        is_usual = len(args) == 7 and all(isinstance(pair, tuple) for pair in args[3:6])
        if self._packed is None or not is_usual or not _suits_onednn(args[0], _CONVOLUTION):
            return False
        maps: Tensor = args[0]
        return maps.ndim == 4 and maps.is_contiguous(memory_format=torch.channels_last)

    def _convolution(self, maps: Tensor, weight: Tensor, bias: Tensor | None, *how: Any) -> Any:
        stride, padding, dilation, groups = how
        how = padding, stride, dilation, groups
        weight = self._ready(
            weight, _ONEDNN._reorder_convolution_weight, *how, (1, *maps.shape[1:])
        )
        return _ONEDNN._convolution_pointwise(maps, weight, bias, *how, "none", [], "")

    def _ready(self, weight: Tensor, pack: Callable[..., Tensor], *how: object) -> Tensor:
        if self._packed is None or not isinstance(weight, nn.Parameter):
            return weight
        if weight not in self._packed:
            self._packed[weight] = pack(weight, *how)
        return self._packed[weight]


def _suits_onednn(tokens: Tensor, operators: Sequence[str]) -> bool:
    is_there = torch.backends.mkldnn.is_available() and all(hasattr(_ONEDNN, n) for n in operators)
    is_float32 = tokens.dtype is torch.float32 and not torch.is_autocast_enabled("cpu")
    is_inference = not torch.is_grad_enabled() and tokens.numel() > 0
    return tokens.is_cpu and is_float32 and is_inference and is_there


def _is_plain_attention(args: Sequence[Any], options: Mapping[str, Any] | None) -> bool:
    query = args[0]
    is_set = (isinstance(value, Tensor) or value for value in (options or {}).values())
    is_plain = len(args) == 3 and not any(is_set)
    is_small = query.shape[-2] <= MAX_TOKENS and args[1].shape == query.shape
    return bool(is_plain and is_small and query.is_cpu and query.ndim > 2)
