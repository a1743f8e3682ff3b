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
        # Without one, a hole is measured by the bytes that are in it.
        self.has_clock = True
        self._waiting: list[Samples] = []
        self._given = 0
        self._holes: list[tuple[float, float]] = []
        self._ends: list[str] = []

    @property
    def seconds(self) -> float:
        return self.length / self.rate if self.length else 0.0

    def add(self, samples: Samples) -> Iterator[Sound]:
        """[length, channels]. Gives what came before, once that is a block, so that the last can name the damage."""
        if self.length - self._given >= BLOCK:
            yield self._taken(())
        self.channels = self.channels or samples.shape[1]
        if samples.shape[1] != self.channels:
            samples = np.repeat(samples.mean(1, keepdims=True), self.channels, 1)
        self.length += len(samples)
        check_size(self.channels, self.length, self.rate, self.label)
        self._waiting.append(samples)

    def add_hole(self, seconds: float) -> Iterator[Sound]:
        length = round(seconds * self.rate)
        check_size(self.channels, self.length + length, self.rate, self.label)
        self.note_hole(self.seconds, seconds)
        for start in range(0, length, BLOCK):
            yield from self.add(np.zeros((min(length - start, BLOCK), self.channels), np.float32))

    def note_hole(self, start: float, seconds: float) -> None:
        self._holes.append((start, seconds))

    def note_end(self, declared: float, is_torn: bool) -> None:
        """`declared` is the second at which the sound should have ended, or 0 if the file does not say."""
        if declared - self.seconds > _LEEWAY_SECONDS:
            self._ends.append(f"it is cut off at {self.seconds:.2f} s, and {declared - self.seconds:.2f} s are missing")
        elif is_torn and not declared:
            self._ends.append(f"it is cut off at {self.seconds:.2f} s, and does not say how much is missing")

    def last(self) -> Sound:
        if not self.length:
            raise MenuraError(f"{self.label} holds no samples. Record or export it again.")
        named = [f"{seconds:.2f} s at {start:.2f} s" for start, seconds in self._holes[:_NAMED_HOLES]]
        if others := self._holes[_NAMED_HOLES:]:
            named.append(f"{sum(seconds for _, seconds in others):.2f} s in {len(others)} later places")
        filling = "where silence keeps the rest in time" if self.has_clock else _UNMEASURED
        faults = [f"it has lost {', '.join(named)}, {filling}"] * bool(named)
        faults += self._ends[:1]
        text = f"{self.label} is damaged: {'; '.join(faults)}. Copy or export it again if you can."
        return self._taken((text,) * bool(faults))

    def _taken(self, damage: tuple[str, ...]) -> Sound:
        block = Sound(np.concatenate(self._waiting).T, self.rate, damage)
        self._waiting, self._given = [], self.length
        block.check(self.label)
        return block
