"""How much a device takes at once, and in which shapes."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import TypeVar

import torch

from ..audio.sound import FRAME_RATE

Item = TypeVar("Item")

# What stays on a GPU between stages. A longer source goes through in blocks of this length.
_GPU_BLOCK_FRAMES = 300 * FRAME_RATE
_BATCH_BYTES = 2**30
# Launching a longer call's kernels takes less time than running them, and its graph would hold much memory.
_MOST_GRAPHED_FRAMES = 1024
_SHORTEST_STEP = 64


def usual_length(length: int, device: torch.device, hop: int = 1) -> int:
    """The length in which so many frames, or samples at `hop` a frame, are computed. A GPU has four to each octave,
    since cuDNN plans for each new one and a graph serves only one. A CPU would pay for the extra frames, so there
    `few_shapes` pads each operation instead."""
    if device.type != "cuda":
        return length
    step = hop * max(_SHORTEST_STEP, 2 ** ((length // hop).bit_length() - 3))
    return length + -length % step


def usual_span(frames: range, device: torch.device) -> range:
    """The frames of a usual length that are decoded, if only these are wanted."""
    if device.type != "cuda":
        return frames
    return range(frames.start - frames.start % _SHORTEST_STEP, frames.stop + -frames.stop % _SHORTEST_STEP)


def block_frames(device: torch.device) -> int:
    """The frames that are computed between two visits to the CPU, at least one tile. A CPU is slow enough for a job
    to be saved after every tile."""
    return 0 if device.type == "cpu" else _GPU_BLOCK_FRAMES


def tiles_at_once(device: torch.device, tile_bytes: int) -> int:
    """For tiles whose activations take `tile_bytes`. A CPU gains nothing from a batch."""
    if device.type != "cuda":
        return 1
    free = torch.cuda.mem_get_info(device)[0]
    return max(min(free // 2, _BATCH_BYTES) // tile_bytes, 1)


def batches_of(
    tiles: Iterable[Item], length: Callable[[Item], int], device: torch.device, tile_bytes: int
) -> list[list[Item]]:
    """Tiles of one `length` together, as many as the device takes at once."""
    size = tiles_at_once(device, tile_bytes)
    groups = [list(alike) for _, alike in groupby(sorted(tiles, key=length), length)]
    return [group[start : start + size] for group in groups for start in range(0, len(group), size)]


def is_short(tiles: int, frames: int) -> bool:
    """Whether a call is worth a graph."""
    return tiles == 1 and frames <= _MOST_GRAPHED_FRAMES
