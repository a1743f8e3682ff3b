"""How much of the music under speech Convert puts back, and how much of the old voice comes with it."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from menura.audio.filters import resample
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.audio.stream import SoundStream
from menura.core.local_host import LocalHost
from menura.pipeline.scene import Cast, Role, Scene
from menura.pipeline.scratch import IN_MEMORY
from menura.pipeline.settings import SceneSettings
from menura.scene.cleaning import at_samples
from menura.scene.frames import SCORE_RATE

from ..output import report
from ..standins import use_spleeter

RATE, FFT = 44_100, 2048
WORST = {"found": min, "level": lambda values: max(values, key=abs), "clear": min, "leak": max, "over_70_hz": max}


def decibels(part: Any, whole: Any) -> float:
    return float(10 * np.log10(float((abs(part) ** 2).sum()) / float((abs(whole) ** 2).sum()) + 1e-12))


def spectrum(samples: np.ndarray) -> torch.Tensor:
    return torch.stft(torch.from_numpy(samples), FFT, FFT // 4, window=torch.hann_window(FFT), return_complex=True)


def measure(host: LocalHost, speech: np.ndarray, music: np.ndarray, level: float) -> dict[str, float]:
    spoken, speech = slice(RATE, RATE + len(speech)), np.tile(np.pad(speech, RATE), (2, 1))
    music = music[:, : speech.shape[1]]
    music = music * np.float32(10 ** ((level - decibels(music[:, spoken], speech[:, spoken])) / 20))
    mixture = speech + music
    pipeline: Any = SimpleNamespace(host=host)
    cast = Cast((Role(pipeline),), SceneSettings(clean=False))
    (part,) = Scene(cast, SoundStream.of(Sound(mixture, RATE)), IN_MEMORY, "It").parts
    if not part.track.music:
        return {"found": 0.0}
    amounts = at_samples(part.amounts(), 0, mixture.shape[1], RATE)
    kept = (1 - amounts) * mixture + amounts * np.concatenate(list(part.track.music.blocks()), 1)
    kept, mixture, music, speech = (one[:, spoken] for one in (kept, mixture, music, speech))
    gains = (spectrum(kept).abs() / (spectrum(mixture).abs() + 1e-9)).clamp_max(1)
    return {
        "found": float((part.track.music.separated | ~part.converted)[SCORE_RATE:-SCORE_RATE].mean()),
        "level": decibels(kept, music),
        "clear": decibels(music, kept - music),
        "leak": decibels(gains * spectrum(speech), spectrum(speech)),
        "over_70_hz": decibels((gains * spectrum(speech))[:, 70 * FFT // RATE :], spectrum(speech)),
    }


def read_channels(path: Path) -> np.ndarray:
    sound = read_sound(path)
    return np.stack([resample(channel, sound.rate, RATE) for channel in sound.samples])


def music(music: Path, speech: list[Path], level: list[float] | None = None) -> None:
    """Lay each SPEECH over a stretch of MUSIC, at each level in dB, and separate it with the tests' Spleeter.

    There is a second of music alone at each end. What is measured is all that a conversion keeps of the source, which
    is the result without the new voice. Each figure is the median and the worst of the files in which music was found.

    \b
    found       The fraction of the frames in which music was separated
    level       Of what is kept, against the music's own, in dB
    clear       The music against all that differs from it in what is kept, in dB
    leak        The old voice in what is kept, against its own level, in dB. It is the speech under the gains
                that turn the source into what is kept, so it also counts voice that the music masks.
    over_70_hz  The same without the bins under any voice, where a recording has its rumble
    """
    tune, clips = read_channels(music), [read_channels(path).mean(0)[: 12 * RATE] for path in speech]
    starts = np.linspace(0, tune.shape[1] - 20 * RATE, len(clips)).astype(int)
    with tempfile.TemporaryDirectory() as models:
        # The default on a CPU goes by that name.
        use_spleeter(Path(models), "demucs")
        host = LocalHost("cpu", Path(models))
        for music_db in level or (0, -6, -12, -18, -24):
            rows = [measure(host, clip, tune[:, start:], music_db) for clip, start in zip(clips, starts, strict=True)]
            found, figures = [row for row in rows if row["found"]], {}
            for name, worst in WORST.items():
                if values := [row[name] for row in found]:
                    figures[name] = [np.median(values), worst(values)]
            report(music_db=music_db, missed=len(rows) - len(found), **figures)
