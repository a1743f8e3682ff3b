"""Giving a network clips of any lengths, in the few shapes and the batches that suit its device."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor, nn

from ..runtime.prepare import graphs_of
from ..runtime.shapes import batches_of, is_short, usual_length
from .filters import extended
from .streams import ANALYSIS_HOP


def in_batches(
    network: nn.Module, key: Hashable, function: Callable[[Tensor], Tensor], clips: Sequence[Tensor], tile_bytes: int
) -> list[Tensor]:
    """`function` takes [batch, samples] through the placed `network`, and `key` tells it from others that do;
    without one it is never a graph. Each result may run on past its clip, which was mirrored to a usual length."""
    device, results = clips[0].device, dict[int, Tensor]()
    lengths = [usual_length(len(audio), device, ANALYSIS_HOP) for audio in clips]
    for numbers in batches_of(range(len(clips)), lambda number: lengths[number], device, tile_bytes):
        batch = torch.stack([extended(clips[number], lengths[number]) for number in numbers])
        graphs = graphs_of(network) if key and is_short(len(batch), batch.shape[1] // ANALYSIS_HOP) else None
        found = graphs(key, function, batch) if graphs else function(batch)
        results.update(zip(numbers, found, strict=True))
    return [results[number] for number in range(len(clips))]
