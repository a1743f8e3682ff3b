"""What a recording's own bytes say of its length, where FFmpeg does not tell."""

import io
import re
from dataclasses import dataclass
from typing import BinaryIO

# Programs that write as they record put a number near 2 or 4 GiB, to be corrected when they stop.
_UNFINISHED = (range(2**31 - 2**16, 2**31 + 2**16), range(2**32 - 2**16, 2**32))
_LARGEST_OGG_PAGE = 65_307
_OGG_LAST_PAGE = 4


@dataclass(frozen=True)
class WavLength:
    """`seconds` is 0 if the header was never finished. `runs_on` says that the samples pass their declared end."""

    seconds: float = 0.0
    runs_on: bool = False


def wav_start(stream: BinaryIO) -> int:
    """After the ID3 tag that some taggers put in front of a WAV; 0 for any other file."""
    stream.seek(0)
    head = stream.read(10)
    if not head.startswith(b"ID3"):
        return 0
    start = stream.seek(10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:]))))
    return start * (stream.read(4) == b"RIFF")


def wav_length(stream: BinaryIO, size: int) -> WavLength:
    stream.seek(0)
    head, byte_rate = stream.read(12), 0
    if head[:4] not in (b"RIFF", b"RIFX") or head[8:] != b"WAVE":
        return WavLength()

    def number(data: bytes) -> int:
        return int.from_bytes(data, "little" if head[:4] == b"RIFF" else "big")

    for _ in range(64):
        chunk, start = stream.read(8), stream.tell()
        length = number(chunk[4:])
        if chunk[:4] == b"fmt ":
            byte_rate = number(stream.read(12)[8:])
        end = stream.seek(start + length + length % 2)
        if chunk[:4] == b"data":
            after = stream.read(8)
            is_chunk = re.fullmatch(rb"[\w ]{4}", after[:4]) and end + 8 + number(after[4:]) <= size + 1
            runs_on = len(after) == 8 and not is_chunk and not after.startswith((b"TAG", b"ID3"))
            is_cut = start + length > size and byte_rate and not any(length in span for span in _UNFINISHED)
            return WavLength(length / byte_rate if is_cut else 0.0, runs_on)
    return WavLength()


def is_truncated_ogg(stream: BinaryIO) -> bool:
    """Whether its last page is not whole, or is not marked as the last."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(max(size - 2 * _LARGEST_OGG_PAGE, 0))
    page = stream.read().rpartition(b"OggS\0")[2]
    if len(page) < 22:
        return True
    table = page[22 : 22 + page[21]]
    return not page[0] & _OGG_LAST_PAGE or len(page) < 22 + page[21] + sum(table)
