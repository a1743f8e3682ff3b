"""How much of the music under speech Convert puts back, and how much of the old voice comes with it.

usage: python benchmarks/music_under_speech.py MUSIC SPEECH... [--levels DB...]

The separator is the tests' Spleeter. Each SPEECH is laid over a stretch of MUSIC that is so many dB under it, with a
second of music alone at each end. What is measured is all that a conversion keeps of the source, which is the result
without the new voice. That voice gets the level of the old one. For each level, over the speech:

found  The fraction of the frames in which music was separated
level  Of what is kept, against the music's own, in dB
clear  The music against all that differs from it in what is kept, in dB
leak   The old voice in what is kept, against its own level, in dB. It is the speech under the time-frequency gains that
       turn the source into what is kept, so it also counts voice that the music masks.
over_70_hz  The same without the bins under any voice, where a recording has its rumble
Each is given as the median and the worst of the files. All are of those in which any music was found.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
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

RATE, FFT = 44_100, 2048
ROOT = Path(__file__).parents[1]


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


def read(path: Path) -> np.ndarray:
    sound = read_sound(path)
    return np.stack([resample(channel, sound.rate, RATE) for channel in sound.samples])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("music", type=Path)
    parser.add_argument("speech", type=Path, nargs="+")
    parser.add_argument("--levels", type=float, nargs="+", default=[-6, -12, -18])
    given = parser.parse_args()
    sys.path += [str(ROOT / "tests"), str(ROOT / "tools")]
    from support.separators import use_spleeter

    music, clips = read(given.music), [read(path).mean(0)[: 12 * RATE] for path in given.speech]
    starts = np.linspace(0, music.shape[1] - 20 * RATE, len(clips)).astype(int)
    worst = {"found": min, "level": lambda values: max(values, key=abs), "clear": min, "leak": max, "over_70_hz": max}
    with tempfile.TemporaryDirectory() as models:
        use_spleeter(pytest.MonkeyPatch(), Path(models))
        host = LocalHost("cpu", Path(models))
        for level in given.levels:
            rows = [measure(host, clip, music[:, start:], level) for clip, start in zip(clips, starts, strict=True)]
            figures: dict[str, Any] = {"music_db": level, "missed": sum(not row["found"] for row in rows)}
            for name, pick in worst.items():
                if values := [row[name] for row in rows if row["found"]]:
                    figures[name] = [round(float(np.median(values)), 2), round(pick(values), 2)]
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
