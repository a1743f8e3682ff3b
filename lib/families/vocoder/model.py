"""Vocoders: acoustics to audio."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...audio.sound import FRAME_RATE
from ...audio.spectra import MelConfig
from ...core.devices import full_precision
from ...core.settings import Config
from ...nn.hifigan import DecoderConfig, UnpaddedHifiGan
from ...nn.source_filter import REFERENCE_HZ, ConvNextBlock, SourceFilter, SourceFilterConfig, band_centres
from ...nn.synthesizer import Noise
from .acoustics import Acoustics

# Levelled speech's log-mel has about this mean and spread.
_CENTRE, _SPREAD = -6.0, 2.0
_SMOOTHING_HZ = 120


@dataclass(frozen=True)
class VocoderConfig(Config):
    """`tracker` finds the pitch that a source-filter generator takes; a HiFi-GAN has none, but a `block_type`."""

    mel: MelConfig
    generator: SourceFilterConfig | DecoderConfig
    tracker: str | None = None
    block_type: int = 1

    def __post_init__(self) -> None:
        mel, rate = self.mel, self.generator.sample_rate
        is_sane = 8_000 <= rate <= 96_000 and 2 <= mel.bands <= 512 and mel.hop <= mel.fft <= 8192
        fits = rate == mel.rate == mel.hop * FRAME_RATE
        if not (is_sane and fits) or bool(self.tracker) == isinstance(self.generator, DecoderConfig):
            raise ValueError("the generator does not fit its mel settings")

    @property
    def sample_rate(self) -> int:
        return self.mel.rate


def _smoothing(mel: MelConfig, bands: int) -> Tensor:
    """Weights [mel bands, envelope bands] that average over the harmonics near each envelope band."""
    centres = mel.corners()[1:-1]
    closeness = -0.5 * ((centres[:, None] - band_centres(bands, mel.rate)) / _SMOOTHING_HZ) ** 2
    return torch.from_numpy(closeness).float().softmax(0)


class _SourceFilterGenerator(nn.Module):
    """Its envelopes are corrections to the smoothed mel, so it is intelligible before any training."""

    smoothing: Tensor

    def __init__(self, config: SourceFilterConfig, mel: MelConfig) -> None:
        super().__init__()
        self.entry = nn.Linear(mel.bands + 2, config.width)
        blocks = (ConvNextBlock(config.width) for _ in range(config.blocks))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(config.width))
        self.to_envelopes = nn.Linear(config.width, 2 * config.bands)
        nn.init.zeros_(self.to_envelopes.weight)
        self.source_filter = SourceFilter(config.sample_rate, config.bands)
        self.register_buffer("smoothing", _smoothing(mel, config.bands), persistent=False)

    def forward(self, sound: Acoustics, phase: Tensor, noise: Noise) -> Tensor:
        prosody = torch.stack([2 * torch.log2(sound.f0 / REFERENCE_HZ), 2 * sound.voiced - 1], dim=-1)
        hidden = self.body(self.entry(torch.cat([(sound.mel - _CENTRE) / _SPREAD, prosody], dim=-1)).float())
        with full_precision(hidden.device):
            level = (sound.mel.clamp(-12, 6).exp() @ self.smoothing).log() + 4
            envelopes = self.to_envelopes(hidden.float()) + level.repeat(1, 1, 2)
        return self.source_filter(envelopes, sound.f0, sound.voiced, phase, noise)


class Vocoder(nn.Module):
    """A frame changes the sound at most `context_frames` away. `margin` frames at each end are used up by `render`."""

    config: VocoderConfig

    def __init__(self, config: VocoderConfig) -> None:
        super().__init__()
        self.config = config
        self.generator: UnpaddedHifiGan | _SourceFilterGenerator
        if isinstance(config.generator, DecoderConfig):
            self.generator = UnpaddedHifiGan(config.generator, config.mel.bands, config.block_type)
            self.margin = self.context_frames = self.generator.margin
        else:
            self.generator = _SourceFilterGenerator(config.generator, config.mel)
            self.margin, self.context_frames = 0, 3 * config.generator.blocks + 6

    def render(self, sound: Acoustics, phase: Tensor, noise: Noise) -> Tensor:
        """[batch, (frames − 2 · margin) · hop]."""
        if isinstance(self.generator, UnpaddedHifiGan):
            return self.generator(((sound.mel - _CENTRE) / _SPREAD).mT)
        return self.generator(sound, phase, noise)

    def forward(self, sound: Acoustics, phase: Tensor, noise: Noise) -> Tensor:
        """[batch, frames · hop]. The first and last frames stand in for the missing context."""
        mel = functional.pad(sound.mel.mT, (self.margin, self.margin), mode="replicate").mT
        return self.render(Acoustics(mel, sound.f0, sound.voiced), phase, noise)
