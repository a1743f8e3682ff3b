"""Encoding sound with libsndfile."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..core.errors import MenuraError, one_line, require
from ..core.files import replacing
from .sound import Samples, Sound

_FORMATS = {
    ".wav": ("WAV", "PCM_24"),
    ".flac": ("FLAC", "PCM_24"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
}
# libsndfile's Vorbis encoder overflows the stack when given a long file in one call.
_BLOCK = 2**15
# A WAV counts its bytes in 32 bits.
_LARGEST_WAV_BYTES = 2**32 - 2**16


def check_writable_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise MenuraError(f"Cannot write audio as '{path.name}'. End the name in one of: {', '.join(_FORMATS)}.")


def _encode(stream: BinaryIO, blocks: Iterable[Samples], suffix: str, rate: int, channels: int, length: int) -> None:
    """Each block is [channels, samples], or [samples] for the same in every channel."""
    soundfile = require("soundfile")
    container, encoding = _FORMATS[suffix.lower()]
    if container == "WAV" and 3 * channels * length > _LARGEST_WAV_BYTES:
        container = "RF64"
    target = _Target(stream)
    try:
        with soundfile.SoundFile(target, "w", rate, channels, encoding, format=container) as file:
            for block in blocks:
                block = np.broadcast_to(block, (channels, block.shape[-1]))
                for start in range(0, block.shape[1], _BLOCK):
                    file.write(np.clip(block[:, start : start + _BLOCK].T, -1, 1))
                target.check()
    except soundfile.SoundFileError as error:
        target.check()
        raise MenuraError(
            f"{container} cannot hold {channels} channels at {rate} Hz ({one_line(error)}). Write a .wav instead."
        ) from error
    target.check()


class _Target:
    """Keeps a failure, such as a full disk, for `check`: raised inside libsndfile's callback, it would be lost."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.tell = stream, stream.tell
        self._failure: OSError | None = None

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            self._failure = self._failure or error

    def write(self, data: bytes) -> int:
        self._attempt(lambda: self._stream.write(data))
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        self._attempt(lambda: self._stream.seek(offset, whence))

    def check(self) -> None:
        if self._failure:
            raise self._failure


def encode_sound(sound: Sound, suffix: str) -> bytes:
    data = io.BytesIO()
    _encode(data, [sound.samples], suffix, sound.rate, *sound.samples.shape)
    return data.getvalue()


def write_blocks(path: Path, blocks: Iterable[Samples], rate: int, channels: int, length: int) -> None:
    check_writable_format(path)
    with replacing(path) as stream:
        _encode(stream, blocks, path.suffix, rate, channels, length)


def write_sound(path: Path, sound: Sound) -> None:
    write_blocks(path, [sound.samples], sound.rate, *sound.samples.shape)
