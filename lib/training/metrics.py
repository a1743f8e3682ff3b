"""A run's metrics.jsonl: one JSON object per line."""

import json
from collections.abc import Mapping
from pathlib import Path

from ..core.errors import MenuraError
from ..core.files import write_bytes


class MetricsLog:
    def __init__(self, path: Path) -> None:
        self._path = path

    def append(self, row: Mapping[str, float]) -> None:
        try:
            with self._path.open("a", encoding="utf-8", newline="\n") as stream:
                stream.write(json.dumps(row, allow_nan=False) + "\n")
        except OSError as error:
            raise MenuraError(
                f"Could not write {self._path} ({error.strerror}). Make room on the disk and train again to resume."
            ) from error

    def rewind(self, step: int) -> None:
        """Forget the steps after `step`, which are about to be taken again, and a line that a crash cut short."""
        if self._path.exists():
            *whole_lines, _ = self._path.read_bytes().split(b"\n")
            write_bytes(self._path, b"".join(line + b"\n" for line in whole_lines if json.loads(line)["step"] <= step))
