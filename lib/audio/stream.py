"""Long sound in bounded memory: read in blocks, and spooled to disk where it must be kept."""

import copy
import functools
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from ..core.errors import MenuraError, one_line, require
from ..core.progress import Advance, ignore_progress
from .downmix import Downmix
from .sound import BLOCK, Samples, Sound, mixing_weights

# Gives the whole sound again each time it is called.
Replay = Callable[[Advance], Iterator[Sound]]
_MAX_CACHED_VALUES, _MAX_DECODED_VALUES = 2**21, 2**24
_IN_MEMORY_BYTES = 2**24
_SAMPLE_BYTES = 4
# So few stay in the CPU's cache.
_SUMMED_SAMPLES = 2**13
# A squared correlation.
_ALIKE = 0.999


def _replay_cached(blocks: list[Sound], advance: Advance) -> Iterator[Sound]:
    for number, block in enumerate(blocks):
        advance(number / len(blocks))
        yield block


@dataclass(frozen=True)
class SoundStream:
    """A sound that has been read through once. `weights` [channels] are for its Downmix, and `offset` is that mix's
    mean. It `is_one_signal` if its channels differ only in level and polarity."""

    replay: Replay
    rate: int
    length: int
    weights: Samples
    offset: float
    is_one_signal: bool
    damage: tuple[str, ...] = ()

    @classmethod
    def scan(cls, replay: Replay, advance: Advance) -> "SoundStream":
        """Read a sound through once. A short one is cached, so that it is not decoded again."""
        rate = length = 0
        cached: list[Sound] | None = []
        sums, products = np.zeros(1), np.zeros(1)
        for block in replay(advance):
            rate, length = block.rate, length + block.length
            for start in range(0, block.length or 1, _SUMMED_SAMPLES):
                values = block.samples[:, start : start + _SUMMED_SAMPLES].astype(np.float64)
                sums, products = sums + values.sum(1), products + values @ values.T
            cached = [*cached, block] if cached is not None and length * len(values) <= _MAX_CACHED_VALUES else None
        replay = replay if cached is None else functools.partial(_replay_cached, cached)
        means = sums / length
        covariance = products / length - np.outer(means, means)
        weights, power = mixing_weights(covariance), covariance.diagonal()
        is_one_signal = bool((np.square(covariance) > _ALIKE * np.outer(power, power)).all())
        return cls(replay, rate, length, weights, float(weights @ means), is_one_signal, block.damage)

    @classmethod
    def of(cls, sound: Sound) -> "SoundStream":
        return cls.scan(sound.blocks, ignore_progress)

    @property
    def channels(self) -> int:
        return len(self.weights)

    def beginning(self, seconds: int) -> "SoundStream":
        """Its first `seconds`, or a block more."""
        if self.length <= seconds * self.rate:
            return self
        count = seconds * self.rate // BLOCK + 1
        return SoundStream.scan(lambda advance: islice(self.replay(advance), count), ignore_progress)

    def samples(self, advance: Advance) -> Iterator[Samples]:
        """[channels, samples], in blocks of one size whatever the sound is read from."""
        return regrouped((block.samples for block in self.replay(advance)), BLOCK)

    def length_at(self, rate: int) -> int:
        return round(self.length * rate / self.rate)

    def at_rate(self, rate: int, advance: Advance) -> Iterator[Samples]:
        return resampled(self.samples(advance), self.rate, rate, self.length_at(rate), self.channels)

    def mono(self, advance: Advance) -> Iterator[Samples]:
        return map(Downmix(self.weights, self.rate), self.samples(advance))

    def centred_mono(self, advance: Advance) -> Iterator[Samples]:
        return (block - np.float32(self.offset) for block in self.mono(advance))


def resampled(
    blocks: Iterable[Samples], rate: int, new_rate: int, length: int, channels: int | None = None
) -> Iterator[Samples]:
    """Blocks at another rate, cut or padded to `length` samples in all. They are [samples], or [channels, samples] if
    `channels` is given."""
    resampler = None if rate == new_rate else require("soxr").ResampleStream(rate, new_rate, channels or 1)
    for block in blocks:
        block = (resampler.resample_chunk(np.ascontiguousarray(block.T)) if resampler else block.T)[:length]
        length -= len(block)
        yield block.T
    tail = np.zeros((0, channels) if channels else 0, np.float32)
    tail = (resampler.resample_chunk(tail, last=True) if resampler else tail)[:length]
    yield np.concatenate([tail, np.zeros((length - len(tail), *tail.shape[1:]), np.float32)]).T


