"""RVC's form of VITS, whose prior takes content and pitch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from torch import Tensor, nn
from torch.nn import functional

from ...audio.sound import FRAME_RATE
from ...core.settings import Config
from ...nn.attention import PITCH_BINS, EncoderLayer, pitch_bins
from ...nn.hifigan import Decoder, DecoderConfig
from ...nn.synthesizer import Frames, Noise
from ...nn.vits import CouplingFlow, VitsSynthesizer


@dataclass(frozen=True)
class RvcConfig(Config):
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
        if not (1 <= self.layers <= 64 and 1 <= self.heads <= 64 and self.width % self.heads == 0):
            raise ValueError("the prior's size is out of range")
        if self.decoder.hop * 100 != self.sample_rate or not 8_000 <= self.sample_rate <= 96_000:
            raise ValueError(f"a hop of {self.decoder.hop} does not fit {self.sample_rate} Hz")

    @property
    def version(self) -> str | None:
        """None for a fork's voice, which has another encoder."""
        return {256: "v1", 768: "v2"}.get(self.content_width)


class PriorEncoder(nn.Module):
    def __init__(self, config: RvcConfig) -> None:
        super().__init__()
        self.from_content = nn.Linear(config.content_width, config.width)
        self.from_pitch = nn.Embedding(PITCH_BINS, config.width) if config.pitched else None
        if self.from_pitch is not None:
            # At the default scale, the pitch would drown the content early in training.
            nn.init.normal_(self.from_pitch.weight, std=0.02)
        sizes = (config.width, config.feed_forward, config.heads, config.kernel)
        self.layers = nn.ModuleList(EncoderLayer(*sizes) for _ in range(config.layers))
        self.to_gaussian = nn.Conv1d(config.width, 2 * config.latent, 1)

    def forward(self, content: Tensor, f0: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, frames, content width] and Hz [batch, frames] to mean and ln σ, [batch, latent, frames]."""
        hidden = self.from_content(content)
        if self.from_pitch is not None:
            hidden = hidden + self.from_pitch(pitch_bins(f0))
        hidden = functional.leaky_relu(hidden * math.sqrt(hidden.shape[-1]), 0.1).mT * mask
        for layer in self.layers:
            hidden = layer(hidden, mask)
        mean, log_scale = (self.to_gaussian(hidden) * mask).chunk(2, dim=1)
        return mean, log_scale


class RvcSynthesizer(VitsSynthesizer):
    # RVC voices are tuned by ear at this spread; at the full one they sound rough.
    temperature = 0.66666
    # RVC WebUI pads by a second, and its voices are used to that.
    analysis_margin = analysis_context = FRAME_RATE
    takes_zero_pitch = True
    config: RvcConfig

    def __init__(self, config: RvcConfig) -> None:
        super().__init__()
        self.config, self.max_speakers = config, config.speakers
        self.speakers = nn.Embedding(config.speakers, config.speaker_width)
        self.prior = PriorEncoder(config)
        self.flow = CouplingFlow(config.latent, config.width, config.speaker_width)
        self.decoder = Decoder(config.decoder, config.sample_rate, config.latent, config.speaker_width, config.pitched)

    @property
    def title(self) -> str:
        return f"RVC {self.config.version or ''}".strip()

    def predict(self, frames: Frames, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.prior(frames.content, frames.f0, mask)

    def decode(
        self, latent: Tensor, speaker: Tensor, frames: Frames, noise: Noise, wanted: range | None = None
    ) -> Tensor:
        return self.decoder(latent, speaker, frames.f0, frames.phase, noise, wanted)

    def fits(self, has_content: bool, has_pitch: bool) -> bool:
        return has_content and has_pitch == self.config.pitched

    def merge_speakers(self, weights: Mapping[int, float]) -> None:
        """The other rows are dropped: other programs offer every row of the table as a speaker."""
        super().merge_speakers(weights)
        self.speakers = nn.Embedding.from_pretrained(self.speakers.weight[:1].clone())
        self.config, self.max_speakers = replace(self.config, speakers=1), 1
