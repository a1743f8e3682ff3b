"""A long mono signal that can be sliced like an array, and takes disk rather than memory."""

import copy
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from ..core.errors import MenuraError, one_line
from .sound import BLOCK, Samples

_IN_MEMORY_BYTES = 2**24
_SAMPLE_BYTES = 4


class Signal(Protocol):
    """An array or a Spool."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> Samples: ...


def blocks_of(signal: Signal) -> Iterator[Samples]:
    return (signal[start : start + BLOCK] for start in range(0, len(signal), BLOCK))


class Spool:
    """Its file has no name, so even a killed job leaves none. `folder` should be beside the job's result, since the
    temporary folder may be small or in memory."""

    def __init__(self, folder: Path | None, blocks: Iterable[Samples] = ()) -> None:
        self._folder = folder and next(place for place in (folder, *folder.absolute().parents) if place.is_dir())
        place = str(self._folder) if self._folder else None
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=place)  # noqa: SIM115
        self._span, self._gain = range(0), np.float32(1)
        for block in blocks:
            self.append(block)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._span)

    def __getitem__(self, span: slice) -> Samples:
        positions = self._span[span]
        self._file.seek(_SAMPLE_BYTES * positions.start)
        return np.frombuffer(self._file.read(_SAMPLE_BYTES * len(positions)), np.float32) * self._gain

    def __setitem__(self, span: slice, samples: Samples) -> None:
        try:
            self._file.seek(_SAMPLE_BYTES * self._span[span].start)
            self._file.write(samples.astype(np.float32, copy=False).tobytes())
        except OSError as error:
            place = self._folder or tempfile.gettempdir()
            raise MenuraError(f"Could not write in {place} ({one_line(error)}). Make room on that disk.") from error

    def append(self, samples: Samples) -> None:
        self._span = range(len(self) + len(samples))
        self[len(self) - len(samples) :] = samples

    def view(self, span: slice = slice(None), gain: float = 1.0) -> Self:
        """To read a part, at another level, without a copy."""
        part = copy.copy(self)
        part._span, part._gain = self._span[span], self._gain * np.float32(gain)
        return part
