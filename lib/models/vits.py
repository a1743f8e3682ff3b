"""VITS, a conditional variational autoencoder, and RVC's form of it, whose prior hears content and pitch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .frames import Frames, Noise
from .hifigan import Decoder, DecoderConfig
from .latent import Flow, PosteriorEncoder
from .prior import PriorEncoder


@dataclass(frozen=True)
class VitsConfig:
    sample_rate: int
    content_width: int
    decoder: DecoderConfig
    pitched: bool = True
    latent: int = 192
    width: int = 192
    feed_forward: int = 768
    heads: int = 2
    layers: int = 6
    kernel: int = 3
    speakers: int = 1
    speaker_width: int = 256

    def __post_init__(self) -> None:
        if isinstance(self.decoder, dict):
            object.__setattr__(self, "decoder", DecoderConfig(**self.decoder))
        if not (1 <= self.layers <= 64 and 1 <= self.heads <= 64 and self.width % self.heads == 0):
            raise ValueError("the prior's size is out of range")
        if self.decoder.hop * 100 != self.sample_rate or not 8_000 <= self.sample_rate <= 96_000:
            raise ValueError(f"a hop of {self.decoder.hop} does not fit {self.sample_rate} Hz")


class LatentSynthesizer(nn.Module, ABC):
    """Everything that conversion needs. `temperature` scales the prior's spread."""

    context_frames = 100
    temperature: ClassVar[float]
    config: Any
    speakers: nn.Embedding
    flow: Flow

    @abstractmethod
    def predict(self, frames: Frames, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The prior's mean and ln σ, [batch, latent, frames]."""

    @abstractmethod
    def decode(
        self, latent: Tensor, speaker: Tensor, frames: Frames, noise: Noise, wanted: range | None = None
    ) -> Tensor:
        """[batch, latent, frames] and the speaker's vector [batch, speaker width, 1] to [batch, frames · hop]."""

    def forward(self, frames: Frames, noise: Noise, wanted: range | None = None) -> Tensor:
        """[batch, frames · hop], or the `wanted` frames of that: sample the prior, invert the flow, decode."""
        mask = torch.ones_like(frames.f0)[:, None]
        speaker = self.speakers(frames.speaker)[..., None]
        mean, log_scale = self.predict(frames, mask)
        drawn = mean + self.temperature * log_scale.exp() * noise(mean)
        return self.decode(self.flow.from_prior(drawn, mask, speaker), speaker, frames, noise, wanted)


class VitsSynthesizer(LatentSynthesizer):
    # RVC voices are tuned by ear at this spread; at the full one they sound rough.
    temperature = 0.66666
    config: VitsConfig

    def __init__(self, config: VitsConfig) -> None:
        super().__init__()
        self.config = config
        self.speakers = nn.Embedding(config.speakers, config.speaker_width)
        self.prior = PriorEncoder(
            content_width=config.content_width,
            width=config.width,
            latent=config.latent,
            feed_forward=config.feed_forward,
            heads=config.heads,
            layers=config.layers,
            kernel=config.kernel,
            pitched=config.pitched,
        )
        self.flow = Flow(config.latent, config.width, config.speaker_width)
        self.decoder = Decoder(config.decoder, config.sample_rate, config.latent, config.speaker_width, config.pitched)

    def predict(self, frames: Frames, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.prior(frames.content, frames.f0, mask)

    def decode(
        self, latent: Tensor, speaker: Tensor, frames: Frames, noise: Noise, wanted: range | None = None
    ) -> Tensor:
        return self.decoder(latent, speaker, frames.f0, frames.phase, noise, wanted)


@dataclass(frozen=True)
class Reconstruction:
    """`audio` is [batch, segment frames · hop]; the others are [batch, latent, frames]."""

    audio: Tensor
    flowed: Tensor
    posterior_log_scale: Tensor
    prior_mean: Tensor
    prior_log_scale: Tensor


class VitsGenerator(nn.Module):
    """The synthesizer with the posterior encoder that trains it."""

    def __init__(self, synthesizer: LatentSynthesizer, bins: int, posterior_layers: int) -> None:
        super().__init__()
        self.synthesizer, config = synthesizer, synthesizer.config
        self.posterior = PosteriorEncoder(bins, config.width, config.latent, posterior_layers, config.speaker_width)

    def forward(
        self, frames: Frames, spectrogram: Tensor, mask: Tensor, segment: Tensor, noise: Noise
    ) -> Reconstruction:
        """Encode every frame, but decode only those listed in `segment` [batch, segment frames]:
        the decoder costs far more than the rest. `spectrogram` is [batch, bins, frames]."""
        parts = self.synthesizer
        speaker = parts.speakers(frames.speaker)[..., None]
        mean, log_scale = self.posterior(spectrogram, mask, speaker)
        latent = (mean + log_scale.exp() * noise(mean)) * mask
        piece = latent.take_along_dim(segment[:, None], dim=2)
        audio = parts.decode(piece, speaker, frames.at(segment), noise)
        flowed = parts.flow.to_prior(latent, mask, speaker)
        return Reconstruction(audio, flowed, log_scale, *parts.predict(frames, mask))
