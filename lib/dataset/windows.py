"""Batches cut from concatenated clips, and each speaker's pitch and content statistics over those clips.

Clips begin and end in pauses, so a window may cross from one to the next. Every batch then has
the same shape with no padding, and clips or datasets of any length can fill one.
"""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ..core.host import Host
from ..core.progress import tracked
from ..features.streams import moments, speech_rows
from .feature_cache import ClipFeatures
from .store import Clip


@dataclass(frozen=True)
class Windows:
    """As ClipFeatures with a leading batch axis, except that audio is [batch, samples]. `speaker` is [batch],
    and so is `unbroken`: how many of a window's frames come before its first clip ends."""

    content: Tensor
    f0: Tensor
    energy: Tensor
    audio: Tensor
    speaker: Tensor
    unbroken: Tensor


class ClipSequence:
    """The clips must be in order of speaker. Windows wrap around within a speaker, so that none holds two people.

    Positions and lengths are even numbers of frames.
    """

    def __init__(self, clips: Sequence[Clip], load: Callable[..., ClipFeatures]) -> None:
        self.clips = clips
        self.load = load
        *self._starts, self.frames = accumulate((clip.frames for clip in clips), initial=0)
        self._first_of = {clip.speaker: index for index, clip in reversed(list(enumerate(clips)))}

    def spread_starts(self, length: int, most: int) -> list[int]:
        """Up to `most` windows, evenly spaced and as few as cover the clips; always the same ones."""
        count = min(most, max(self.frames // length, 1))
        return [self.frames * index // count // 2 * 2 for index in range(count)]

    def windows(self, starts: Sequence[int], length: int) -> Windows:
        cut = [self._pieces(start, length) for start in starts]
        pieces, unbroken = [piece for window in cut for piece in window], [len(window[0].f0) for window in cut]

        def joined(stream: str) -> Tensor:
            return torch.cat([getattr(piece, stream) for piece in pieces]).unflatten(0, (len(starts), -1))

        speakers = torch.tensor([self.clips[self.index_at(start)].speaker for start in starts])
        content, audio = joined("content"), joined("audio").flatten(1)
        return Windows(content, joined("f0"), joined("energy"), audio, speakers, torch.tensor(unbroken))

    def index_at(self, position: int) -> int:
        return bisect.bisect_right(self._starts, position) - 1

    def place_of(self, position: int) -> tuple[Clip, int]:
        """A clip, and the frame within it."""
        index = self.index_at(position)
        return self.clips[index], position - self._starts[index]

    def _pieces(self, position: int, length: int) -> list[ClipFeatures]:
        index = self.index_at(position)
        pieces, first, speaker = [], position - self._starts[index], self.clips[index].speaker
        while length:
            taken = min(length, self.clips[index].frames - first)
            pieces.append(self.load(self.clips[index], first, first + taken))
            index, first, length = index + 1, 0, length - taken
            if index == len(self.clips) or self.clips[index].speaker != speaker:
                index = self._first_of[speaker]
        return pieces


@dataclass(frozen=True)
class SpeakerStatistics:
    """`pitch` is the 5th, 50th and 95th percentile in Hz, if any frame is voiced; `moments` [2, width] are
    the means of the content and of its square."""

    pitch: tuple[float, ...] | None
    moments: Tensor


def measure_speakers(host: Host, sequence: ClipSequence, count: int, width: int) -> list[SpeakerStatistics]:
    pitches: list[list[Tensor]] = [[torch.zeros(0)] for _ in range(count)]
    sums, counts = torch.zeros(count, 2, width), [0] * count
    for clip in tracked(host, "Reading features", sequence.clips):
        features = sequence.load(clip)
        pitches[clip.speaker].append(features.f0[features.f0 > 0])
        speech = speech_rows(features.content, features.energy)
        sums[clip.speaker] += moments(speech)
        counts[clip.speaker] += len(speech)
    return [
        SpeakerStatistics(tuple(np.percentile(f0, (5, 50, 95)).tolist()) if len(f0) else None, total / max(number, 1))
        for f0, total, number in zip((torch.cat(parts).numpy() for parts in pitches), sums, counts, strict=True)
    ]
