"""Measuring and setting loudness, for mono [length] arrays."""

import numpy as np
from numpy.typing import NDArray

from .sound import FRAME_RATE, Samples

SPEECH_RMS = 0.07
SILENT_PEAK = 1e-5
_ACTIVE_RANGE_DB = 25


def frame_edges(length: int, rate: int) -> NDArray[np.int64]:
    """Where each whole 10 ms frame starts, and where the last one ends; exact at rates such as 22,050."""
    return np.arange(length * FRAME_RATE // rate + 1, dtype=np.int64) * rate // FRAME_RATE


def _mean_power(samples: Samples, edges: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.add.reduceat(np.square(samples[: edges[-1]]), edges[:-1], dtype=np.float64) / np.diff(edges)


def frame_power(samples: Samples, rate: int) -> NDArray[np.float64]:
    """Mean square of each whole 10 ms frame, [frames]."""
    return _mean_power(samples, frame_edges(len(samples), rate))


def speech_rms(samples: Samples, rate: int) -> float:
    """RMS of the frames within 25 dB of the mean power, so that pauses barely count."""
    power = frame_power(samples, rate)
    return float(np.sqrt(power[power >= power.mean() * 10 ** (-_ACTIVE_RANGE_DB / 10)].mean()))


def peak(samples: Samples) -> float:
    return float(max(samples.max(), -samples.min()))


def limit_peak(samples: Samples, ceiling: float) -> Samples:
    """Scale the whole signal down, never up, so that it peaks at `ceiling` or less."""
    return samples * np.float32(ceiling / max(peak(samples), ceiling))


def _envelope(samples: Samples, rate: int, length: int) -> NDArray[np.float64]:
    """RMS in centred, zero-padded 1 s windows every 0.5 s, stretched linearly to `length` values."""
    hop = rate // 2
    windows = len(samples) // hop + 1
    padded = np.pad(samples, (hop, hop))
    halves = _mean_power(padded, np.arange(windows + 2) * hop)
    rms = np.sqrt((halves[:-1] + halves[1:]) / 2)
    return np.interp(np.arange(length), (np.arange(windows) + 0.5) * length / windows - 0.5, rms)


def follow_loudness(converted: Samples, rate: int, source: Samples, source_rate: int, amount: float) -> Samples:
    """converted · (source's envelope / its own envelope) ^ amount."""
    if amount == 0:
        return converted
    wanted = _envelope(source, source_rate, len(converted))
    present = np.maximum(_envelope(converted, rate, len(converted)), 1e-6)
    return (converted * (wanted / present) ** amount).astype(np.float32)
