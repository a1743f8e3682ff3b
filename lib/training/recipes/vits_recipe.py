"""What the recipes with a posterior, a flow and a prior have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from ...core.devices import uploaded
from ...losses.divergence import kl_loss
from ...models.frames import gaussian_noise
from ...models.vits import LatentSynthesizer, VitsGenerator
from ..recipe import Objective
from ..step import Step
from .choices import WAVEFORM_TERMS
from .voice_recipe import Batch, VoiceRecipe

LACKING_PARTS = "A voice has no posterior encoder or critics, so those start from nothing. Its run has both."
LOSS_WEIGHTS = WAVEFORM_TERMS | {"mel": 45.0, "kl": 1.0, "adversarial": 1.0, "features": 2.0}


class VitsRecipe(VoiceRecipe):
    """A step encodes `window_frames` of each example and decodes `segment_frames` of those."""

    generator: VitsGenerator
    segment_frames: int
    adamw: ClassVar = {"betas": (0.8, 0.99), "eps": 1e-9, "weight_decay": 0.01}

    @property
    def synthesizer(self) -> LatentSynthesizer:
        return self.generator.synthesizer

    @abstractmethod
    def spectrogram(self, audio: Tensor) -> Tensor:
        """What the posterior sees of [batch, samples]: [batch, bins, frames]."""

    def validate(self) -> dict[str, float]:
        """With the held-out KL, which rises when the prior learns its training clips by heart."""
        noise, divergences = gaussian_noise(torch.Generator().manual_seed(0)), []
        for batch in self.held_out_batches():
            mask = torch.ones_like(batch.frames.f0)[:, None]
            # Only the latents matter, so a single frame is decoded.
            segment = torch.zeros_like(batch.frames.speaker)[:, None]
            result = self.generator(batch.frames, self.spectrogram(batch.audio), mask, segment, noise)
            divergences.append(kl_loss(result, mask).expand(len(mask)))
        return super().validate() | {"kl": float(torch.cat(divergences).mean())}

    def objectives(self, batch: Batch, step: Step) -> Iterator[Objective]:
        window, length = self.window_frames, self.segment_frames
        segment = uploaded(step.integers(window - length + 1)[:, None] + torch.arange(length), self.host.device)
        real = batch.audio.unflatten(1, (window, -1)).take_along_dim(segment[..., None], dim=1).flatten(1)
        mask = torch.ones_like(batch.frames.f0)[:, None]
        frames = self.thinned(batch.frames, step)
        result = self.generator(frames, self.spectrogram(batch.audio), mask, segment, step.noise)
        yield from self.waveform_losses.objectives(real, result.audio, step, kl=kl_loss(result, mask))
