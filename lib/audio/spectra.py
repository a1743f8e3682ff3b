"""STFT magnitudes, log-mel spectrograms, and a picture of one.

Windows and filters are never cached globally: a tensor made in inference mode cannot be used in training.
"""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core.devices import full_precision
from ..core.errors import MenuraError, require
from ..core.settings import Config
from .sound import FRAME_RATE, Sound

LOG_FLOOR = 1e-5
# Far under the log's floor, yet enough to give the root a finite gradient in silence.
NO_POWER_FLOOR = 1e-14

_IMAGE_BANDS = 160
_IMAGE_RANGE_DB = 80
# From silence to the peak. Lightness rises throughout, so it also reads in grey.
_COLOURS = np.array([(8, 8, 24), (70, 24, 110), (190, 55, 90), (250, 150, 50), (255, 250, 200)])


def smoothing_window(size: int, device: torch.device) -> Tensor:
    """A Hann window without its zeros, that sums to 1."""
    window = torch.hann_window(size + 2, periodic=False, device=device)[1:-1]
    return window / window.sum()


def _audio_utils() -> Any:
    """For mel scales. librosa's need numba, the package most often broken in a ComfyUI."""
    return require("transformers.audio_utils")


@dataclass(frozen=True)
class MelConfig(Config):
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

    def corners(self) -> np.ndarray:
        """In Hz, [bands + 2]: where each triangle starts, peaks and ends."""
        scales, name = _audio_utils(), "htk" if self.htk else "slaney"
        low, high = (scales.hertz_to_mel(hertz, name) for hertz in (self.low_hz, self.high_hz or self.rate / 2))
        return scales.mel_to_hertz(np.linspace(low, high, self.bands + 2), name)

    def filters(self) -> Tensor:
        """Triangles of equal area, [bands, bins]."""
        span, name = (self.low_hz, self.high_hz or self.rate / 2), "htk" if self.htk else "slaney"
        triangles = _audio_utils().mel_filter_bank(self.bins, self.bands, *span, self.rate, "slaney", name)
        return torch.from_numpy(np.ascontiguousarray(triangles.T, np.float32))

    def has_empty_filters(self) -> bool:
        """Whether some triangle is so narrow that no bin falls inside it."""
        corners = self.corners() * self.fft / self.rate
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
    """ln of `magnitudes`, brought to about zero mean and unit scale for levelled speech, as a network's input."""
    return magnitudes(audio, fft, hop).log() / 2 + 1.5


class LogMel(nn.Module):
    """ln(max(filters · √(|STFT|² + power_floor), 1e-5)), with area-normalised triangular filters."""

    filters: Tensor

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        if config.has_empty_filters():
            raise ValueError(f"{config} has more bands than its bins can fill")
        self.config = config
        self.register_buffer("filters", config.filters(), persistent=False)

    def magnitudes(self, audio: Tensor) -> Tensor:
        config = self.config
        return magnitudes(audio, config.fft, config.hop, config.power_floor, config.centred)

    def forward(self, audio: Tensor) -> Tensor:
        """[batch, samples] to [batch, bands, frames]."""
        with full_precision(audio.device):
            return (self.magnitudes(audio).mT @ self.filters.T).clamp_min(LOG_FLOOR).log().mT


def spectrogram_png(sound: Sound) -> bytes:
    """One column for each 10 ms, and mel-spaced rows up to half the sample rate."""
    config = MelConfig(sound.rate, sound.rate // 16 // 2 * 2, sound.rate // FRAME_RATE, _IMAGE_BANDS, power_floor=0)
    decibels = LogMel(config)(torch.from_numpy(sound.mono())[None])[0].flip(0).numpy() * 20 / np.log(10)
    shades = (255 * (1 + (decibels - decibels.max()) / _IMAGE_RANGE_DB).clip(0, 1)).astype(np.uint8)
    stops = np.linspace(0, 255, len(_COLOURS))
    palette = np.stack([np.interp(np.arange(256), stops, channel) for channel in _COLOURS.T], axis=1)
    image, data = require("PIL.Image", "pillow").fromarray(shades), io.BytesIO()
    image.putpalette(palette.astype(np.uint8).tobytes())
    image.save(data, "PNG")
    return data.getvalue()
