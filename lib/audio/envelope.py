"""Making one sound's loudness follow another's over time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .sound import Samples
from .stream import regrouped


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

    def stretched(self, places: NDArray[np.int64], length: int) -> NDArray[np.float64]:
        """Its values at `places`, if it were stretched linearly over `length` samples."""
        return np.interp(places, (np.arange(len(self.rms)) + 0.5) * length / len(self.rms) - 0.5, self.rms)


def follow_loudness(blocks: Iterable[Samples], own: Envelope, wanted: Envelope, amount: float) -> Iterator[Samples]:
    """blocks · (the wanted envelope / their own) ^ amount."""
    start = 0
    for block in blocks:
        places, start = np.arange(start, start + len(block)), start + len(block)
        ratio = wanted.stretched(places, own.length) / np.maximum(own.stretched(places, own.length), 1e-6)
        yield (block * ratio**amount).astype(np.float32)
