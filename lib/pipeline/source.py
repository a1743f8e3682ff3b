"""The input as the encoders expect it: mono at 16 kHz, without rumble, and mirrored beyond its ends."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..audio.filters import high_pass
from ..audio.level import peak
from ..audio.sound import Samples, Sound
from ..audio.stream import SoundStream, regrouped, resampled
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.progress import Progress
from ..features.streams import ANALYSIS_RATE
from .scratch import IN_MEMORY, Scratch, Track

_PEAK = 0.95
_TILE = 30 * ANALYSIS_RATE
# The high-pass forgets far sooner.
_FILTER_CONTEXT = ANALYSIS_RATE
_MIN_SECONDS = 0.05


def check_convertible(stream: SoundStream, label: str) -> None:
    if stream.length < _MIN_SECONDS * stream.rate:
        raise MenuraError(
            f"{label} is only {stream.length} samples long, too short to hold a sound of speech. "
            f"Give at least {_MIN_SECONDS} s."
        )


class Source:
    def __init__(self, host: Host | None, stream: SoundStream, scratch: Scratch, label: str) -> None:
        check_convertible(stream, label)
        self.stream, reading = stream, host and Progress(host, "Reading")
        self.length = round(stream.length * ANALYSIS_RATE / stream.rate)
        parts, highest = [], _PEAK
        # Centred first, because resampling would turn an offset into a click at each end.
        mono = stream.centred_mono(lambda done: reading.update(done, label) if reading else None)
        blocks = resampled(mono, stream.rate, ANALYSIS_RATE, self.length)
        for index, tile in enumerate(regrouped(blocks, _TILE)):
            parts.append((index * _TILE, scratch.keep(f"source-{index}", tile.copy)))
            highest = max(highest, peak(tile))
        self._track, self.gain = Track(parts), np.float32(_PEAK / highest)
        # Every stage reads all of a short line, so the last stretch is kept.
        self._span, self._filtered = (0, 0), np.zeros(0, np.float32)

    def replace(self, blocks: Iterable[Samples], scratch: Scratch) -> None:
        """From now on it gives these samples, which may be made from its own."""
        tiles = enumerate(regrouped((block / self.gain for block in blocks), _TILE))
        self._track = Track([(index * _TILE, scratch.keep(f"isolated-{index}", tile.copy)) for index, tile in tiles])
        self._span = (0, 0)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, span: slice) -> Samples:
        return self.read(*span.indices(self.length)[:2])

    def read(self, start: int, stop: int) -> Samples:
        period = 2 * (self.length - 1)
        places = np.abs((np.arange(start, stop) + self.length - 1) % period - (self.length - 1))
        first, last = max(places.min() - _FILTER_CONTEXT, 0), min(places.max() + 1 + _FILTER_CONTEXT, self.length)
        if self._span != (first, last):
            self._filtered = high_pass(self._track.read(first, last) * self.gain, ANALYSIS_RATE)
            self._span = first, last
        return self._filtered[places - first]

    def blocks(self, margin: int = 0) -> Iterator[Samples]:
        """With `margin` mirrored samples at each end. All but the last hold a whole number of frames."""
        end = self.length + margin
        return (self.read(start, min(start + _TILE, end)) for start in range(-margin, end, _TILE))


def analysis_audio(sound: Sound) -> Samples:
    source = Source(None, SoundStream.of(sound), IN_MEMORY, "The audio")
    return source.read(0, source.length)
