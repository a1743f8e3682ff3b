"""FCPE (Luo and others, 2025): convolution blocks that score 360 pitches in each frame."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

_BANDS, _WIDTH, _BLOCKS, _PITCHES = 128, 512, 6, 360


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.expand = nn.Conv1d(_WIDTH, 4 * _WIDTH, 1)
        self.depthwise = nn.Conv1d(2 * _WIDTH, 2 * _WIDTH, 31, padding=15, groups=2 * _WIDTH)
        self.contract = nn.Conv1d(2 * _WIDTH, _WIDTH, 1)

    def forward(self, rows: Tensor) -> Tensor:
        gated = functional.glu(self.expand(self.norm(rows).mT), dim=1)
        return rows + self.contract(functional.silu(self.depthwise(gated))).mT


class Fcpe(nn.Module):
    """`cents` is each pitch's height above 10 Hz."""

    cents: Tensor

    def __init__(self) -> None:
        super().__init__()
        first, second = (nn.Conv1d(width, _WIDTH, 3, padding=1) for width in (_BANDS, _WIDTH))
        self.entry = nn.Sequential(first, nn.GroupNorm(4, _WIDTH), nn.LeakyReLU(), second)
        self.blocks = nn.Sequential(*(_Block() for _ in range(_BLOCKS)))
        self.norm = nn.LayerNorm(_WIDTH)
        self.to_salience = weight_norm(nn.Linear(_WIDTH, _PITCHES))
        self.register_buffer("cents", torch.linspace(2051.1, 9151.3, _PITCHES))

    def forward(self, log_mel: Tensor) -> Tensor:
        """[batch, frames, 128] to salience from 0 to 1, [batch, frames, 360]."""
        return self.to_salience(self.norm(self.blocks(self.entry(log_mel.mT).mT))).sigmoid()
