"""What is said in the recordings: a transcripts.csv, LJSpeech's metadata.csv, or a .txt beside each."""

import posixpath
import unicodedata
from collections.abc import Mapping

from ..core.errors import MenuraError
from ..core.tables import decode_text, read_table

_TABLES = ("transcripts.csv", "metadata.csv")


def is_transcripts(path: str) -> bool:
    name = posixpath.basename(path).lower()
    return name in _TABLES or name.endswith(".txt")


def read_transcripts(path: str, data: bytes) -> dict[str, str]:
    """Texts by the names that `text_of` looks up. A table's names are relative to its own folder."""
    label, folder = posixpath.basename(path), posixpath.dirname(path)
    if label.lower().endswith(".txt"):
        return {_key(path[: -len(".txt")]): " ".join(decode_text(data, label).split())}
    try:
        rows = read_table(data, label, ("file", "text"))
    except MenuraError:
        # LJSpeech's has no header and no quoting. Its last column has the numbers written out.
        lines = [line.split("|") for line in decode_text(data, label).splitlines() if line.strip()]
        if not lines or not all(len(cells) > 1 for cells in lines):
            raise
        pairs = [(cells[0], cells[-1].strip() or cells[1]) for cells in lines]
        pairs += [(f"wavs/{name}", text) for name, text in pairs]
    else:
        # A comma in a text that was not quoted has cut it into further cells.
        pairs = [(row.cells["file"], f"{row.delimiter} ".join([row.cells["text"], *row.extra])) for row in rows]
    return {_key(posixpath.join(folder, name.strip().replace("\\", "/"))): text.strip() for name, text in pairs}


def names_of(path: str) -> tuple[str, str]:
    """A transcript may name a recording with or without its extension, in any case."""
    return _key(path), _key(posixpath.splitext(path)[0])


def text_of(path: str, texts: Mapping[str, str]) -> str | None:
    return next(filter(None, map(texts.get, names_of(path))), None)


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(path)).casefold()
