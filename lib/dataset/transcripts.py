"""What is said in the recordings: a transcripts.csv, LJSpeech's metadata.csv, or a .txt beside each."""

import posixpath
import re
import unicodedata
from collections.abc import Mapping
from itertools import pairwise, zip_longest
from statistics import median

from ..core.errors import MenuraError, require
from ..core.tables import NoHeader, decode_text, read_table

_TABLES = ("transcripts.csv", "metadata.csv")
# Coqui's, Hugging Face's and Common Voice's, among others.
_NAMES = {
    **dict.fromkeys(("audio_file", "file_name", "filename", "wav_filename", "path", "audio_path", "audio"), "file"),
    **dict.fromkeys(("transcript", "transcription", "sentence"), "text"),
}
_ALIKE_PERCENT = 60


def is_transcripts(path: str) -> bool:
    name = posixpath.basename(path).lower()
    return name in _TABLES or name.endswith(".txt")


def read_transcripts(path: str, data: bytes) -> dict[str, str]:
    """Texts by the names that `text_of` looks up. A table's names are relative to its own folder."""
    label, folder = posixpath.basename(path), posixpath.dirname(path)
    if label.lower().endswith(".txt"):
        return {_key(path[: -len(".txt")]): " ".join(decode_text(data, label).split())}
    text = _out_of_cells(decode_text(data, label))
    try:
        rows = read_table(text.encode(), label, ("file", "text"), _NAMES, prose="text")
        pairs = [(row.cells["file"], row.cells["text"]) for row in rows]
    except NoHeader:
        # LJSpeech's and its like have no header and no quoting.
        lines = [line.split("|") for line in text.splitlines() if line.strip()]
        if not lines or not all(len(cells) > 1 for cells in lines):
            raise
        pairs = list(zip((cells[0] for cells in lines), _texts_of(lines, label), strict=True))
    pairs += [(f"wavs/{name}", said) for name, said in pairs]
    # A name as it stands wins over the same in the folder wavs.
    named = reversed(pairs)
    return {_key(posixpath.join(folder, name.strip().replace("\\", "/"))): said.strip() for name, said in named}


def _out_of_cells(text: str) -> str:
    """A spreadsheet does not split a table with bars. It saves a line as one cell, quoted if need be, or splits it at
    its commas and pads all rows with more of them to one length."""
    lines = [line for line in text.splitlines() if line.strip(",; ")]
    if not lines or not all("|" in line for line in lines):
        return text
    for mark in ",;":
        if len({line.count(mark) for line in lines}) == 1 and not all(line.endswith(mark) for line in lines):
            lines = [line.rstrip(mark) for line in lines]
    cells = (re.fullmatch(r'"((?:[^"|]|"")*\|(?:[^"]|"")*)"', line) for line in lines)
    return "\n".join(cell[1].replace('""', '"') if cell else line for cell, line in zip(cells, lines, strict=True))


def _texts_of(lines: list[list[str]], label: str) -> list[str]:
    """After the name may come a text, the same with its numbers written out, a speaker or a language, in any order."""
    padded = [[cell.strip() for cell in column] for column in zip_longest(*lines, fillvalue="")]
    columns = [column for column in padded[1:] if any(column)] or padded[1:2]
    if len(columns) > 1:
        columns = [column for column in columns if not _is_label(column)] or columns
    if all(_say_the_same(*pair) for pair in pairwise(columns)):
        return [next(filter(None, reversed(cells)), "") for cells in zip(*columns, strict=True)]
    raise MenuraError(
        f"{label} has no header, and more than one of its columns could be the text. Add a first row that names "
        "them, such as file|text|speaker."
    )


def _is_label(column: list[str]) -> bool:
    """Single words, or a few values that come again and again."""
    cells = list(filter(None, column))
    return all(len(cell.split()) == 1 for cell in cells) or (len(cells) > 1 and len(set(cells)) <= len(cells) / 2)


def _say_the_same(column: list[str], other: list[str]) -> bool:
    ratio = require("rapidfuzz.fuzz").token_set_ratio
    scores = [ratio(*pair, processor=str.casefold) for pair in zip(column, other, strict=True) if all(pair)]
    return not scores or median(scores) >= _ALIKE_PERCENT


def names_of(path: str) -> tuple[str, str]:
    """A transcript may name a recording with or without its extension, in any case."""
    return _key(path), _key(posixpath.splitext(path)[0])


def text_of(path: str, texts: Mapping[str, str]) -> str | None:
    return next(filter(None, map(texts.get, names_of(path))), None)


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(path)).casefold()
