"""Where a conversion keeps its tiles: in memory, or on disk, where they also outlast an interruption."""

import io
import shutil
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core.errors import MenuraError
from ..core.files import remove_drafts, sole_writer, write_bytes

Load = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Scratch:
    folder: Path | None = None

    def keep(self, name: str, compute: Load) -> Load:
        """Compute a tile unless it is already there, and give a way to get it back."""
        if self.folder is None:
            values = compute()
            return lambda: values
        path = self.folder / f"{name}.npy"
        if not path.is_file():
            data = io.BytesIO()
            np.save(data, compute())
            write_bytes(path, data.getvalue())
        return lambda: _read(path)


IN_MEMORY = Scratch()


def _read(path: Path) -> np.ndarray:
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError) as error:
        raise MenuraError(f"The working file {path} is missing or damaged. Delete it, and convert again.") from error


@contextmanager
def scratch_on_disk(folder: Path, job: str) -> Iterator[Scratch]:
    """`job` must change whenever a tile could. `folder` is removed if the block ends well, and otherwise kept."""
    with sole_writer(folder):
        for other in folder.iterdir():
            if other.is_dir() and other.name != job:
                shutil.rmtree(other)
        remove_drafts(folder, below=True)
        yield Scratch(folder / job)
    shutil.rmtree(folder)


class Track:
    """Tiles along a first axis, read as one array. They must be added in order, and cover what is read."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._loads: list[Load] = []

    def add(self, start: int, load: Load) -> None:
        self._starts.append(start)
        self._loads.append(load)

    def read(self, start: int, stop: int) -> np.ndarray:
        touched = range(bisect_right(self._starts, start) - 1, bisect_right(self._starts, stop - 1))
        return np.concatenate(
            [
                self._loads[index]()[max(start - self._starts[index], 0) : stop - self._starts[index]]
                for index in touched
            ]
        )
