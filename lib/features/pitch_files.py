"""The rows of a pitch file: Menura's own, CREPE's, Praat's, and bare pairs of numbers."""

import re
from dataclasses import dataclass

from ..core.errors import MenuraError
from ..core.tables import Row, decode_text, read_number, read_table

_NAMES = {
    **dict.fromkeys(("time", "time_s", "time (s)", "timestamp", "t"), "seconds"),
    **dict.fromkeys(("frequency", "f0", "f0_hz", "f0 (hz)", "pitch", "pitch_hz", "frequency (hz)", "freq"), "hz"),
    "periodicity": "confidence",
}
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


@dataclass(frozen=True)
class PitchRows:
    """Each has `seconds` and `hz`. `end` is the sound's length where the file gives it."""

    rows: list[Row]
    end: float = 0.0


def pitch_rows(data: bytes, label: str) -> PitchRows:
    text = decode_text(data, label).lstrip()
    if "ooTextFile" in text[:40]:
        return _pitch_tier(text, label)
    first = next(iter(text.splitlines()), "")
    # In '0,01 220' the comma is a decimal one, and in '0.01, 220' it is the delimiter.
    if (
        not re.search(r"[;\t|]|,\s|\s,", first)
        and re.fullmatch(r"\S+( +\S+)+ *", first)
        and not re.search(r"[a-z)],", first)
    ):
        text = re.sub(r"(?<=\S) +(?=\S)", "\t", text)
        first = text.splitlines()[0]
    if not re.match(r"[\d.]", text):
        return PitchRows(read_table(text.encode(), label, ("seconds", "hz"), _NAMES))
    delimiter = next((mark for mark in ";\t|," if mark in first), None)
    if delimiter is None:
        raise MenuraError(f"{label} has one number in a row, and no times. Give rows of seconds and hz.")
    rows = read_table(f"seconds{delimiter}hz\n{text}".encode(), label, ("seconds", "hz"))
    if rows[0].extra:
        raise MenuraError(f"{label} has more than two columns and no header. Name them, as seconds, hz and confidence.")
    return PitchRows([Row(row.number - 1, row.cells, row.extra) for row in rows])


def _pitch_tier(text: str, label: str) -> PitchRows:
    """Praat's text, short text and spreadsheet forms all hold the start, the end, a count and then the points."""
    kind, _, body = text.partition('"PitchTier"')
    if not body or len(kind) > 80:
        raise MenuraError(
            f"{label} is a Praat object, but no PitchTier. In Praat, use 'Down to PitchTier' and save that."
        )
    numbers = re.findall(_NUMBER, re.sub(r"\[\d+]", "", body))
    if len(numbers) < 3 or len(numbers) != 3 + 2 * float(numbers[2]):
        raise MenuraError(f"{label} does not hold as many points as it says. Save it again.")
    points = enumerate(zip(numbers[3::2], numbers[4::2], strict=True), 1)
    return PitchRows([Row(number, {"seconds": time, "hz": hz}, []) for number, (time, hz) in points], float(numbers[1]))


def pitch_of(row: Row) -> float:
    """0 if unvoiced. CREPE gives every frame a pitch, and a low confidence where there is none."""
    cell, confidence = row.cells["hz"], row.cells.get("confidence")
    if cell.lower() in ("", "nan", "--undefined--", "undefined", "?") or (confidence and read_number(confidence) < 0.5):
        return 0.0
    return max(read_number(cell), 0.0)
