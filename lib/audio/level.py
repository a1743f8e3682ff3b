"""Measuring and setting loudness, for mono [length] arrays."""

import numpy as np
from numpy.typing import NDArray

from .sound import FRAME_RATE, Samples
from .spool import Signal

SPEECH_RMS = 0.07
SILENT_PEAK = 1e-5
HIGHEST_PEAK = 0.99
_ACTIVE_RANGE_DB = 25
_BLOCK_SECONDS = 30


def frame_edges(length: int, rate: int) -> NDArray[np.int64]:
    """Where each whole 10 ms frame starts, and where the last one ends; exact at rates such as 22,050."""
    return np.arange(length * FRAME_RATE // rate + 1, dtype=np.int64) * rate // FRAME_RATE


def frame_power(samples: Signal, rate: int) -> NDArray[np.float64]:
    """Mean square of each whole 10 ms frame, [frames]."""
    size = _BLOCK_SECONDS * rate
    return np.concatenate([_power(samples[start : start + size], rate) for start in range(0, len(samples) or 1, size)])


def _power(samples: Samples, rate: int) -> NDArray[np.float64]:
    edges = frame_edges(len(samples), rate)
    return np.add.reduceat(np.square(samples[: edges[-1]]), edges[:-1], dtype=np.float64) / np.diff(edges)


def active_rms(power: NDArray[np.float64]) -> float:
    """RMS of the frames within 25 dB of the mean power, so that pauses barely count."""
    return float(np.sqrt(power[power >= power.mean() * 10 ** (-_ACTIVE_RANGE_DB / 10)].mean()))


def speech_rms(samples: Signal, rate: int) -> float:
    return active_rms(frame_power(samples, rate))


def peak(samples: Samples) -> float:
    return float(max(samples.max(initial=0), -samples.min(initial=0)))


def limit_peak(samples: Samples, ceiling: float = HIGHEST_PEAK) -> Samples:
    """Scale the whole signal down, never up, so that it peaks at `ceiling` or less."""
    return samples * np.float32(ceiling / max(peak(samples), ceiling))
