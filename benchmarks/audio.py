"""Reading, writing and degrading the benchmarks' audio, which is mono at 16 kHz unless a rate is given."""

from pathlib import Path

import numpy as np
from scipy import signal

from menura.audio.filters import resample
from menura.audio.level import speech_rms
from menura.audio.read import SOUND_SUFFIXES, read_sound
from menura.audio.sound import Sound
from menura.audio.write import write_sound
from menura.core.errors import MenuraError
from menura.core.paths import files_under

RATE, SPEECH_RMS = 16_000, 0.05


def read(path: Path, rate: int = RATE) -> np.ndarray:
    sound = read_sound(path)
    return resample(sound.mono(), sound.rate, rate)


def write(path: Path, audio: np.ndarray, rate: int = RATE) -> None:
    write_sound(path, Sound(audio[None], rate))


def sound_files(folder: Path) -> list[Path]:
    paths = files_under(folder) if folder.is_dir() else []
    found = sorted(path for path in paths if path.suffix.lower() in SOUND_SUFFIXES)
    if not found:
        raise MenuraError(f"{folder} is no folder of sound files. Check the path.")
    return found


def sounds_in(folder: Path) -> dict[Path, np.ndarray]:
    """By each file's place in the folder, without its suffix."""
    found = {}
    for path in sound_files(folder):
        name = path.relative_to(folder).with_suffix("")
        if name in found:
            raise MenuraError(f"{folder} has two files named {name}. Remove one.")
        found[name] = read(path)
    return found


def joined(folder: Path, rate: int = RATE) -> np.ndarray:
    return np.concatenate([read(path, rate) for path in sound_files(folder)])


def levelled(audio: np.ndarray, decibels: float = 0) -> np.ndarray:
    return audio * np.float32(SPEECH_RMS * 10 ** (decibels / 20) / speech_rms(audio, RATE))


def looped(audio: np.ndarray, length: int, random: np.random.Generator) -> np.ndarray:
    return audio[(random.integers(len(audio)) + np.arange(length)) % len(audio)]


def in_room(audio: np.ndarray, random: np.random.Generator, seconds: float = 0.6) -> np.ndarray:
    """An echo that falls by 60 dB in so many seconds, and has as much energy as the direct sound."""
    response = random.normal(size=RATE) * 10 ** (-3 * np.arange(RATE) / RATE / seconds) * (np.arange(RATE) > 80)
    response /= np.linalg.norm(response)
    response[0] = 1
    return (signal.fftconvolve(audio, response)[: len(audio)] / 2**0.5).astype(np.float32)


def in_noise(audio: np.ndarray, noise: np.ndarray, random: np.random.Generator, decibels: float = -10) -> np.ndarray:
    part = looped(noise, len(audio), random)
    return audio + part * np.float32(speech_rms(audio, RATE) * 10 ** (decibels / 20) / part.std())
