"""Removing what Prepare stored only on its way: it may hold people and music that the user left out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.errors import MenuraError

# Deepest first. Not the other features, which a training may be writing meanwhile.
_FOLDERS = ("features/scene", "features", "cuts", "clips")


def _stored(folder: Path) -> set[Path]:
    return {path for name in _FOLDERS for path in (folder / name).glob("*") if path.is_file()}


@contextmanager
def undone_if_refused(folder: Path) -> Iterator[None]:
    """A cancelled job keeps its work, to go on from there."""
    before = _stored(folder)
    try:
        yield
    except MenuraError:
        for path in _stored(folder) - before:
            path.unlink()
        for path in (folder / name for name in _FOLDERS):
            if path.is_dir() and not any(path.iterdir()):
                path.rmdir()
        raise


def remove_unused_clips(folder: Path, ids: set[str]) -> None:
    """Those of `ids` that neither a version nor the report names. By their text, so that a damaged one counts too."""
    for path in [*(folder / "versions").glob("*.json"), folder / "report.json"] if ids else ():
        ids = ids - set(re.findall("[0-9a-f]{20}", path.read_text("latin-1")))
    for name in ids:
        (folder / "clips" / f"{name}.wav").unlink(missing_ok=True)
