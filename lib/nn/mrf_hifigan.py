"""Applio's MRF HiFi-GAN: the HiFi-GAN decoder with nine harmonics in its source, and weight norm at both ends."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from ..audio.sound import FRAME_RATE
from .excitation import noisy_sine, running_phase
from .hifigan import EDGE_KERNEL, DecoderConfig, HifiGanDecoder
from .synthesizer import Noise

_HARMONICS = 9


class HarmonicSource(nn.Module):
    """tanh(Σ aₖ · noisy sine at k · f0 + b).

    In training, each overtone starts at a random phase, so the decoder learns to take any. In conversion all
    follow the fundamental's phase: tiles that drew their own would cancel each other's overtones where they meet.
    """

    def __init__(self, rate: int) -> None:
        super().__init__()
        self.rate, self.drive = rate, nn.Linear(_HARMONICS, 1)

    def forward(self, f0: Tensor, start: Tensor, noise: Noise) -> Tensor:
        """Hz [batch, frames] to [batch, 1, frames · hop]."""
        held = f0.float().repeat_interleave(self.rate // FRAME_RATE, dim=1)
        numbers = torch.arange(1, _HARMONICS + 1, device=f0.device)[:, None]
        # Divided first: 1 / rate has no exact float32, and its error would grow with time and the harmonic's number.
        phases = running_phase(held / self.rate, 1, start)[:, None] * numbers
        if self.training:
            # erf(x / √2) / 2 of a Gaussian x is uniform over one cycle.
            phases = phases + torch.erf(noise(phases[:, :, :1]) / 2**0.5) / 2 * (numbers > 1)
        sines = noisy_sine(phases, held[:, None] > 0, noise)
        return torch.tanh((sines * self.drive.weight.T).sum(1, keepdim=True) + self.drive.bias)


class MrfHifiGan(HifiGanDecoder):
    def __init__(self, config: DecoderConfig, latent: int, speaker_width: int, pitched: bool) -> None:
        super().__init__(config, latent, speaker_width, pitched)
        self.source = HarmonicSource(config.sample_rate)
        self.entry = weight_norm(self.entry)
        self.to_audio = weight_norm(nn.Conv1d(config.channels >> len(self.stages), 1, EDGE_KERNEL, padding="same"))
