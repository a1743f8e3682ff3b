"""Notes above about 1,040 Hz, which the trackers were not trained on and so halve or miss."""

import numpy as np
import torch
from torch import Tensor

from ..audio.sound import Samples
from ..audio.spectra import magnitudes
from ..core.errors import require
from .streams import ANALYSIS_HOP, ANALYSIS_RATE

_FFT = 512
_BIN_HZ = ANALYSIS_RATE / _FFT
_LOWEST, _HIGHEST, _RUMBLE = (round(hertz / _BIN_HZ) for hertz in (900, 2200, 120))
# A lower note with a strong second harmonic still has far more than this under that harmonic.
_MOST_BELOW = 0.003
_LEAST_IN_HARMONICS = 0.9
_SHORTEST_FRAMES = 7


def with_high_notes(f0: Tensor, audio: Samples) -> Tensor:
    """`f0` [frames], but the first partial's frequency where the sound is one high note with nothing under it."""
    if len(audio) < _FFT:
        return f0
    power = magnitudes(torch.from_numpy(audio)[None], _FFT, ANALYSIS_HOP, 1e-12)[0].T[: len(f0)].square().numpy()
    power[:, :_RUMBLE] = 1e-12
    total, bins = power.sum(1), np.arange(power.shape[1])
    start = (power.cumsum(1) > _MOST_BELOW * total[:, None]).argmax(1)
    near = (bins >= start[:, None]) & (bins <= 1.15 * start[:, None] + 2)
    peak = (power * near).argmax(1).clip(_LOWEST - 1, _HIGHEST + 1)
    before, at, after = (np.log(power[np.arange(len(power)), peak + step]) for step in (-1, 0, 1))
    place = peak + (0.5 * (after - before) / np.maximum(2 * at - before - after, 1e-6)).clip(-0.5, 0.5)
    multiple = np.rint(bins / place[:, None]).clip(1)
    on_harmonic = np.abs(bins - multiple * place[:, None]) <= 2 + 0.5 * multiple
    is_high = (peak >= _LOWEST) & (peak <= _HIGHEST) & ((power * on_harmonic).sum(1) > _LEAST_IN_HARMONICS * total)
    is_held = require("scipy.ndimage").binary_opening(is_high, np.ones(_SHORTEST_FRAMES, bool))
    return torch.where(torch.from_numpy(is_held), torch.from_numpy(place * _BIN_HZ).float(), f0)
