"""Spectrograms. Windows and filters belong to a module, never to a shared cache: a tensor
cached during inference cannot be used in training."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core.errors import MenuraError, require
from ..core.precision import full_precision

LOG_FLOOR = 1e-5
# Far under the log's floor, yet enough to give the root a finite gradient in silence.
NO_POWER_FLOOR = 1e-14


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

    def has_empty_filters(self) -> bool:
        """Whether some triangle is so narrow that no bin falls inside it."""
        corners = require("librosa").mel_frequencies(
            self.bands + 2, fmin=self.low_hz, fmax=self.high_hz or self.rate / 2, htk=self.htk
        )
        corners = corners * self.fft / self.rate
        return bool((corners[:-2] // 1 + 1 >= corners[2:]).any())


def magnitudes(audio: Tensor, fft: int, hop: int, power_floor: float = 1e-6, centred: bool = False) -> Tensor:
    """√(|STFT|² + power_floor) with a Hann window: [batch, samples] to [batch, bins, frames]."""
    margin = fft // 2 if centred else (fft - hop) // 2
    if audio.shape[-1] <= margin or audio.shape[-1] + 2 * margin < fft:
        raise MenuraError(
            f"{audio.shape[-1]} samples are too few for a spectrum with a window of {fft}. Give a longer clip."
        )
    with full_precision(audio.device):
        padded = functional.pad(audio.float(), (margin, margin), mode="reflect")
        spectrum = torch.fft.rfft(padded.unfold(-1, fft, hop) * torch.hann_window(fft, device=audio.device))
    real, imaginary = torch.view_as_real(spectrum).unbind(-1)
    return (real * real + imaginary * imaginary + power_floor).sqrt().mT


def scaled_log_magnitudes(audio: Tensor, fft: int, hop: int) -> Tensor:
    """ln of `magnitudes`, brought to about zero mean and unit scale for levelled speech, as a network likes it."""
    return magnitudes(audio, fft, hop).log() / 2 + 1.5


class LogMel(nn.Module):
    """ln(max(filters · √(|STFT|² + power_floor), 1e-5)), with area-normalised triangular filters."""

    filters: Tensor

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        if config.has_empty_filters():
            raise ValueError(f"{config} has more bands than its bins can fill")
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
        config = self.config
        return magnitudes(audio, config.fft, config.hop, config.power_floor, config.centred)

    def forward(self, audio: Tensor) -> Tensor:
        """[batch, samples] to [batch, bands, frames]."""
        with full_precision(audio.device):
            return (self.magnitudes(audio).mT @ self.filters.T).clamp_min(LOG_FLOOR).log().mT
