"""What a voice's network is given, and what it must offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..core.devices import to_device
from ..core.errors import MenuraError

# Gives a random draw shaped like its argument. `torch.zeros_like` is the silent one.
Noise = Callable[[Tensor], Tensor]
_STREAMS = ("content", "f0", "voiced", "energy")


def gaussian_noise(generator: torch.Generator, scale: float = 1.0) -> Noise:
    def draw(like: Tensor) -> Tensor:
        return scale * torch.randn(like.shape, generator=generator, device=generator.device).to(like.device)

    return draw


@dataclass(frozen=True)
class Frames:
    """Streams at 100 frames a second.

    content  [batch, frames, width]
    f0       [batch, frames]  Hz; in unvoiced frames 0 or interpolated, by the voice's convention
    voiced   [batch, frames]  1 or 0
    energy   [batch, frames]  ln RMS, relative to levelled speech
    speaker  [batch]
    phase    [batch]          the excitation's phase before the first frame, in cycles
    """

    content: Tensor
    f0: Tensor
    voiced: Tensor
    energy: Tensor
    speaker: Tensor
    phase: Tensor

    def at(self, places: Tensor) -> "Frames":
        """Only the frames listed in `places` [batch, count]."""
        streams = {name: getattr(self, name).gather(1, places) for name in ("f0", "voiced", "energy")}
        return replace(self, content=self.content.take_along_dim(places[..., None], dim=1), **streams)

    def between(self, start: int, stop: int | None) -> "Frames":
        """`phase` stays as it is."""
        return replace(self, **{name: getattr(self, name)[:, start:stop] for name in _STREAMS})

    @classmethod
    def joined(cls, batches: Sequence["Frames"]) -> "Frames":
        return cls(*(torch.cat([getattr(batch, item.name) for batch in batches]) for item in fields(cls)))

    def to(self, device: torch.device) -> "Frames":
        return Frames(*(to_device(getattr(self, item.name), device) for item in fields(self)))


class Synthesizer(nn.Module, ABC):
    """The network of a voice. A subclass annotates `config` with a Config that has `sample_rate` and
    `content_width`, and is built from that alone."""

    config: Any
    # Frames on each side that can change a frame's sound. An even number.
    context_frames = 40
    # Frames that analysis mirrors beyond a source's ends, and that a tile takes from its neighbours.
    analysis_margin, analysis_context = 20, 50
    # Frames that a live conversion takes at a time, unless it is told otherwise. An even number.
    live_frames = 24
    max_speakers = 1
    # Whether `f0` may be 0 in unvoiced frames, rather than interpolated.
    takes_zero_pitch = False
    # Whether the mean of two related voices' weights is a voice.
    can_blend = True
    # Whether it is sampled in steps, and so uses those ConvertSettings.
    is_diffusion = False

    @property
    def live_context(self) -> int:
        """The frames of the past that a live conversion renders again in each step."""
        return self.context_frames

    @property
    def title(self) -> str:
        """What a voice's card calls its kind, if not by its recipe."""
        return ""

    @abstractmethod
    def forward(self, frames: Frames, noise: Noise, wanted: range | None = None) -> Tensor:
        """[batch, frames · hop], or only the `wanted` frames of that. Every random draw comes from `noise`."""

    def convert(self, frames: Frames, noise: Noise, wanted: range, settings: Any, draft: Tensor | None) -> Tensor:
        """As `forward`, for a network that also uses the ConvertSettings or a draft's audio."""
        return self(frames, noise, wanted)

    def check_converts(self, name: str, has_draft: bool) -> None:
        """Refuse a conversion that the voice `name` cannot make."""
        if has_draft:
            raise MenuraError(f"The voice '{name}' takes no draft; only diffusion voices do. Leave the draft out.")

    def fits(self, has_content: bool, has_pitch: bool) -> bool:
        """Whether a stored voice's inputs are ones that this network can have been trained on."""
        return has_content

    def merge_speakers(self, weights: Mapping[int, float]) -> None:
        """Make speaker 0 the weighted mean of these speakers."""


def crop(audio: Tensor, wanted: range | None, hop: int) -> Tensor:
    return audio[:, wanted.start * hop : wanted.stop * hop] if wanted else audio
