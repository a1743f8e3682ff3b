"""Measuring and setting the level of arrays: RMS, peaks and the limiter."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ..core.errors import require
from .sound import FRAME_RATE, Samples
from .stream import Signal

SPEECH_RMS = 0.07
SILENT_PEAK = 1e-5
HIGHEST_PEAK = 0.99
_ACTIVE_RANGE_DB = 25
_BLOCK_SECONDS = 30
_VOICE_LIMITER_SECONDS = 0.002
_OVERSAMPLING, _OVERSAMPLING_REACH = 4, 16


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


def limiter_width(rate: int) -> int:
    """For a voice: shorter than a pitch period, so that only the peak of each glottal pulse is attenuated."""
    return int(_VOICE_LIMITER_SECONDS * rate) | 1


def limited(samples: Samples, width: int, ceiling: float, true_peaks: bool = False) -> Samples:
    """[channels, length] or [length], turned down only around the peaks; with `true_peaks`, also around those between
    the samples. The mean of a running minimum of the same odd `width` is never too high."""
    if peak(samples) <= (ceiling / 2 if true_peaks else ceiling):
        return samples
    ndimage, channels = require("scipy.ndimage"), np.atleast_2d(samples)
    peaks = np.abs(channels).max(0)
    if true_peaks:
        between = np.abs(require("scipy.signal").resample_poly(channels, _OVERSAMPLING, 1, axis=1)).max(0)
        peaks = np.max([peaks, *(between[phase::_OVERSAMPLING] for phase in range(_OVERSAMPLING))], 0)
    needed = ceiling / np.maximum(peaks, ceiling).astype(np.float64)
    gain = ndimage.uniform_filter1d(ndimage.minimum_filter1d(needed, width), width)
    return (samples * gain).astype(np.float32).clip(-ceiling, ceiling)


def limited_blocks(
    blocks: Iterable[Samples], width: int, ceiling: float, true_peaks: bool = False
) -> Iterator[Samples]:
    """As `limited`. A block of [samples] stands for the same in every channel."""
    # `held` starts with `done` samples that were already yielded, as context.
    held, done, reach = None, 0, width + _OVERSAMPLING_REACH
    for block in blocks:
        if held is not None and held.ndim != block.ndim:
            rows = max(len(np.atleast_2d(part)) for part in (held, block))
            held, block = (np.broadcast_to(part, (rows, part.shape[-1])) for part in (held, block))
        held = block if held is None else np.concatenate([held, block], -1)
        if (ready := held.shape[-1] - reach) > max(done, reach):
            yield limited(held, width, ceiling, true_peaks)[..., done:ready]
            held, done = held[..., ready - reach :], reach
    if held is not None:
        yield limited(held, width, ceiling, true_peaks)[..., done:]
