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

    def forward(self, real: Tensor, generated: Tensor, emphasis: float = 0.0) -> Tensor:
        """Both are [batch, samples]. In the share `emphasis` of the distance, each cell of an example counts
        by the root of its larger mel, so that the peaks that carry a voice matter more than the valleys."""
        distances = []
        for mel in self.resolutions:
            wanted, found = mel(real), mel(generated)
            errors = (wanted - found).abs()
            if emphasis:
                weights = (torch.maximum(wanted, found.detach()) / 2).exp()
                errors = errors * (1 - emphasis + emphasis * weights / weights.mean((1, 2), keepdim=True))
            distances.append(errors.mean())
        return torch.stack(distances).mean()
