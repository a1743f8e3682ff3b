"""Measuring and setting the level of mono [length] arrays: RMS, peaks, envelope matching and a limiter."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..core.errors import require
from .sound import FRAME_RATE, Samples
from .stream import Signal, regrouped

SPEECH_RMS = 0.07
SILENT_PEAK = 1e-5
HIGHEST_PEAK = 0.99
_ACTIVE_RANGE_DB = 25
_BLOCK_SECONDS = 30
# Shorter than a pitch period, so that only the peak of each glottal pulse is attenuated.
_LIMITER_SECONDS = 0.002
_ROUNDS = 4
_TOLERANCE_DB, _MAX_MAKE_UP_DB = 0.3, 9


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


@dataclass(frozen=True)
class Envelope:
    """The RMS of a sound of `length` samples, in centred, zero-padded 1 s windows every 0.5 s."""

    rms: NDArray[np.float64]
    length: int

    @classmethod
    def of(cls, blocks: Iterable[Samples], rate: int) -> "Envelope":
        hop, halves, length = rate // 2, [0.0], 0
        for half in regrouped(blocks, hop):
            halves.append(np.square(half).sum(dtype=np.float64) / hop)
            length += len(half)
        power = np.array([*halves, 0.0])[: length // hop + 2]
        return cls(np.sqrt((power[:-1] + power[1:]) / 2), length)

    @property
    def overall(self) -> float:
        return float(np.sqrt(np.square(self.rms).mean()))

    def interpolated(self, positions: NDArray[np.int64], length: int) -> NDArray[np.float64]:
        """Its values at `positions`, if it were stretched linearly over `length` samples."""
        return np.interp(positions, (np.arange(len(self.rms)) + 0.5) * length / len(self.rms) - 0.5, self.rms)


def follow_loudness(blocks: Iterable[Samples], own: Envelope, wanted: Envelope, amount: float) -> Iterator[Samples]:
    """blocks · (the wanted envelope / their own) ^ amount."""
    start = 0
    for block in blocks:
        positions, start = np.arange(start, start + len(block)), start + len(block)
        ratio = wanted.interpolated(positions, own.length) / np.maximum(own.interpolated(positions, own.length), 1e-6)
        yield (block * ratio**amount).astype(np.float32)


def limited(samples: Samples, width: int, ceiling: float) -> Samples:
    """[channels, length], turned down only around the peaks. The mean of a running minimum of the same odd `width`
    is never too high."""
    if peak(samples) <= ceiling:
        return samples
    ndimage = require("scipy.ndimage")
    needed = ceiling / np.maximum(np.abs(samples).max(0), ceiling).astype(np.float64)
    gain = ndimage.uniform_filter1d(ndimage.minimum_filter1d(needed, width), width)
    return (samples * gain).astype(np.float32).clip(-ceiling, ceiling)


def _limited_blocks(blocks: Iterable[Samples], width: int) -> Iterator[Samples]:
    """`buffer` starts with `done` samples that were already yielded, as context."""
    buffer, done = np.zeros(0, np.float32), 0
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        if (ready := len(buffer) - width) > max(done, width):
            yield limited(buffer[None], width, HIGHEST_PEAK)[0, done:ready]
            buffer, done = buffer[ready - width :], width
    yield limited(buffer[None], width, HIGHEST_PEAK)[0, done:]


def peak_limited(replay: Callable[[], Iterator[Samples]], rate: int) -> Callable[[], Iterator[Samples]]:
    """Mono speech that peaks at 0.99 or less. The loudness that the limiter takes from each second is made up there."""
    if max(map(peak, replay())) <= HIGHEST_PEAK:
        return replay
    own = wanted = Envelope.of(replay(), rate)

    def result() -> Iterator[Samples]:
        return _limited_blocks(follow_loudness(replay(), own, wanted, 1.0), int(_LIMITER_SECONDS * rate) | 1)

    for _ in range(_ROUNDS):
        shortfall = np.maximum(own.rms, 1e-6) / np.maximum(Envelope.of(result(), rate).rms, 1e-6)
        if 20 * np.log10(shortfall.max()) < _TOLERANCE_DB:
            break
        wanted = replace(own, rms=np.minimum(wanted.rms * shortfall, own.rms * 10 ** (_MAX_MAKE_UP_DB / 20)))
    return result
