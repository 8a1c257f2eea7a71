"""The two kinds of attention. Each starts as what it replaces, so pretrained weights still fit."""

import torch
from torch import Tensor, nn
from torch.nn import functional

REDUCTION = 16
HEADS = 9
"""One for each tap of the 3 by 3 convolution."""
KEY_WIDTH = 16
REACH = 7
"""Rows or columns that are further apart than this share one position encoding."""
FOCUS = 7.0
"""At the start, a head's logit for any other row or column than its tap's is this much lower."""


class ChannelThenSpatial(nn.Module):
    """Gates for the channels, and then for the positions (Woo et al., ECCV 2018).

    Each gate is twice a sigmoid whose input starts at zero, so that it starts at one.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // REDUCTION, 4)
        self.squeeze = nn.Linear(channels, hidden, bias=False)
        self.excite = nn.Linear(hidden, channels, bias=False)
        self.spatial = nn.Conv2d(2, 1, 3, padding=1, bias=False)
        nn.init.zeros_(self.excite.weight)
        nn.init.zeros_(self.spatial.weight)

    def forward(self, maps: Tensor) -> Tensor:
        pooled = torch.stack(
            [maps.mean((2, 3)), functional.max_pool2d(maps, maps.shape[2:]).flatten(1)]
        )
        by_channel = self.excite(self.squeeze(pooled).relu()).sum(0)
        maps = maps * (2 * by_channel.sigmoid())[:, :, None, None]
        summary = torch.cat([maps.mean(1, keepdim=True), maps.max(1, keepdim=True).values], dim=1)
        gated: Tensor = maps * (2 * self.spatial(summary).sigmoid())
        return gated


class SelfAttention(nn.Module):
    """Multi-head self-attention with relative position encoding, in place of a 3 by 3 convolution.

    Nine heads that each look at one neighbour are that convolution (Cordonnier et al., ICLR 2020).
    So they start that way, each with its tap's weights as its value and output projection, and
    training lets them look anywhere, by content as well as by position.
    """

    def __init__(self, replaced: nn.Conv2d) -> None:
        super().__init__()
        self.weight = replaced.weight
        self.stride = replaced.stride[0]
        self.query = nn.Linear(replaced.in_channels, HEADS * KEY_WIDTH, bias=False)
        self.key = nn.Linear(replaced.in_channels, HEADS * KEY_WIDTH, bias=False)
        nn.init.zeros_(self.query.weight)
        offsets, taps = torch.arange(-REACH, REACH + 1), torch.arange(HEADS)[:, None]
        self.rows = nn.Parameter(-FOCUS * (offsets != taps // 3 - 1))
        self.columns = nn.Parameter(-FOCUS * (offsets != taps % 3 - 1))

    def forward(self, maps: Tensor) -> Tensor:
        count, _, height, width = maps.shape
        asking = maps[:, :, :: self.stride, :: self.stride].permute(0, 2, 3, 1)
        # A border of zeros, as the convolution had.
        values = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).flatten(1, 2)
        queries, keys = (
            each.reshape(count, -1, HEADS, KEY_WIDTH).transpose(1, 2)
            for each in (self.query(asking) * KEY_WIDTH**-0.5, self.key(values))
        )
        down, across = self._by_offset(self.rows, height), self._by_offset(self.columns, width)
        positions = down[:, :, None, :, None] + across[:, None, :, None, :]
        logits = queries @ keys.transpose(2, 3)
        shares = (logits + positions.flatten(3).flatten(1, 2).to(logits.dtype)).softmax(3)
        seen = shares.transpose(1, 2).flatten(1, 2) @ values
        projection = self.weight.permute(0, 2, 3, 1).flatten(1)
        output = functional.linear(seen.reshape(count, *asking.shape[1:3], -1), projection)
        return output.permute(0, 3, 1, 2)

    def _by_offset(self, table: Tensor, side: int) -> Tensor:
        """(heads, queries, keys) along one axis."""
        keys = torch.arange(-1, side + 1, device=table.device)
        offsets = keys - keys[1 : -1 : self.stride, None]
        return table[:, offsets.clamp(-REACH, REACH) + REACH]
