"""Encoding sound with libsndfile."""

import io
from pathlib import Path

import numpy as np

from ..core.errors import MenuraError, one_line, require
from ..core.files import write_bytes
from .sound import Sound

_FORMATS = {
    ".wav": ("WAV", "PCM_24"),
    ".flac": ("FLAC", "PCM_24"),
    ".ogg": ("OGG", "VORBIS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
}
# libsndfile's Vorbis encoder overflows the stack when given a long file in one call.
_BLOCK = 2**15


def check_writable_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise MenuraError(f"Cannot write audio as '{path.name}'. End the name in one of: {', '.join(_FORMATS)}.")


def encode_sound(sound: Sound, suffix: str) -> bytes:
    soundfile = require("soundfile")
    container, encoding = _FORMATS[suffix.lower()]
    data = io.BytesIO()
    try:
        with soundfile.SoundFile(data, "w", sound.rate, len(sound.samples), encoding, format=container) as file:
            for start in range(0, sound.length, _BLOCK):
                file.write(np.clip(sound.samples[:, start : start + _BLOCK].T, -1, 1))
    except soundfile.SoundFileError as error:
        raise MenuraError(
            f"{container} cannot hold {len(sound.samples)} channels at {sound.rate} Hz ({one_line(error)}). "
            "Write a .wav instead."
        ) from error
    return data.getvalue()


def write_sound(path: Path, sound: Sound) -> None:
    check_writable_format(path)
    write_bytes(path, encode_sound(sound, path.suffix))
