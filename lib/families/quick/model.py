"""The quick voice's network: the source-filter decoder straight on the content features."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...audio.spectra import smoothing_window
from ...core.devices import full_precision
from ...nn.source_filter import SourceFilterConfig, SourceFilterSynthesizer, band_centres
from ...nn.synthesizer import Frames

# Both are wider than a formant, and narrower than the spectrum's tilt.
_BLURRED_BANDS, _BLUR_HZ = 25, 600


class QuickSynthesizer(SourceFilterSynthesizer):
    blur: Tensor

    def __init__(self, config: SourceFilterConfig) -> None:
        super().__init__(config)
        hertz = band_centres(config.bands, config.sample_rate)
        weights = np.exp(-0.5 * ((hertz[:, None] - hertz) / _BLUR_HZ) ** 2) * np.gradient(hertz)[:, None]
        self.register_buffer("blur", torch.from_numpy(weights / weights.sum(0)).float(), persistent=False)

    def envelopes(self, frames: Frames) -> Tensor:
        """A network that minimises a distance predicts the mean of all that might be meant, whose formants are too
        shallow and whose consonants too soft. Each envelope e gains contrast · (e − e blurred over hertz), and the
        periodic one sharpening · (e − e blurred over bands)."""
        config, content = self.config, frames.content
        if config.content_gain:
            # Retrieval averages vectors and so shortens them, and a short one comes out mumbled.
            content = content * (config.content_gain * (content.square().mean(-1, keepdim=True) + 1e-6).rsqrt())
        envelopes = super().envelopes(replace(frames, content=content))
        if not (config.sharpening or config.contrast or config.consonant_lift):
            return envelopes
        with full_precision(envelopes.device):
            periodic, aperiodic = (one + config.contrast * (one - one @ self.blur) for one in envelopes.chunk(2, -1))
            padded = functional.pad(periodic, (_BLURRED_BANDS // 2,) * 2, "replicate")
            blurred = padded.unfold(-1, _BLURRED_BANDS, 1) @ smoothing_window(_BLURRED_BANDS, envelopes.device)
        lift = config.consonant_lift * (1 - frames.voiced[..., None])
        return torch.cat([periodic + config.sharpening * (periodic - blurred), aperiodic + lift], dim=-1)
