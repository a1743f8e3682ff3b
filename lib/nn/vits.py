"""VITS, a conditional variational autoencoder: its posterior encoder and flow. A family adds a prior and a decoder.

Tensors are [batch, channels, frames]; masks [batch, 1, frames]; speakers [batch, speaker width, 1].
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from .synthesizer import Frames, Noise, Synthesizer

_KERNEL = 5


class WaveNet(nn.Module):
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
        self.stack = WaveNet(width, layers, speaker_width)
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
        self.stack = WaveNet(width, layers, speaker_width)
        self.to_shift = nn.Conv1d(width, latent // 2, 1)
        for parameter in self.to_shift.parameters():
            nn.init.zeros_(parameter)

    def forward(self, latent: Tensor, mask: Tensor, speaker: Tensor, sign: int) -> Tensor:
        fixed, moving = latent.chunk(2, dim=1)
        shift = self.to_shift(self.stack(self.entry(fixed) * mask, mask, speaker))
        return torch.cat([fixed, (moving + sign * shift) * mask], dim=1)


class CouplingFlow(nn.Module):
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


class Decoder(Protocol):
    def __call__(
        self, latent: Tensor, speaker: Tensor, f0: Tensor, start: Tensor, noise: Noise, wanted: range | None = None
    ) -> Tensor:
        """The audio [batch, frames · hop], or just the `wanted` frames of that, at their cost. `f0` is 0 in unvoiced
        frames, and `start` is Frames.phase. Every random draw comes from `noise`, with the batch as its first axis."""


class VitsSynthesizer(Synthesizer):
    """Everything that conversion needs. `temperature` scales the prior's spread."""

    context_frames = 100
    temperature: ClassVar[float]
    speakers: nn.Embedding
    prior: nn.Module
    flow: CouplingFlow
    decoder: Decoder

    def predict(self, frames: Frames, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The prior's mean and ln σ, [batch, latent, frames]."""
        return self.prior(frames, mask)

    def decode(
        self, latent: Tensor, speaker: Tensor, frames: Frames, noise: Noise, wanted: range | None = None
    ) -> Tensor:
        return self.decoder(latent, speaker, frames.f0, frames.phase, noise, wanted)

    def forward(self, frames: Frames, noise: Noise, wanted: range | None = None) -> Tensor:
        """[batch, frames · hop], or the `wanted` frames of that: sample the prior, invert the flow, decode."""
        mask = torch.ones_like(frames.f0)[:, None]
        speaker = self.speakers(frames.speaker)[..., None]
        mean, log_scale = self.predict(frames, mask)
        drawn = mean + self.temperature * log_scale.exp() * noise(mean)
        return self.decode(self.flow.from_prior(drawn, mask, speaker), speaker, frames, noise, wanted)

    def merge_speakers(self, weights: Mapping[int, float]) -> None:
        """In every table of speakers, since a prior may have one of its own."""
        for name, table in self.named_modules():
            if isinstance(table, nn.Embedding) and "speaker" in name:
                table.weight.data[0] = torch.tensor(list(weights.values())) @ table.weight[list(weights)]


@dataclass(frozen=True)
class Reconstruction:
    """`audio` is [batch, segment frames · hop], and so is `twin`, the same latents decoded with other noise and no
    gradient. The others are [batch, latent, frames]."""

    audio: Tensor
    flowed: Tensor
    posterior_log_scale: Tensor
    prior_mean: Tensor
    prior_log_scale: Tensor
    twin: Tensor | None = None


class VitsGenerator(nn.Module):
    """The synthesizer with the posterior encoder that trains it."""

    def __init__(self, synthesizer: VitsSynthesizer, bins: int, posterior_layers: int) -> None:
        super().__init__()
        self.synthesizer, config = synthesizer, synthesizer.config
        self.posterior = PosteriorEncoder(bins, config.width, config.latent, posterior_layers, config.speaker_width)

    def forward(
        self, frames: Frames, spectrogram: Tensor, mask: Tensor, segment: Tensor, noise: Noise, twins: bool = False
    ) -> Reconstruction:
        """Encode every frame, but decode only those listed in `segment` [batch, segment frames]:
        the decoder costs far more than the rest. `spectrogram` is [batch, bins, frames]."""
        parts = self.synthesizer
        speaker = parts.speakers(frames.speaker)[..., None]
        mean, log_scale = self.posterior(spectrogram, mask, speaker)
        latent = (mean + log_scale.exp() * noise(mean)) * mask
        piece = latent.take_along_dim(segment[:, None], dim=2)
        audio = parts.decode(piece, speaker, frames.at(segment), noise)
        with torch.no_grad():
            twin = parts.decode(piece, speaker, frames.at(segment), noise) if twins else None
        flowed = parts.flow.to_prior(latent, mask, speaker)
        return Reconstruction(audio, flowed, log_scale, *parts.predict(frames, mask), twin)
