"""Spoiling the energy that a voice is trained on, as other speakers, rooms and noise will.

The voice then takes the fine course of loudness from the content, in its own speaker's way.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ...audio.spectra import smoothing_window
from ..step import Step

_WOBBLE, _WOBBLE_FRAMES = 1.2, 15
_TAIL_FRAMES, _SLOWEST_DECAY_FRAMES, _MOST_TAIL = 30, 6, 0.6
_QUIETEST_FLOOR, _LOUDEST_FLOOR = -7.0, -2.5


def roughened(energy: Tensor, step: Step) -> Tensor:
    """[batch, frames] of ln RMS, with a slow wobble of about 3 dB, a room's tail and a floor of noise."""
    decay, tail_share, floor = step.uniform(3, 1).unbind(1)
    window = smoothing_window(_WOBBLE_FRAMES, energy.device)
    wobble = (_past(step.noise(energy), _WOBBLE_FRAMES, "circular") * window).sum(-1)
    power = (2 * (energy + _WOBBLE * wobble)).exp()
    ages = torch.arange(_TAIL_FRAMES - 1, -1, -1, device=energy.device)
    response = (-ages / (1 + (_SLOWEST_DECAY_FRAMES - 1) * decay)).softmax(-1)
    tail = (_past(power, _TAIL_FRAMES, "replicate") * response[:, None]).sum(-1)
    noise = (2 * (_QUIETEST_FLOOR + (_LOUDEST_FLOOR - _QUIETEST_FLOOR) * floor.sqrt())).exp()
    return (torch.lerp(power, tail, _MOST_TAIL * tail_share.square()) + noise).log() / 2


def _past(values: Tensor, frames: int, padding: str) -> Tensor:
    """Each frame with those before it, [batch, frames, `frames`]."""
    return functional.pad(values, (frames - 1, 0), padding).unfold(-1, frames, 1)
