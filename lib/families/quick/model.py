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

# Wider than a formant, and narrower than the spectrum's tilt.
_BLURRED_BANDS = 25
# The cut is whole up to the first, and gone by the second.
_ROUGH_HZ = (1_000, 2_000)


class QuickSynthesizer(SourceFilterSynthesizer):
    live_frames = 10
    is_low: Tensor

    def __init__(self, config: SourceFilterConfig) -> None:
        super().__init__(config)
        is_low = np.interp(band_centres(config.bands, config.sample_rate), _ROUGH_HZ, (1, 0))
        self.register_buffer("is_low", torch.from_numpy(is_low).float(), persistent=False)

    @property
    def live_context(self) -> int:
        """Earlier frames move a trained voice's envelopes by about 0.02 dB."""
        return 20

    def envelopes(self, frames: Frames) -> Tensor:
        """A network that minimises a distance predicts the mean of all that might be meant, whose formants are too
        shallow and whose consonants too soft. The periodic envelope p gains sharpening · (p − p blurred over bands).
        It also renders as noise whatever of the low harmonics it cannot predict, and that sounds rough."""
        config, content = self.config, frames.content
        if config.content_gain:
            # Retrieval averages vectors and so shortens them, and a short one comes out mumbled.
            content = content * (config.content_gain * (content.square().mean(-1, keepdim=True) + 1e-6).rsqrt())
        envelopes = super().envelopes(replace(frames, content=content))
        if not (config.sharpening or config.consonant_lift or config.roughness_cut):
            return envelopes
        periodic, aperiodic = envelopes.chunk(2, dim=-1)
        with full_precision(envelopes.device):
            padded = functional.pad(periodic, (_BLURRED_BANDS // 2,) * 2, "replicate")
            blurred = padded.unfold(-1, _BLURRED_BANDS, 1) @ smoothing_window(_BLURRED_BANDS, envelopes.device)
        voiced = frames.voiced[..., None]
        lift = config.consonant_lift * (1 - voiced) - config.roughness_cut * voiced * self.is_low
        return torch.cat([periodic + config.sharpening * (periodic - blurred), aperiodic + lift], dim=-1)
