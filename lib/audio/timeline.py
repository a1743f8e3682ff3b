"""Decoded samples laid end to end, with silence where some were lost, and a record of that damage."""

from collections.abc import Iterator

import numpy as np

from ..core.errors import MenuraError
from .sound import BLOCK, Samples, Sound, check_size

# Encoders' padding makes a declared length this uncertain.
_LEEWAY_SECONDS = 0.15
_NAMED_HOLES = 3
_UNMEASURED = "which is now silence. If bytes also fell out there, which this file cannot show, what follows is early"


class Timeline:
    """Its rate and channels are those of the first samples, unless they are set before."""

    def __init__(self, label: str) -> None:
        self.label, self.rate, self.channels, self.length = label, 0, 0, 0
        # Without them, a hole is measured by the bytes that are in it.
        self.has_timestamps = True
        self._pending: list[Samples] = []
        self._yielded = 0
        # The start and length of each, in seconds.
        self.holes: list[tuple[float, float]] = []
        self._ends: list[str] = []

    @property
    def seconds(self) -> float:
        return self.length / self.rate if self.length else 0.0

    def add(self, samples: Samples) -> Iterator[Sound]:
        """[length, channels]. Yields a block late, so that the last one can carry the damage report."""
        if self.length - self._yielded >= BLOCK:
            yield self._flush(())
        self.channels = self.channels or samples.shape[1]
        if samples.shape[1] != self.channels:
            samples = np.repeat(samples.mean(1, keepdims=True), self.channels, 1)
        self.length += len(samples)
        check_size(self.channels, self.length, self.rate, self.label)
        self._pending.append(samples)

    def add_hole(self, seconds: float) -> Iterator[Sound]:
        length = round(seconds * self.rate)
        check_size(self.channels, self.length + length, self.rate, self.label)
        self.holes.append((self.seconds, seconds))
        for start in range(0, length, BLOCK):
            yield from self.add(np.zeros((min(length - start, BLOCK), self.channels), np.float32))

    def note_end(self, declared: float, is_truncated: bool) -> None:
        """`declared` is the second at which the sound should have ended, or 0 if the file does not say."""
        if declared - self.seconds > _LEEWAY_SECONDS:
            self._ends.append(f"it is cut off at {self.seconds:.2f} s, and {declared - self.seconds:.2f} s are missing")
        elif is_truncated and not declared:
            self._ends.append(f"it is cut off at {self.seconds:.2f} s, and does not say how much is missing")

    def last(self) -> Sound:
        if not self.length:
            raise MenuraError(f"{self.label} holds no samples. Record or export it again.")
        named = [f"{seconds:.2f} s at {start:.2f} s" for start, seconds in self.holes[:_NAMED_HOLES]]
        if others := self.holes[_NAMED_HOLES:]:
            named.append(f"{sum(seconds for _, seconds in others):.2f} s in {len(others)} later places")
        filling = "where silence keeps the rest in time" if self.has_timestamps else _UNMEASURED
        faults = [f"it has lost {', '.join(named)}, {filling}"] * bool(named)
        faults += self._ends[:1]
        text = f"{self.label} is damaged: {'; '.join(faults)}. Copy or export it again if you can."
        return self._flush((text,) * bool(faults))

    def _flush(self, damage: tuple[str, ...]) -> Sound:
        block = Sound(np.concatenate(self._pending).T, self.rate, damage)
        self._pending, self._yielded = [], self.length
        block.check(self.label)
        return block
