"""Encoding sound with libsndfile."""

import io
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..core.errors import MenuraError, require
from ..core.files import Record, replacing
from .filters import resample
from .sound import MAX_CHANNELS, MAX_RATE, MIN_RATE, Samples, Sound

_MP3_RATES = (8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_ANY_RATE = range(MIN_RATE, MAX_RATE + 1)


@dataclass(frozen=True)
class FileFormat:
    container: str
    encoding: str
    rates: Sequence[int] = _ANY_RATE
    max_channels: int = MAX_CHANNELS

    def nearest_rate(self, rate: int) -> int:
        """`rate` if the format supports it; else the next one up, so that no band is lost, or the highest."""
        return self.rates[min(bisect_left(self.rates, rate), len(self.rates) - 1)]

    def nearest_channels(self, channels: int) -> int:
        """For the same signal in every channel, where nothing is lost by having fewer."""
        return channels if channels <= self.max_channels else 2

    def check_holds(self, rate: int, channels: int, cure: str) -> None:
        if rate not in self.rates or channels > self.max_channels:
            what = f"{channels} channels" if channels > self.max_channels else f"a sample rate of {rate} Hz"
            raise MenuraError(f"{self.container} cannot hold {what}. {cure}")


WAV = FileFormat("WAV", "PCM_24")
# The narrowest of ours and of ComfyUI's savers, which also take any audio of over two channels for stereo.
MP3 = FileFormat("MP3", "MPEG_LAYER_III", _MP3_RATES, 2)
_FORMATS = {
    ".wav": WAV,
    # libsndfile keeps to FLAC's streamable subset, which counts higher rates in tens.
    ".flac": FileFormat("FLAC", "PCM_24", (*range(MIN_RATE, 65_536), *range(65_540, MAX_RATE + 1, 10)), 8),
    ".ogg": FileFormat("OGG", "VORBIS", range(MIN_RATE, 200_001)),
    ".mp3": MP3,
}
# libsndfile's Vorbis encoder overflows the stack when given a long file in one call.
_BLOCK = 2**15
# A WAV counts its bytes in 32 bits.
_LARGEST_WAV_BYTES = 2**32 - 2**16


def format_of(path: Path) -> FileFormat:
    if path.suffix.lower() not in _FORMATS:
        raise MenuraError(f"Cannot write audio as '{path.name}'. End the name in one of: {', '.join(_FORMATS)}.")
    return _FORMATS[path.suffix.lower()]


def at_nearest_rate(sound: Sound, form: FileFormat) -> Sound:
    """For sound at a rate that the user did not choose, such as a model's own."""
    rate = form.nearest_rate(sound.rate)
    return Sound(np.stack([resample(channel, sound.rate, rate) for channel in sound.samples]), rate)


def _encode(stream: BinaryIO, blocks: Iterable[Samples], suffix: str, rate: int, channels: int, length: int) -> None:
    """Each block is [channels, samples], or [samples] for the same in every channel."""
    soundfile = require("soundfile")
    form = _FORMATS[suffix.lower()]
    form.check_holds(rate, channels, "Write a .wav instead.")
    container = "RF64" if form is WAV and 3 * channels * length > _LARGEST_WAV_BYTES else form.container
    target = _Target(stream)
    try:
        with soundfile.SoundFile(target, "w", rate, channels, form.encoding, format=container) as file:
            for block in blocks:
                block = np.broadcast_to(block, (channels, block.shape[-1]))
                for start in range(0, block.shape[1], _BLOCK):
                    file.write(np.clip(block[:, start : start + _BLOCK].T, -1, 1))
                target.check()
    except soundfile.SoundFileError as error:
        target.check()
        reason = getattr(error, "error_string", "no reason given").rstrip(".")
        raise MenuraError(f"The sound could not be encoded as {container} ({reason}). Write a .wav instead.") from error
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


def write_blocks(
    path: Path, blocks: Iterable[Samples], rate: int, channels: int, length: int, record: Record | None = None
) -> None:
    format_of(path)
    with replacing(path, record) as stream:
        _encode(stream, blocks, path.suffix, rate, channels, length)


def write_sound(path: Path, sound: Sound, record: Record | None = None) -> None:
    write_blocks(path, [sound.samples], sound.rate, len(sound.samples), sound.length, record)
