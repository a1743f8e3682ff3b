"""Spectrograms. Windows and filters belong to a module, never to a shared cache: a tensor
cached during inference cannot be used in training."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core.errors import require
from ..core.precision import full_precision

LOG_FLOOR = 1e-5


@dataclass(frozen=True)
class MelConfig:
    """By default the frames are uncentred: frame t is centred on sample (t + ½) · hop."""

    rate: int
    fft: int
    hop: int
    bands: int
    low_hz: float = 0.0
    high_hz: float | None = None
    htk: bool = False
    centred: bool = False
    power_floor: float = 1e-6

    @property
    def bins(self) -> int:
        return self.fft // 2 + 1


class LogMel(nn.Module):
    """ln(max(filters · √(|STFT|² + power_floor), 1e-5)), with area-normalised triangular filters."""

    filters: Tensor

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        self.config = config
        filters = require("librosa.filters").mel(
            sr=config.rate,
            n_fft=config.fft,
            n_mels=config.bands,
            fmin=config.low_hz,
            fmax=config.high_hz,
            htk=config.htk,
        )
        self.register_buffer("filters", torch.from_numpy(filters), persistent=False)

    def magnitudes(self, audio: Tensor) -> Tensor:
        """[batch, samples] to [batch, bins, frames]."""
        fft, hop = self.config.fft, self.config.hop
        margin = fft // 2 if self.config.centred else (fft - hop) // 2
        padded = functional.pad(audio.float(), (margin, margin), mode="reflect")
        window = torch.hann_window(fft, device=audio.device)
        spectrum = torch.fft.rfft(padded.unfold(-1, fft, hop) * window)
        real, imaginary = torch.view_as_real(spectrum).unbind(-1)
        return (real * real + imaginary * imaginary + self.config.power_floor).sqrt().mT

    def forward(self, audio: Tensor) -> Tensor:
        """[batch, samples] to [batch, bands, frames]."""
        with full_precision(audio.device):
            return (self.magnitudes(audio).mT @ self.filters.T).clamp_min(LOG_FLOOR).log().mT
