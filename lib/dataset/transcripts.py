"""A transcripts.csv among the recordings, as spreadsheets save it."""

import codecs
import csv
import io
import posixpath

from ..core.errors import MenuraError

TRANSCRIPTS_NAME = "transcripts.csv"


def is_transcripts(path: str) -> bool:
    return posixpath.basename(path).lower() == TRANSCRIPTS_NAME


def read_transcripts(path: str, data: bytes) -> dict[str, str]:
    """Texts by recording. The table's file names are relative to its own folder."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        table = data.decode("utf-16" if wide else "utf-8-sig")
        for delimiter in ",;\t|":
            rows = csv.reader(io.StringIO(table, newline=""), delimiter=delimiter)
            for row in rows:
                header = [cell.strip().lower() for cell in row]
                if "file" in header and "text" in header:
                    file, text = header.index("file"), header.index("text")
                    return {
                        _beside(path, line[file]): line[text].strip()
                        for line in rows
                        if len(line) > max(file, text) and line[file].strip()
                    }
    except (UnicodeError, csv.Error) as error:
        raise MenuraError(f"{TRANSCRIPTS_NAME} is not a UTF-8 table. Save it as 'CSV UTF-8'.") from error
    raise MenuraError(f"{TRANSCRIPTS_NAME} has no header row. Name its columns 'file' and 'text'.")


def _beside(table: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(table), name.strip().replace("\\", "/")))
