"""The quick voice's network: the source-filter decoder straight on the content features."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from ...audio.spectra import smoothing_window
from ...core.devices import full_precision
from ...nn.source_filter import SourceFilterSynthesizer
from ...nn.synthesizer import Frames

# Wider than a formant, and narrower than the spectrum's tilt.
_BLURRED_BANDS = 25


class QuickSynthesizer(SourceFilterSynthesizer):
    def envelopes(self, frames: Frames) -> Tensor:
        """A network that minimises a distance predicts the mean of all that might be meant, whose formants are too
        shallow and whose consonants too soft. The periodic envelope p gains sharpening · (p − p blurred over bands)."""
        config, content = self.config, frames.content
        if config.content_gain:
            # Retrieval averages vectors and so shortens them, and a short one comes out mumbled.
            content = content * (config.content_gain * (content.square().mean(-1, keepdim=True) + 1e-6).rsqrt())
        envelopes = super().envelopes(replace(frames, content=content))
        if not (config.sharpening or config.consonant_lift):
            return envelopes
        periodic, aperiodic = envelopes.chunk(2, dim=-1)
        with full_precision(envelopes.device):
            padded = functional.pad(periodic, (_BLURRED_BANDS // 2,) * 2, "replicate")
            blurred = padded.unfold(-1, _BLURRED_BANDS, 1) @ smoothing_window(_BLURRED_BANDS, envelopes.device)
        lift = config.consonant_lift * (1 - frames.voiced[..., None])
        return torch.cat([periodic + config.sharpening * (periodic - blurred), aperiodic + lift], dim=-1)
