"""Resampling and rumble removal, for mono [length] arrays."""

import numpy as np

from ..core.errors import require
from .sound import Samples

_RUMBLE_HZ = 48


def fit_length(samples: Samples, length: int) -> Samples:
    return np.pad(samples[:length], (0, max(length - len(samples), 0)))


def resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """The result has round(length · new_rate / rate) samples."""
    if rate == new_rate:
        return samples
    resampled = require("soxr").resample(np.ascontiguousarray(samples), rate, new_rate)
    return fit_length(resampled, round(len(samples) * new_rate / rate))


def high_pass(samples: Samples, rate: int) -> Samples:
    """Remove DC and rumble: a fifth-order Butterworth, run both ways so that nothing moves in time."""
    signal = require("scipy.signal")
    sections = signal.butter(5, _RUMBLE_HZ, "highpass", fs=rate, output="sos")
    return signal.sosfiltfilt(sections, samples, padlen=min(18, len(samples) - 1)).astype(np.float32)
