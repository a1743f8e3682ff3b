"""Steadying the content and the loudness within held notes, where an encoder that knows only speech finds syllables."""

import torch
from torch import Tensor
from torch.nn import functional

from ..audio.level import SPEECH_RMS
from ..audio.spectra import smoothing_window
from ..core.devices import known_to_be_zero
from ..features.filters import moving_max, moving_mean, moving_min, upsampled, windows

_HELD_FRAMES = 61
# 4 dB, as a natural logarithm.
_ENERGY_RANGE = 0.46
# 3 semitones, likewise, which leaves room for vibrato.
_PITCH_RANGE = 0.17
_FADE_FRAMES = 9
# How many frames to each side `steadied` looks.
CONTENT_REACH = 22
# The standard deviation of the window over which a level is measured.
_LEVEL_FRAMES = 2.5
_MOST_GAIN = 10
# How many frames to each side `levelled` looks.
LEVEL_REACH = 10


def held_weight(f0: Tensor, energy: Tensor) -> Tensor:
    """[frames]: 1 inside 0.6 s or more of level pitch and energy, fading to 0 at the ends of that."""
    both = torch.stack([energy, f0.clamp_min(1).log()])
    energy_range, pitch_range = moving_max(both, _HELD_FRAMES) - moving_min(both, _HELD_FRAMES)
    centres = (energy_range < _ENERGY_RANGE) & (pitch_range < _PITCH_RANGE) & (f0 > 0)
    return moving_mean(moving_max(centres.float(), _HELD_FRAMES // 2 + 1), _FADE_FRAMES)


def steadied(content: Tensor, held: Tensor) -> Tensor:
    """Move [batch, frames, width] by `held` [batch, frames] to its moving average over the held frames."""
    if known_to_be_zero(held):
        return content
    weights, window = held[..., None], smoothing_window(2 * CONTENT_REACH + 1, content.device)[None, None]

    def smoothed(values: Tensor) -> Tensor:
        rows = functional.conv1d(values.mT.flatten(0, 1)[:, None], window, padding=CONTENT_REACH)
        return rows.reshape(values.mT.shape).mT

    return torch.lerp(content, smoothed(content * weights) / smoothed(weights).clamp_min(1e-6), weights)


def levelled(audio: Tensor, energy: Tensor, held: Tensor) -> Tensor:
    """Move the loudness of [batch, frames, hop] by `held` to the source's `energy`. The encoder's output for a held
    note differs from one tile to the next, and a voice's loudness would swing where they join."""
    if known_to_be_zero(held):
        return audio
    offsets = torch.arange(-LEVEL_REACH, LEVEL_REACH + 1, device=audio.device)
    bell = (-0.5 * (offsets / _LEVEL_FRAMES).square()).softmax(0)
    powers = torch.stack([(SPEECH_RMS * energy.exp()).square(), audio.square().mean(-1)])
    wanted, own = windows(powers, len(bell)) @ bell
    gain = (wanted / own.clamp_min(1e-12)).sqrt().clamp_max(_MOST_GAIN) ** held
    return audio * upsampled(gain, audio.shape[-1])
