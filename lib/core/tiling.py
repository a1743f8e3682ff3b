"""Cutting long work into bounded pieces that overlap."""

from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Tile:
    """Compute frames [start, stop), and keep [keep_start, keep_stop). The rest is context."""

    start: int
    stop: int
    keep_start: int
    keep_stop: int

    def kept(self, frames_per_row: int = 1) -> slice:
        """The kept part of this tile's own output."""
        first, last = self.keep_start - self.start, self.keep_stop - self.start
        return slice(first // frames_per_row, last // frames_per_row)


def tiles(frames: int, size: int, context: int) -> list[Tile]:
    """Tiles that keep at most `size` frames each, of about equal length, cut only at even frames."""
    count = -(-frames // size)
    edges = [2 * (frames * index // (2 * count)) for index in range(count)] + [frames]
    return [Tile(max(first - context, 0), min(last + context, frames), first, last) for first, last in pairwise(edges)]
