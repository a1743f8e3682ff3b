"""The Transformer layer of VITS's prior encoder, and the bins by which a prior embeds pitch."""

import math

import torch
from torch import Tensor, nn

PITCH_BINS = 256
_REACH = 10


def pitch_bins(f0: Tensor) -> Tensor:
    """50 to 1100 Hz, evenly in ln(1 + f/700), onto 1…255. Unvoiced frames fall in bin 1."""
    low, high = math.log1p(50 / 700), math.log1p(1100 / 700)
    position = (torch.log1p(f0 / 700) - low) / (high - low)
    return (1 + (PITCH_BINS - 2) * position.clamp(0, 1)).round().long()


class RelativeAttention(nn.Module):
    """Self-attention with a learned key and value for each offset within ±10 frames.

    With a `horizon`, a frame attends to none further off, so a long tile sounds like the short windows of training.
    """

    def __init__(self, width: int, heads: int, horizon: int | None = None) -> None:
        super().__init__()
        self.heads, self.horizon = heads, horizon
        self.query, self.key, self.value, self.output = (nn.Conv1d(width, width, 1) for _ in range(4))
        depth = width // heads
        self.offset_keys = nn.Parameter(torch.randn(1, 2 * _REACH + 1, depth) / math.sqrt(depth))
        self.offset_values = nn.Parameter(torch.randn(1, 2 * _REACH + 1, depth) / math.sqrt(depth))

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """[batch, width, frames], unchanged in shape; `mask` is [batch, 1, frames]."""
        queries, keys, values = (
            layer(hidden).unflatten(1, (self.heads, -1)).mT for layer in (self.query, self.key, self.value)
        )
        queries = queries / math.sqrt(queries.shape[-1])
        frames = hidden.shape[-1]
        # Offsets touch only a band of the score matrix: row t's columns t−10…t+10.
        columns = torch.arange(-_REACH, frames + _REACH, device=hidden.device).unfold(0, 2 * _REACH + 1, 1)
        inside = (columns >= 0) & (columns < frames)
        band = columns.clamp(0, frames - 1).expand(*queries.shape[:2], -1, -1)
        scores = (queries @ keys.mT).scatter_add(-1, band, (queries @ self.offset_keys.mT) * inside)
        masked = mask[:, None] == 0
        if self.horizon is not None:
            places = columns[:, _REACH]
            masked = masked | ((places[:, None] - places).abs() > self.horizon)
        weights = scores.masked_fill(masked, -1e4).softmax(-1)
        attended = weights @ values + (weights.gather(-1, band) * inside) @ self.offset_values
        return self.output(attended.mT.flatten(1, 2))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, feed_forward: int, heads: int, kernel: int, horizon: int | None = None) -> None:
        super().__init__()
        self.attention = RelativeAttention(width, heads, horizon)
        self.attention_norm = nn.LayerNorm(width)
        self.expand = nn.Conv1d(width, feed_forward, kernel, padding="same")
        self.contract = nn.Conv1d(feed_forward, width, kernel, padding="same")
        self.output_norm = nn.LayerNorm(width)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        hidden = self.attention_norm((hidden + self.attention(hidden, mask)).mT).mT * mask
        change = self.contract(self.expand(hidden).relu() * mask)
        return self.output_norm((hidden + change).mT).mT * mask
