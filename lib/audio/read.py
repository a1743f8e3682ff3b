"""Decoding any recording with PyAV. The format is told from the bytes, never from the name."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..core.errors import MenuraError, one_line, require
from ..core.progress import Advance, ignore_progress
from .sound import BLOCK, Samples, Sound, check_size

# No playlists or concat scripts: those make the decoder open other files and addresses.
_CONTAINERS = "wav,w64,flac,mp3,ogg,mov,aiff,matroska,aac,caf,asf,amr,wv,au,avi,ac3,eac3,mpegts,ape"
SOUND_SUFFIXES = (
    *(".wav", ".w64", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".mov", ".aac", ".aif", ".aiff"),
    *(".caf", ".wma", ".amr", ".wv", ".au", ".ape", ".mkv", ".mka", ".webm"),
)
_TORN_END_BYTES = 2**15
_CURE = "Export it again as WAV or FLAC, or leave it out."


def read_sound(path: Path, advance: Advance = ignore_progress) -> Sound:
    return _joined(read_blocks(path, advance))


def decode_sound(stream: BinaryIO, label: str, advance: Advance = ignore_progress) -> Sound:
    return _joined(decode_blocks(stream, label, advance))


def _joined(blocks: Iterator[Sound]) -> Sound:
    parts = list(blocks)
    return Sound(np.concatenate([part.samples for part in parts], axis=1), parts[0].rate)


def read_blocks(path: Path, advance: Advance) -> Iterator[Sound]:
    if not path.is_file():
        raise MenuraError(f"There is no file {path}. Check the path.")
    try:
        with path.open("rb") as stream:
            yield from decode_blocks(stream, path.name, advance)
    except OSError as error:
        raise MenuraError(f"{path.name} cannot be opened ({one_line(error)}). Check its permissions.") from error


def decode_blocks(stream: BinaryIO, label: str, advance: Advance = ignore_progress) -> Iterator[Sound]:
    av = require("av")
    size = stream.seek(0, io.SEEK_END)
    if not size:
        raise MenuraError(f"{label} is an empty file. Copy it again, or leave it out.")
    options = {"format_whitelist": _CONTAINERS}
    if _understates_its_length(stream, size):
        options["ignore_length"] = "1"
    stream.seek(0)
    # Before version 19, which dropped this argument, a tag that is not UTF-8 is an error without it.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        with av.open(_Nameless(stream), "r", options=options, **lenient) as container:
            if not container.streams.audio:
                raise MenuraError(f"{label} has no sound track. Leave it out.")
            for block in _decode_track(container, label):
                block.check(label)
                yield block
                if block.length >= BLOCK:
                    advance(min(stream.tell() / size, 1.0))
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", None) or one_line(error)
        raise MenuraError(f"{label} is not audio that can be read, or is damaged ({reason}). {_CURE}") from error


class _Nameless:
    """Hides a stream's file name, so that a wrong extension cannot mislead the decoder."""

    def __init__(self, stream: BinaryIO) -> None:
        self.read, self.tell = stream.read, stream.tell
        self._stream = stream

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return self._stream.seek(offset, whence)
        except (OSError, ValueError):
            return -1  # How FFmpeg expects to hear of a seek before the start of a tiny file.


def _frames(container: Any, track: Any) -> Iterator[Any]:
    """A torn last packet or a tag at the end is no loss, but damage with sound after it is an error."""
    damage, skipped = None, 0
    for packet in container.demux(track):
        try:
            frames = packet.decode()
        except require("av").InvalidDataError as error:
            damage, skipped, frames = error, skipped + packet.size, []
        if damage and ((frames and packet.size) or skipped > _TORN_END_BYTES):
            raise damage
        yield from frames


def _decode_track(container: Any, label: str) -> Iterator[Sound]:
    track = container.streams.audio[0]
    if track.codec_context is None:
        raise MenuraError(f"{label} uses an audio codec that cannot be decoded. {_CURE}")
    # An MP3's duration may be a guess from its first frame; the running count below still holds it.
    declared = 0 if container.format.name in ("mp3", "aac") else (container.duration or 0) / 1e6
    blocks: list[Samples] = []
    length = given = rate = 0
    to_float = None
    for frame in _frames(container, track):
        if to_float is None:
            rate = frame.sample_rate
            check_size(frame.layout.nb_channels, int(declared * rate), rate, label)
            # Interleaved, because PyAV mishandles planar frames of eight or more channels.
            to_float = require("av").AudioResampler(format="flt")
        if frame.sample_rate != rate:
            raise MenuraError(f"{label} changes its sample rate part way through. {_CURE}")
        for block in to_float.resample(frame):
            blocks.append(block.to_ndarray().reshape(block.samples, -1))
            length += block.samples
            check_size(blocks[-1].shape[1], length, rate, label)
        if length - given >= BLOCK:
            yield Sound(np.concatenate(blocks).T, rate)
            blocks, given = [], length
    if not length:
        raise MenuraError(f"{label} holds no samples. Record or export it again.")
    if length > given:
        yield Sound(np.concatenate(blocks).T, rate)


def _understates_its_length(stream: BinaryIO, size: int) -> bool:
    """Whether a WAV's samples run on past their declared end, as when a recorder was cut off."""
    stream.seek(0)
    head = stream.read(12)
    if head[:4] != b"RIFF" or head[8:] != b"WAVE":
        return False
    for _ in range(64):
        chunk = stream.read(8)
        length = int.from_bytes(chunk[4:], "little")
        end = stream.seek(length + length % 2, io.SEEK_CUR)
        if chunk[:4] == b"data":
            after = stream.read(8)
            fits = end + 8 + int.from_bytes(after[4:], "little") <= size + 1
            is_chunk = re.fullmatch(rb"[\w ]{4}", after[:4]) and fits
            return len(after) == 8 and not is_chunk and not after.startswith((b"TAG", b"ID3"))
    return False
