"""A flow voice: diffusion over acoustic frames, and then a vocoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor, nn

from ..audio.spectra import LogMel
from .acoustics import AcousticCoder, Acoustics, AcousticScale
from .diffusion import OBJECTIVES
from .flow_field import FlowField, Sampling
from .frames import Frames, Noise
from .vocoder import Vocoder, VocoderConfig

_USUAL = Sampling()


@dataclass(frozen=True)
class FlowConfig:
    """`tasks` are what it was trained for. A model of another encoder's latents, divided by `latent_scale`,
    has no `scale` and no `vocoder`."""

    sample_rate: int
    objective: str
    tasks: Sequence[str]
    channels: int
    conditions: Mapping[str, int]
    width: int
    dilations: Sequence[int]
    scale: AcousticScale | None = None
    vocoder: VocoderConfig | None = None
    latent_scale: float = 1.0

    def __post_init__(self) -> None:
        for name, kind in (("scale", AcousticScale), ("vocoder", VocoderConfig)):
            if isinstance(stored := getattr(self, name), dict):
                object.__setattr__(self, name, kind(**stored))
        if self.objective not in OBJECTIVES or len(self.dilations) > 64 or max(self.dilations) > 64:
            raise ValueError("the network's objective or size makes no sense")
        if self.vocoder and (not self.scale or self.vocoder.mel != self.scale.mel):
            raise ValueError("its vocoder has other mel settings")
        if self.scale and (self.scale.channels, self.scale.mel.rate) != (self.channels, self.sample_rate):
            raise ValueError("its mel settings do not fit its network")

    @property
    def content_width(self) -> int:
        return self.conditions.get("content", 0)


class FlowSynthesizer(nn.Module):
    def __init__(self, config: FlowConfig) -> None:
        super().__init__()
        self.config = config
        self.field = FlowField(config.objective, config.channels, config.width, config.dilations, config.conditions)
        if config.scale:
            self.coder, self.log_mel = AcousticCoder(config.scale), LogMel(config.scale.mel)
        if config.vocoder:
            self.vocoder = Vocoder(config.vocoder)

    @property
    def context_frames(self) -> int:
        """Each step of sampling hears further, but ever more faintly. An even number."""
        return (self.field.reach + self.vocoder.context_frames + 1) // 2 * 2

    def use_vocoder(self, vocoder: Vocoder) -> None:
        self.config, self.vocoder = replace(self.config, vocoder=vocoder.config), vocoder

    def packed(self, audio: Tensor, frames: Frames) -> Tensor:
        return self.coder.pack(Acoustics(self.log_mel(audio).mT, frames.f0, frames.voiced))

    def conditions(self, frames: Frames) -> dict[str, Tensor]:
        pitch, loudness = self.coder.prosody(frames.f0, frames.voiced), frames.energy[..., None] / 2 + 0.5
        return {"content": frames.content, "pitch": pitch, "loudness": loudness}

    def predict(self, frames: Frames, noise: Noise, sampling: Sampling, draft: Tensor | None = None) -> Acoustics:
        """The given pitch is kept, being exact. `draft` is audio [batch, frames · hop] to start from."""
        start = None if draft is None else self.packed(draft, frames)
        drawn = self.field.sample(frames.f0.shape, self.conditions(frames), sampling, noise, start)
        return Acoustics(self.coder.unpack(drawn).mel, frames.f0, frames.voiced)

    def forward(
        self,
        frames: Frames,
        noise: Noise,
        wanted: range | None = None,
        sampling: Sampling = _USUAL,
        draft: Tensor | None = None,
    ) -> Tensor:
        """[batch, frames · hop], or the `wanted` frames of that."""
        audio = self.vocoder(self.predict(frames, noise, sampling, draft), frames.phase, noise)
        hop = self.vocoder.config.mel.hop
        return audio[:, wanted.start * hop : wanted.stop * hop] if wanted else audio
