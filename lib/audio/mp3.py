"""Finding an MP3's frames among tags, pictures and damage.

An MP3 has no timestamps, and FFmpeg takes whatever lies between two frames for a bad frame. So it is given each joined
file on its own, with nothing but frames, and with silent frames in the place of lost ones.
"""

import io
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

_SYNC = re.compile(rb"\xff(?=[\xe2\xe3\xf2\xf3\xfa\xfb])")
_RATES = (44_100, 48_000, 32_000)
_KILOBITS_MPEG1 = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_KILOBITS_MPEG2 = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
# So many frames in a row do not occur by chance in a picture.
_CHAIN = 4
_MOST_PADDING = 1105 + 576
_HEAD_BYTES, _SEARCHED_BYTES = 64, 2**16


class _Frame(NamedTuple):
    size: int
    rate: int
    channels: int
    samples: int
    head: bytes

    @property
    def declared(self) -> int | None:
        """In an encoder's first frame, which holds no sound: how many follow, or 0 if it does not say."""
        if self.head[36:40] == b"VBRI":
            return int.from_bytes(self.head[50:54], "big")
        at = 4 + {(1152, 2): 32, (576, 1): 9}.get((self.samples, self.channels), 17)
        if self.head[at : at + 4] not in (b"Xing", b"Info") or len(self.head) < at + 12:
            return None
        return int.from_bytes(self.head[at + 8 : at + 12], "big") * (self.head[at + 7] & 1)

    def silent(self) -> bytes:
        """Without a checksum, and with no bits given to any band."""
        return bytes([self.head[0], self.head[1] | 1, *self.head[2:4]]).ljust(self.size, b"\0")


def _frame_at(stream: BinaryIO, place: int) -> _Frame | None:
    stream.seek(place)
    head = stream.read(_HEAD_BYTES)
    if len(head) < 4 or not _SYNC.match(head):
        return None
    version, speed, rate_index = head[1] >> 3 & 3, head[2] >> 4, head[2] >> 2 & 3
    if not 0 < speed < 15 or rate_index == 3:
        return None
    rate = _RATES[rate_index] // {3: 1, 2: 2, 0: 4}[version]
    samples, kilobits = (1152, _KILOBITS_MPEG1) if version == 3 else (576, _KILOBITS_MPEG2)
    size = samples * kilobits[speed - 1] * 125 // rate + (head[2] >> 1 & 1)
    return _Frame(size, rate, 1 if head[3] >> 6 == 3 else 2, samples, head)


def _starts_a_chain(stream: BinaryIO, place: int) -> bool:
    rates = set()
    for _ in range(_CHAIN):
        if not (frame := _frame_at(stream, place)):
            return False
        place += frame.size
        rates.add(frame.rate)
    return len(rates) == 1


def _next_chain(stream: BinaryIO, place: int, size: int) -> int:
    while place < size:
        stream.seek(place)
        chunk = stream.read(_SEARCHED_BYTES)
        if chunk.startswith(b"ID3") and len(chunk) >= 10:
            place += 10 + sum((byte & 127) << shift for byte, shift in zip(chunk[6:10], (21, 14, 7, 0), strict=True))
            continue
        for found in _SYNC.finditer(chunk):
            if _starts_a_chain(stream, place + found.start()):
                return place + found.start()
        place += max(len(chunk) - 1, 1)
    return size


@dataclass
class _Run:
    """Frames that follow each other. The last begins at `last`."""

    start: int
    last: int = 0
    stop: int = 0
    frames: int = 0


