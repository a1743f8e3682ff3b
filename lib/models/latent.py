"""The posterior encoder and the flow, and the gated convolution stack that both are made of.

Tensors are [batch, channels, frames]; masks [batch, 1, frames]; speakers [batch, speaker width, 1].
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

_KERNEL = 5


class GatedStack(nn.Module):
    """WaveNet layers without dilation. The result is the sum of their skip outputs."""

    def __init__(self, width: int, layers: int, speaker_width: int) -> None:
        super().__init__()
        self.from_speaker = weight_norm(nn.Conv1d(speaker_width, 2 * width * layers, 1))
        self.gates = nn.ModuleList(
            weight_norm(nn.Conv1d(width, 2 * width, _KERNEL, padding="same")) for _ in range(layers)
        )
        # The last layer has no successor, so it gives a skip output and no residual.
        sizes = [2 * width] * (layers - 1) + [width]
        self.mixers = nn.ModuleList(weight_norm(nn.Conv1d(width, size, 1)) for size in sizes)

    def forward(self, hidden: Tensor, mask: Tensor, speaker: Tensor) -> Tensor:
        width = hidden.shape[1]
        biases = self.from_speaker(speaker).chunk(len(self.gates), dim=1)
        skips = torch.zeros_like(hidden)
        for gate, mixer, bias in zip(self.gates, self.mixers, biases, strict=True):
            signal, opening = (gate(hidden) + bias).chunk(2, dim=1)
            *residual, skip = mixer(signal.tanh() * opening.sigmoid()).split(width, dim=1)
            skips = skips + skip
            if residual:
                hidden = (hidden + residual[0]) * mask
        return skips * mask


class PosteriorEncoder(nn.Module):
    """A linear spectrogram to the latent's mean and ln σ. Only training needs it."""

    def __init__(self, bins: int, width: int, latent: int, layers: int, speaker_width: int) -> None:
        super().__init__()
        self.entry = nn.Conv1d(bins, width, 1)
        self.stack = GatedStack(width, layers, speaker_width)
        self.to_gaussian = nn.Conv1d(width, 2 * latent, 1)

    def forward(self, spectrogram: Tensor, mask: Tensor, speaker: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.stack(self.entry(spectrogram) * mask, mask, speaker)
        mean, log_scale = (self.to_gaussian(hidden) * mask).chunk(2, dim=1)
        return mean, log_scale


class _Coupling(nn.Module):
    """Adds to the second half of the channels a function of the first; `sign` = −1 undoes it."""

    def __init__(self, latent: int, width: int, speaker_width: int, layers: int) -> None:
        super().__init__()
        self.entry = nn.Conv1d(latent // 2, width, 1)
        self.stack = GatedStack(width, layers, speaker_width)
        self.to_shift = nn.Conv1d(width, latent // 2, 1)
        for parameter in self.to_shift.parameters():
            nn.init.zeros_(parameter)

    def forward(self, latent: Tensor, mask: Tensor, speaker: Tensor, sign: int) -> Tensor:
        fixed, moving = latent.chunk(2, dim=1)
        shift = self.to_shift(self.stack(self.entry(fixed) * mask, mask, speaker))
        return torch.cat([fixed, (moving + sign * shift) * mask], dim=1)


class Flow(nn.Module):
    """A volume-preserving map between the decoder's latent and the prior's space."""

    def __init__(self, latent: int, width: int, speaker_width: int, layers: int = 3) -> None:
        super().__init__()
        self.couplings = nn.ModuleList(_Coupling(latent, width, speaker_width, layers) for _ in range(4))

    def to_prior(self, latent: Tensor, mask: Tensor, speaker: Tensor) -> Tensor:
        for coupling in self.couplings:
            latent = coupling(latent, mask, speaker, +1).flip(1)
        return latent

    def from_prior(self, latent: Tensor, mask: Tensor, speaker: Tensor) -> Tensor:
        for coupling in reversed(self.couplings):
            latent = coupling(latent.flip(1), mask, speaker, -1)
        return latent
