"""Which frames a flow model is shown. Masks are [batch, frames] and True where hidden.

They are made on the device without reading anything back, so counts are compared with ranks instead of looped over.
"""

import math

import torch
from torch import Tensor

from ..step import Step

_WHOLLY_HIDDEN = 0.1


def _ranks(scores: Tensor) -> Tensor:
    return scores.argsort(-1).argsort(-1)


def infill_mask(step: Step, frames: int, span: int, fewest: float = 0.7, most: float = 1.0) -> Tensor:
    """⌊f · frames / span⌋ spans with distinct starts, at least one, for f between `fewest` and `most`."""
    span = min(span, frames)
    count = ((fewest + (most - fewest) * step.uniform(1)) * frames / span).floor().clamp_min(1)
    starts = (_ranks(step.uniform(frames - span + 1)) < count).float()
    return torch.max_pool1d(torch.nn.functional.pad(starts, (span - 1, span - 1)), span, 1) > 0


def training_infill_mask(step: Step, frames: int, span: int) -> Tensor:
    return infill_mask(step, frames, span) | (step.uniform(1) < _WHOLLY_HIDDEN)


def inpainting_mask(step: Step, frames: int, most: int) -> Tensor:
    """Equally often: k holes of distinct lengths up to frames / k; everything; or an end of any length."""
    most = min(most, math.isqrt(frames))
    count = 1 + (step.uniform(1) * most).long()
    places = torch.arange(frames, device=count.device)
    lengths = 1 + (step.uniform(frames) + (places >= frames // count)).argsort(-1)[:, :most]
    starts = (step.uniform(most) * (frames - lengths + 1)).long()
    inside = (places >= starts[..., None]) & (places < (starts + lengths)[..., None])
    holes = (inside & (places[:most] < count)[..., None]).any(1)
    kind, end = (step.uniform(1) * 3).long(), places >= (step.uniform(1) * frames).long()
    return torch.where(kind == 0, holes, (kind == 1) | end)
