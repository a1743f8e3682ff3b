"""Distances between spectra."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..audio.spectra import LogMel, MelConfig


class MelDistance(nn.Module):
    """mean |ln mel(real) − ln mel(generated)|, averaged over one or several resolutions."""

    def __init__(self, resolutions: Sequence[MelConfig]) -> None:
        super().__init__()
        self.resolutions = nn.ModuleList(map(LogMel, resolutions))

    def forward(self, real: Tensor, generated: Tensor) -> Tensor:
        """Both are [batch, samples]."""
        return torch.stack([(mel(real) - mel(generated)).abs().mean() for mel in self.resolutions]).mean()
