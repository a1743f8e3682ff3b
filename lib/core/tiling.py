"""Cutting long work into bounded pieces that overlap, and gathering short work into batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


@dataclass(frozen=True)
class Tile:
    """Compute frames [start, stop), and keep [keep_start, keep_stop). The rest is context."""

    start: int
    stop: int
    keep_start: int
    keep_stop: int

    def kept(self, stride: int = 1) -> slice:
        """The kept part of this tile's own output."""
        first, last = self.keep_start - self.start, self.keep_stop - self.start
        return slice(first // stride, last // stride)

    def kept_with(self, fade: int) -> range:
        """The kept frames, and those within `fade` of them, over which it is crossfaded with its neighbours."""
        return range(max(self.keep_start - fade, self.start), min(self.keep_stop + fade, self.stop))


def tiles(span: range, size: int, context: int) -> list[Tile]:
    """Tiles that keep at most about `size` frames each, cut only an even number of frames into the span.

    All compute the same number of frames, so that the device sees one shape: those at the ends, which have
    context on one side only, take more of it there.
    """
    frames, count = len(span), -(-len(span) // size)
    edges = [2 * (frames * index // (2 * count)) for index in range(count)] + [frames]
    longest = max(last - first for first, last in pairwise(edges))
    length = min(longest + context * min(count - 1, 2), frames)
    starts = (min(max(first - context, 0), frames - length) for first in edges[:-1])
    return [
        Tile(*(span.start + frame for frame in (start, start + length, first, last)))
        for start, (first, last) in zip(starts, pairwise(edges), strict=True)
    ]


def faded(signal: np.ndarray, fade_in: int, fade_out: int) -> np.ndarray:
    """Linearly along the last axis, in place. Where two pieces overlap by their fades, the weights add up to 1."""
    for edge, size in ((signal, fade_in), (signal[..., ::-1], fade_out)):
        edge[..., :size] *= (np.arange(size, dtype=np.float32) + 0.5) / max(size, 1)
    return signal


def crossfaded(output: np.ndarray, tile: Tile, fade: int) -> np.ndarray:
    """The frames `tile.kept_with(fade)` of its output [..., frames], weighted to add up with its neighbours'."""
    used = tile.kept_with(fade)
    kept = output[..., used.start - tile.start : used.stop - tile.start]
    return faded(kept, 2 * (tile.keep_start - used.start), 2 * (used.stop - tile.keep_stop))


def excerpts(blocks: Iterator[np.ndarray], laid: Iterable[Tile]) -> Iterator[np.ndarray]:
    """Each tile's samples, along the last axis of blocks that are read once."""
    held: list[np.ndarray] = []
    start = stop = 0
    for tile in laid:
        while stop < tile.stop:
            if stop <= tile.start:
                held, start = [], stop
            held.append(next(blocks))
            stop += held[-1].shape[-1]
        held, start = [np.concatenate(held, -1)[..., tile.start - start :]], tile.start
        yield held[0][..., : tile.stop - start]


def in_blocks(laid: Iterable[Tile], frames: int) -> list[list[Tile]]:
    """Runs of tiles that keep at most so many `frames` from the first to the last. A longer tile is alone."""
    blocks: list[list[Tile]] = []
    for tile in laid:
        if not blocks or tile.keep_stop - blocks[-1][0].keep_start > frames:
            blocks.append([])
        blocks[-1].append(tile)
    return blocks


def kept_by(block: Sequence[Tile], stride: int) -> range:
    """In rows of `stride` frames."""
    return range(block[0].keep_start // stride, block[-1].keep_stop // stride)


def batches_by_length(items: Sequence[Item], length: Callable[[Item], int], capacity: int) -> list[list[Item]]:
    """Groups that hold at most `capacity` when padded to their longest. An item over that is alone."""
    groups: list[list[Item]] = []
    for item in sorted(items, key=length):
        if not groups or (len(groups[-1]) + 1) * length(item) > capacity:
            groups.append([])
        groups[-1].append(item)
    return groups
