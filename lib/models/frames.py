"""What every synthesizer is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from ..core.devices import uploaded

# Gives a random draw shaped like its argument. `torch.zeros_like` is the silent one.
Noise = Callable[[Tensor], Tensor]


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

    @classmethod
    def joined(cls, batches: Sequence["Frames"]) -> "Frames":
        return cls(*(torch.cat([getattr(batch, item.name) for batch in batches]) for item in fields(cls)))

    def to(self, device: torch.device) -> "Frames":
        return Frames(*(uploaded(getattr(self, item.name), device) for item in fields(self)))
