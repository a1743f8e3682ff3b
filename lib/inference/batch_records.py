"""What a batch job leaves beside its results: a ledger of what is done, and a report."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.errors import MenuraError
from ..core.files import check_format, write_bytes, write_unless_taken
from ..core.host import Host
from ..core.tables import encode_table
from .batch_lines import Line

FORMAT = 1
REPORT_NAME = "report.csv"
_LEDGER_NAME = ".menura-batch.jsonl"
_COLUMNS = ("file", "status", "problems", "output", "voice", "shift", "seconds")
_QUOTED = 10


class Ledger:
    """One JSON object for each finished line, appended as it is done, so that a killed job loses one line at most."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _LEDGER_NAME
        self.entries: dict[str, dict[str, Any]] = {}
        for text in self._path.read_bytes().splitlines() if self._path.is_file() else ():
            # A line that a crash cut short only means that its file is converted again.
            with suppress(ValueError):
                entry = json.loads(text)
                check_format(entry, FORMAT, self._path)
                self.entries[entry["output"]] = entry

    def add(self, output: str, **facts: Any) -> None:
        entry = self.entries[output] = {"format": FORMAT, "output": output, **facts}
        with self._path.open("a", encoding="ascii") as stream:
            stream.write(json.dumps(entry) + "\n")

    def compact(self) -> None:
        write_bytes(self._path, "".join(json.dumps(entry) + "\n" for entry in self.entries.values()).encode())


def report_rows(lines: Sequence[Line]) -> list[dict[str, Any]]:
    """JSON values: failures first, then the doubtful lines."""
    ordered = sorted(lines, key=lambda line: (line.status != "failed", -len(line.problems)))
    return [dict(zip(_COLUMNS, _cells(line), strict=True)) for line in ordered]


def _cells(line: Line) -> list[object]:
    numbers = (None if number is None else round(number, 3) for number in (line.shift, line.seconds))
    return [
        line.name,
        line.status,
        " ".join(line.problems),
        line.output * (line.status != "failed"),
        line.voice,
        *numbers,
    ]


def write_report(host: Host, folder: Path, lines: Sequence[Line]) -> None:
    """On Windows, a report that is open in Excel cannot be replaced."""
    data = encode_table([_COLUMNS, *(list(row.values()) for row in report_rows(lines))])
    try:
        write_bytes(folder / REPORT_NAME, data)
    except MenuraError as error:
        host.notify(f"{error} The report is in {write_unless_taken(folder / REPORT_NAME, data).name} instead.")


def summary(lines: Sequence[Line], is_dry: bool) -> str:
    """The problems first. A real run's are all in its report, so only some are quoted."""
    troubled = [row for row in report_rows(lines) if row["problems"]]
    quoted = [f"{row['file']}: {row['problems']}" for row in troubled[: None if is_dry else _QUOTED]]
    counts = Counter(line.status for line in lines)
    work = f"{counts['new']} to convert" if is_dry else f"{counts['converted']} converted"
    doubtful = f", {len(troubled) - counts['failed']} worth a listen" * (len(troubled) > counts["failed"])
    return "\n".join([*quoted, f"{work}, {counts['unchanged']} unchanged, {counts['failed']} failed{doubtful}."])
