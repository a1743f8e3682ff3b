"""Reading tables and text as spreadsheets and editors save them, and writing tables that they open safely."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from .errors import MenuraError

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 30
_LONGEST_HEADER = 10_000


@dataclass(frozen=True)
class Row:
    """`cells` are by column name, in lower case. `number` is a spreadsheet's; `extra` is beyond the header."""

    number: int
    cells: dict[str, str]
    extra: list[str]
    delimiter: str


def decode_text(data: bytes, label: str) -> str:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    refusal = MenuraError(f"{label} is not UTF-8 text. Save it as 'CSV UTF-8', or as plain text in UTF-8.")
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        raise refusal from error
    if "\0" in text:
        raise refusal
    return text


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=strict)


def read_table(data: bytes, label: str, required: Collection[str]) -> list[Row]:
    """The rows that are not blank, under the first one that names all the `required` columns."""
    text, found = decode_text(data, label), []
    for delimiter in _DELIMITERS:
        for number, line in zip(range(1, _ROWS_ABOVE_HEADER), io.StringIO(text, newline=""), strict=False):
            header = [cell.strip().casefold() for cell in next(_reader([line[:_LONGEST_HEADER]], delimiter), [])]
            if set(required) <= set(header):
                found.append((header, delimiter, number))
                break
    if not found:
        raise MenuraError(f"{label} has no header row. Name its columns {' and '.join(map(repr, required))}.")
    # A single column has no delimiter, and a tab is the least likely to be within a cell.
    header, delimiter, above = max(found, key=lambda one: (len(one[0]), one[1] == "\t"))
    numbered: list[tuple[int, list[str]]] = []
    try:
        numbered.extend(
            enumerate(_reader(islice(io.StringIO(text, newline=""), above, None), delimiter, True), above + 1)
        )
    except csv.Error as error:
        raise MenuraError(
            f"Row {above + len(numbered) + 1} of {label} has a stray quote. Remove it, or save the table again as CSV."
        ) from error
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise MenuraError(f"{label} has two columns named {twice[0][:40]!r}. Remove one.")
    cleaned = ((number, [cell.strip() for cell in row] + [""] * len(header)) for number, row in numbered)
    return [
        Row(number, dict(zip(header, cells, strict=False)), list(filter(None, cells[len(header) :])), delimiter)
        for number, cells in cleaned
        if any(cells) and [cell.casefold() for cell in cells[: len(header)]] != header
    ]


def read_number(cell: str) -> float:
    """With a decimal point or comma, and any kind of minus. Raises ValueError."""
    plain = re.sub(r"[−–]", "-", re.sub(r"\s", "", cell)).replace(",", ".").removeprefix("'")
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", plain):
        raise ValueError(f"{cell[:40]!r} is not a number")
    return float(plain)


def encode_table(rows: Iterable[Sequence[object]]) -> bytes:
    """UTF-8 that Excel recognises. Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = io.StringIO(newline="")
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode("utf-8-sig", "replace")