@dataclass
class Part:
    """What one encoder wrote."""

    first: _Frame
    runs: list[_Run] = field(default_factory=list)
    is_torn: bool = False

    @property
    def declared_seconds(self) -> float:
        """At least this long, whatever the encoder's padding. 0 if it does not say."""
        return max((self.first.declared or 0) * self.first.samples - _MOST_PADDING, 0) / self.first.rate

    @property
    def counts_its_frames(self) -> bool:
        return bool(self.first.declared) and not self.is_torn

    @property
    def _frame_seconds(self) -> float:
        return self.first.samples / self.first.rate

    def _lost_frames(self) -> list[int]:
        """Between each two runs: by the bytes there, and by the declared count where the file is otherwise whole."""
        found = sum(run.frames for run in self.runs)
        usual = sum(run.stop - run.start for run in self.runs) / found
        lost = [(after.start - before.stop) / usual for before, after in zip(self.runs, self.runs[1:], strict=False)]
        if not self.counts_its_frames:
            # However few bytes are out of step, many may have fallen out there.
            return [max(round(frames), 1) for frames in lost]
        missing = max((self.first.declared or 0) + 1 - found, 0)
        return [round(frames * missing / sum(lost)) for frames in lost]

    def mended(self, stream: BinaryIO) -> tuple[Any, list[tuple[float, float]]]:
        """A file of its frames alone, and the start and length in seconds of each hole."""
        pieces: list[range | tuple[bytes, int]] = []
        holes, frames = [], 0
        for run, lost in zip(self.runs, self._lost_frames(), strict=False):
            if not lost:
                pieces.append(range(run.start, run.stop))
            else:
                # The damage began within the run's last frame.
                pieces += [range(run.start, run.last), (self.first.silent(), lost + 1)]
                holes.append(((frames + run.frames - 1) * self._frame_seconds, (lost + 1) * self._frame_seconds))
            frames += run.frames + lost
        return Spliced(stream, [*pieces, range(self.runs[-1].start, self.runs[-1].stop)]), holes


def parts_of(stream: BinaryIO, size: int) -> list[Part]:
    """Empty for what is not Layer III at a standard bit rate."""
    parts: list[Part] = []
    for place, frame, is_after_tag in _frames(stream, size):
        part = parts[-1] if parts else None
        if part and place + frame.size > size:
            part.is_torn = True
            break
        if not part or is_after_tag or frame.declared is not None or frame[1:3] != part.first[1:3]:
            parts.append(part := Part(frame))
        if not part.runs or part.runs[-1].stop != place:
            part.runs.append(_Run(place))
        run = part.runs[-1]
        run.last, run.stop, run.frames = place, place + frame.size, run.frames + 1
    return [part for part in parts if sum(run.frames for run in part.runs) >= _CHAIN]


def _frames(stream: BinaryIO, size: int) -> Iterator[tuple[int, _Frame, bool]]:
    place, earlier = _next_chain(stream, 0, size), None
    while place < size:
        frame, is_after_tag = _frame_at(stream, place), False
        if not frame or (earlier and frame[1:3] != earlier[1:3] and not _starts_a_chain(stream, place)):
            stream.seek(place)
            is_after_tag = stream.read(8).startswith((b"ID3", b"TAG", b"APETAGEX", b"LYRICS"))
            place = _next_chain(stream, place, size)
            if not (frame := _frame_at(stream, place)):
                return
        yield place, frame, is_after_tag
        place, earlier = place + frame.size, frame


class Spliced:
    """A read-only file of pieces: ranges of another file, and bytes that repeat so many times."""

    def __init__(self, stream: BinaryIO, pieces: list[range | tuple[bytes, int]]) -> None:
        self._stream, self._pieces, self._place = stream, pieces, 0
        sizes = (len(piece) if isinstance(piece, range) else len(piece[0]) * piece[1] for piece in pieces)
        self._starts = list(accumulate(sizes, initial=0))

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        place = offset + (0, self._place, self._starts[-1])[whence]
        if place < 0:
            return -1
        self._place = place
        return place

    def read(self, size: int) -> bytes:
        index = bisect_right(self._starts, self._place) - 1
        if index == len(self._pieces):
            return b""
        piece, within = self._pieces[index], self._place - self._starts[index]
        if isinstance(piece, range):
            self._stream.seek(piece.start + within)
            data = self._stream.read(min(size, len(piece) - within))
        else:
            data = piece[0][within % len(piece[0]) :][:size]
        self._place += len(data)
        return data
