"""A source-filter decoder: a small network shapes a pulse train and noise.

Pitch and periodicity are built in, so only the two spectral envelopes have to be learned.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..audio.sound import FRAME_RATE
from ..core.devices import full_precision
from ..core.settings import Config
from .excitation import pulse_train
from .synthesizer import Frames, Noise, Synthesizer, crop

_WINDOW_FRAMES = 4
REFERENCE_HZ = 200.0


@dataclass(frozen=True)
class SourceFilterConfig(Config):
    """With a `content_gain`, a synthesizer brings each frame's content to that RMS. `sharpening` is how much it
    deepens its formants. `consonant_lift` is what it adds to the log envelope of noise in unvoiced frames, and
    `roughness_cut` what it takes from that among the low harmonics of voiced ones. If it is `causal`, only its first
    block looks ahead."""

    sample_rate: int
    content_width: int
    width: int
    blocks: int
    bands: int
    content_gain: float = 0.0
    sharpening: float = 0.0
    consonant_lift: float = 0.0
    roughness_cut: float = 0.0
    causal: bool = False

    def __post_init__(self) -> None:
        if not (1 <= self.blocks <= 64 and 2 <= self.bands <= 1024 and 8_000 <= self.sample_rate <= 96_000):
            raise ValueError("the network's size is out of range")
        is_mild = 0 <= self.sharpening <= 1 and 0 <= self.roughness_cut <= 4 and 0 <= self.consonant_lift <= 2
        if not (0 <= self.content_gain <= 4 and is_mild):
            raise ValueError("its gain, sharpening, lift or cut is out of range")


def band_centres(bands: int, rate: int) -> np.ndarray:
    """Of an envelope's bands, in Hz."""
    return 700 * np.expm1(np.linspace(0, np.log1p(rate / 1400), bands))


