"""Steadying the content and the loudness within held notes, where an encoder that knows only speech finds syllables."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..audio.level import SPEECH_RMS
from ..audio.spectra import smoothing_window
from ..core.errors import require

_HELD_FRAMES = 61
# In natural logarithms: 4 dB, and 3 semitones, which leaves room for vibrato.
_ENERGY_RANGE, _PITCH_RANGE = 0.46, 0.17
_FADE_FRAMES = 9
_AVERAGED_FRAMES = 45
_LEVEL_FRAMES, _MOST_GAIN = 2.5, 10
# How many frames to each side `levelled` looks.
LEVEL_REACH = 10


def held_weight(f0: Tensor, energy: Tensor) -> Tensor:
    """[frames]: 1 inside 0.6 s or more of level pitch and energy, fading to 0 at the ends of that."""
    ndimage = require("scipy.ndimage")

    def is_level(values: Tensor, most: float) -> np.ndarray:
        return ndimage.morphological_gradient(values.numpy(), _HELD_FRAMES) < most

    centres = is_level(energy, _ENERGY_RANGE) & is_level(f0.clamp_min(1).log(), _PITCH_RANGE) & (f0 > 0).numpy()
    held = ndimage.maximum_filter1d(centres, _HELD_FRAMES // 2 + 1).astype(np.float32)
    return torch.from_numpy(ndimage.convolve1d(held, np.full(_FADE_FRAMES, 1 / _FADE_FRAMES)))


def steadied(content: Tensor, held: Tensor) -> Tensor:
    """Move [frames, width] by `held` [frames], which is on the CPU, to its moving average over the held frames."""
    if not held.any():
        return content
    weights = held.to(content.device)[None, None]
    window = smoothing_window(_AVERAGED_FRAMES, content.device)[None, None]
    sums, counts = (functional.conv1d(part, window, padding="same") for part in (content.T[:, None] * weights, weights))
    return torch.lerp(content, (sums / counts.clamp_min(1e-6))[:, 0].T, weights[0].T)


def levelled(audio: np.ndarray, energy: Tensor, held: Tensor) -> np.ndarray:
    """Move the loudness of [frames, hop] by `held` to the source's `energy`. The encoder's output for a held note
    differs from one tile to the next, and a voice's loudness would swing where they join."""
    if not held.any():
        return audio
    powers = np.stack([np.square(SPEECH_RMS * energy.exp().numpy()), np.square(audio).mean(1)])
    wanted, own = require("scipy.ndimage").gaussian_filter1d(powers, _LEVEL_FRAMES, radius=LEVEL_REACH)
    gain = np.minimum(np.sqrt(wanted / np.maximum(own, 1e-12)), _MOST_GAIN) ** held.numpy()
    places = (np.arange(audio.size) + 0.5) / audio.shape[1] - 0.5
    return (audio * np.interp(places, np.arange(len(gain)), gain).reshape(audio.shape)).astype(np.float32)