def excerpt(blocks: Iterable[Sound], start: float, stop: float) -> Sound:
    """From one second to another, without decoding further. It is shorter, or empty, where the sound ends before."""
    parts, done = [], 0
    for block in blocks:
        first, last = (round(min(seconds * block.rate, 2.0**62)) - done for seconds in (start, stop))
        parts.append(block.samples[:, max(first, 0) : max(last, 0)].copy())
        done += block.length
        if last <= block.length:
            break
    return Sound(np.concatenate(parts, 1), block.rate, block.damage)


def regrouped(blocks: Iterable[Samples], size: int) -> Iterator[Samples]:
    """The same samples in blocks of `size` along the last axis, and then what is left."""
    pending: list[Samples] = []
    count = 0
    for block in blocks:
        pending.append(block)
        count += block.shape[-1]
        if count >= size:
            joined, whole = np.concatenate(pending, -1), count - count % size
            yield from np.split(joined[..., :whole], whole // size, -1)
            pending, count = [joined[..., whole:]], count - whole
    if count:
        yield np.concatenate(pending, -1)


def played_once(replay: Replay, folder: Path) -> Replay:
    """Once the sound has been played through, it is not decoded again: its first minutes are kept in memory, and the
    rest in a Spool in `folder`."""
    kept: list[tuple[Sound, Spool | None]] = []

    def play(advance: Advance) -> Iterator[Sound]:
        if kept:
            for number, (block, part) in enumerate(kept):
                advance(number / len(kept))
                yield block if part is None else replace(block, samples=part[:].reshape(len(block.samples), -1))
            return
        spool, values, blocks = Spool(folder, in_memory=1), 0, list[tuple[Sound, Spool | None]]()
        for block in replay(advance):
            values += block.samples.size
            if values <= _MAX_DECODED_VALUES:
                blocks.append((block, None))
            else:
                spool.append(block.samples.ravel())
                part = spool.view(slice(len(spool) - block.samples.size, None))
                blocks.append((replace(block, samples=block.samples[:, :0].copy()), part))
            yield block
        kept[:] = blocks

    return play


class Signal(Protocol):
    """An array or a Spool."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> Samples: ...


def blocks_of(signal: Signal) -> Iterator[Samples]:
    return (signal[start : start + BLOCK] for start in range(0, len(signal), BLOCK))


class Spool:
    """Its file has no name, so even a killed job leaves none. `folder` should be beside the job's result, since the
    temporary folder may be small or in memory. It goes there once it has more bytes than `in_memory`."""

    def __init__(self, folder: Path | None, blocks: Iterable[Samples] = (), in_memory: int = _IN_MEMORY_BYTES) -> None:
        self._folder = folder and next(place for place in (folder, *folder.absolute().parents) if place.is_dir())
        place = str(self._folder) if self._folder else None
        self._file = tempfile.SpooledTemporaryFile(in_memory, dir=place)  # noqa: SIM115
        self._span, self._gain = range(0), np.float32(1)
        self._whole: Spool | None = None
        weakref.finalize(self, self._file.close)
        for block in blocks:
            self.append(block)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._span)

    def __getitem__(self, span: slice) -> Samples:
        positions = self._span[span]
        self._file.seek(_SAMPLE_BYTES * positions.start)
        samples = np.empty(len(positions), np.float32)
        self._file.readinto(samples.data)
        return samples if self._gain == 1 else samples * self._gain

    def __setitem__(self, span: slice, samples: Samples) -> None:
        try:
            self._file.seek(_SAMPLE_BYTES * self._span[span].start)
            self._file.write(np.ascontiguousarray(samples, np.float32).data)
        except OSError as error:
            place = self._folder or tempfile.gettempdir()
            raise MenuraError(f"Could not write in {place} ({one_line(error)}). Make room on that disk.") from error

    def append(self, samples: Samples) -> None:
        self._span = range(len(self) + len(samples))
        self[len(self) - len(samples) :] = samples

    def view(self, span: slice = slice(None), gain: float = 1.0) -> Self:
        """To read a part, at another level, without a copy."""
        part = copy.copy(self)
        # The file stays open for as long as the whole lives.
        part._span, part._gain, part._whole = self._span[span], self._gain * np.float32(gain), self
        return part