def _band_responses(bands: int, window: int, rate: int) -> tuple[Tensor, Tensor]:
    """Each mel-spaced band's share of every bin's log magnitude and of its minimum phase, [bands, bins].

    Both are linear in the log magnitudes, so the folded cepstrum is taken once, here.
    """
    position = np.log1p(np.fft.rfftfreq(window, 1 / rate) / 700)
    position *= (bands - 1) / position[-1]
    magnitude = np.maximum(0, 1 - np.abs(position - np.arange(bands)[:, None]))
    cepstrum = np.fft.irfft(magnitude, window)
    cepstrum[:, 1 : window // 2] *= 2
    cepstrum[:, window // 2 + 1 :] = 0
    return torch.from_numpy(magnitude).float(), torch.from_numpy(np.fft.rfft(cepstrum).imag.copy()).float()


class SourceFilter(nn.Module):
    """Pulses through a minimum-phase filter plus noise through a zero-phase one, in the STFT domain."""

    magnitude: Tensor
    phase: Tensor

    def __init__(self, rate: int, bands: int) -> None:
        super().__init__()
        self.rate = rate
        self.hop = rate // FRAME_RATE
        magnitude, phase = _band_responses(bands, _WINDOW_FRAMES * self.hop, rate)
        self.register_buffer("magnitude", magnitude, persistent=False)
        self.register_buffer("phase", phase, persistent=False)

    def forward(self, envelopes: Tensor, f0: Tensor, voiced: Tensor, phase: Tensor, noise: Noise) -> Tensor:
        """The two log envelopes [batch, frames, 2 · bands] to [batch, frames · hop]. The others are as in Frames."""
        return self.mix(*self.parts(envelopes, f0, voiced, phase), noise)

    def parts(self, envelopes: Tensor, f0: Tensor, voiced: Tensor, phase: Tensor) -> tuple[Tensor, Tensor]:
        """The filtered pulses' spectra and the noise's gain, each [batch, frames, bins]."""
        with full_precision(f0.device):
            controls = torch.stack([f0, voiced], dim=1)
            f0, voiced = functional.interpolate(controls, controls.shape[2] * self.hop, mode="linear").unbind(1)
            # Without the gate, a whisper or a creak would come out as a note at the interpolated pitch.
            pulses = pulse_train(f0, self.rate, phase) * voiced
            periodic, aperiodic = envelopes.float().clamp_max(8).chunk(2, dim=-1)
            periodic, aperiodic = periodic - 3.5, aperiodic - 5
            gain, turn = (periodic @ self.magnitude).exp(), periodic @ self.phase
            tone = self._analyse(pulses) * torch.complex(gain * turn.cos(), gain * turn.sin())
            return tone, (aperiodic @ self.magnitude).exp()

    def mix(self, tone: Tensor, noise_gain: Tensor, noise: Noise) -> Tensor:
        with full_precision(tone.device):
            white = noise(noise_gain.new_empty(len(tone), tone.shape[1] * self.hop))
            return self._overlap_add(tone + self._analyse(white) * noise_gain)

    def _window(self) -> Tensor:
        return torch.hann_window(_WINDOW_FRAMES * self.hop, device=self.magnitude.device)

    def _analyse(self, signal: Tensor) -> Tensor:
        """One spectrum centred on each frame, [batch, frames, bins]."""
        size = _WINDOW_FRAMES * self.hop
        margin = (size - self.hop) // 2
        padded = functional.pad(signal, (margin, size - self.hop - margin))
        return torch.fft.rfft(padded.unfold(-1, size, self.hop) * self._window())

    def _overlap_add(self, spectra: Tensor) -> Tensor:
        frames = spectra.shape[1]
        # Squared Hann windows that overlap four times sum to 1.5.
        quarters = (torch.fft.irfft(spectra) * (self._window() / 1.5)).chunk(_WINDOW_FRAMES, dim=-1)
        moved = [
            functional.pad(quarter, (0, 0, index, _WINDOW_FRAMES - 1 - index)) for index, quarter in enumerate(quarters)
        ]
        margin = (_WINDOW_FRAMES - 1) * self.hop // 2
        return sum(moved[1:], moved[0]).flatten(1)[:, margin : margin + frames * self.hop]


class ConvNextBlock(nn.Module):
    def __init__(self, width: int, causal: bool = False) -> None:
        super().__init__()
        self.causal = causal
        self.in_time = nn.Conv1d(width, width, 7, padding=3, groups=width)
        self.in_channels = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        """[batch, frames, width], unchanged in shape. As a 2-D convolution over this layout it needs no copy."""
        image, kernel = hidden.mT[:, :, None], self.in_time.weight[:, :, None]
        mixed = functional.conv2d(image, kernel, self.in_time.bias, 1, (0, 6 if self.causal else 3), 1, len(kernel))
        return hidden + self.in_channels(mixed[:, :, 0].mT[:, : hidden.shape[1]])


class SourceFilterSynthesizer(Synthesizer):
    config: SourceFilterConfig

    def __init__(self, config: SourceFilterConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.from_content = nn.Linear(config.content_width, width)
        self.from_prosody = nn.Sequential(nn.Linear(3, width), nn.GELU(), nn.Linear(width, width))
        blocks = (ConvNextBlock(width, config.causal and number > 0) for number in range(config.blocks))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.to_envelopes = nn.Linear(width, 2 * config.bands)
        self.source_filter = SourceFilter(config.sample_rate, config.bands)

    def envelopes(self, frames: Frames) -> Tensor:
        """The periodic and the aperiodic log envelope, [batch, frames, 2 · bands]. `frames.f0` must have no zeros."""
        octaves = torch.log2(frames.f0 / REFERENCE_HZ)
        prosody = torch.stack([2 * octaves, 2 * frames.voiced - 1, frames.energy / 2 + 0.5], dim=-1)
        hidden = self.body(self.from_content(frames.content).float() + self.from_prosody(prosody))
        with full_precision(hidden.device):
            # Relative to the frame's energy, so an untrained voice is already about as loud as it should be.
            return self.to_envelopes(hidden.float()) + frames.energy[..., None]

    def forward(self, frames: Frames, noise: Noise, wanted: range | None = None) -> Tensor:
        audio = self.source_filter(self.envelopes(frames), frames.f0, frames.voiced, frames.phase, noise)
        return crop(audio, wanted, self.source_filter.hop)
