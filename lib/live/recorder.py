"""Keeping what a live stream played."""

import time
from pathlib import Path

from ..audio.sound import Samples
from ..core.errors import MenuraError, one_line, require
from ..core.files import numbered_names


class Recorder:
    """A new FLAC in `folder`, named after the time. Unlike a WAV, it has no limit of length."""

    def __init__(self, folder: Path, rate: int) -> None:
        names = numbered_names(folder / time.strftime("live-%Y-%m-%d-%H%M%S.flac"))
        self.path = next(path for path in names if not path.exists())
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._stream = self.path.open("xb")
        except OSError as error:
            raise MenuraError(f"Nothing can be recorded in {folder} ({one_line(error)}). Check it.") from error
        self._file = require("soundfile").SoundFile(self._stream.fileno(), "w", rate, 1, "PCM_24", None, "FLAC", False)

    def write(self, samples: Samples) -> None:
        self._file.write(samples)

    def close(self) -> None:
        with self._stream:
            self._file.close()
