"""Where a conversion keeps its blocks: in memory, or on disk, where they also outlast an interruption."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..audio.sound import Samples
from ..audio.stream import Spool
from ..core.errors import MenuraError
from ..core.files import folder_lock, remove_drafts, replacing
from ..core.results import KeptBeside


@dataclass(frozen=True)
class Scratch:
    folder: Path | None = None
    beside: Path | None = None

    def part(self, name: str) -> "Scratch":
        """For blocks whose names would be the same."""
        return replace(self, folder=self.folder and self.folder / name)

    def spool(self, blocks: Iterable[Samples] = ()) -> Spool:
        """For what is not kept. It lies `beside` the folder, since Windows removes none with an open file."""
        return Spool(self.beside, blocks, in_memory=1 if self.folder else sys.maxsize)


IN_MEMORY = Scratch()


@contextmanager
def scratch_on_disk(folder: Path, job: str) -> Iterator[Scratch]:
    """`job` must change whenever a block could. `folder` is removed once the result is written, and otherwise kept."""
    try:
        with folder_lock(folder):
            for other in folder.iterdir():
                if other.is_dir() and other.name != job:
                    shutil.rmtree(other)
            remove_drafts(folder, below=True)
            yield Scratch(folder / job, folder.parent)
    except KeptBeside:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)


class Blockwise:
    """Blocks along a first axis, read as one tensor: their sum where they overlap, and zeros between them."""

    def __init__(
        self, scratch: Scratch, name: str, blocks: Iterable[tuple[range, Callable[[], Tensor]]], empty: Tensor
    ) -> None:
        """Each block comes as its rows and a way to compute it, which is used unless it is on the disk already.
        One is written while the next is computed. `empty` has no rows, and gives the other axes and the device."""
        self._blocks, self._empty, writing = dict[range, Tensor | Path](), empty, None
        with ThreadPoolExecutor(1, "menura-scratch") as writer:
            for rows, compute in blocks:
                path = scratch.folder and scratch.folder / f"{name}-{rows.start}-{rows.stop}.npy"
                self._blocks[rows] = path or compute()
                if path and not path.is_file():
                    values = compute()
                    if writing:
                        writing.result()
                    writing = writer.submit(_save, path, values)
        if writing:
            writing.result()

    def read(self, start: int, stop: int) -> Tensor:
        touched = [rows for rows in self._blocks if rows.start < stop and start < rows.stop]
        if len(touched) == 1 and (rows := touched[0]).start <= start and stop <= rows.stop:
            return _loaded(self._blocks[rows])[start - rows.start : stop - rows.start]
        pieces = ((rows.start, _loaded(self._blocks[rows])) for rows in touched)
        return overlap_added(pieces, range(start, stop), self._empty)


def overlap_added(pieces: Iterable[tuple[int, Tensor]], rows: range, like: Tensor) -> Tensor:
    """These `rows` of the sum of pieces, each given with its first row. The other axes are as in `like`."""
    result = like.new_zeros(len(rows), *like.shape[1:])
    for start, piece in pieces:
        first, last = max(start, rows.start), min(start + len(piece), rows.stop)
        result[first - rows.start : last - rows.start].add_(piece[first - start : last - start])
    return result


def _save(path: Path, values: Tensor) -> None:
    with replacing(path) as stream:
        np.save(stream, values.numpy())


def _loaded(block: Tensor | Path) -> Tensor:
    try:
        return torch.from_numpy(np.load(block)) if isinstance(block, Path) else block
    except (OSError, ValueError, EOFError) as error:
        raise MenuraError(f"The working file {block} is missing or damaged. Delete it, and convert again.") from error
