"""Whether a dataset's check-up finds planted faults and leaves good recordings alone."""

import random
import shutil
import tempfile
from pathlib import Path

import numpy as np

import menura
from menura.audio.filters import resample
from menura.audio.level import peak
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.audio.write import write_sound
from menura.core.files import read_json

from ..output import report

FILES = 60


def checked(recordings: Path, scratch: str) -> list[dict]:
    return read_json(menura.prepare(recordings, Path(scratch, "set")).folder / "report.json")["files"]


def plant(folder: Path, good: list[Path], stranger: Path, seed: int) -> dict[str, str]:
    """The planted files' names, and the fault that each should be reported with."""
    clipped, noisy, silent, copied = (read_sound(path) for path in (*good[-3:], good[0]))
    hiss = np.random.default_rng(seed).normal(0, noisy.samples.std() * 10 ** (-8 / 20), noisy.samples.shape)
    sounds = {
        "clipping.ogg": Sound(np.clip(4 * clipped.samples / peak(clipped.samples), -1, 1), clipped.rate),
        "noise.wav": Sound((noisy.samples + hiss.astype(np.float32)) / np.float32(2), noisy.rate),
        "silence.wav": Sound(0 * silent.samples, silent.rate),
        "duplicate.mp3": Sound(resample(copied.mono(), copied.rate, 44_100)[None] / np.float32(2), 44_100),
    }
    for name, sound in sounds.items():
        write_sound(folder / name, sound)
    shutil.copy(stranger, folder / "speaker")
    (folder / "unreadable.ogg").write_bytes(good[-1].read_bytes()[:100])
    return {name: Path(name).stem for name in (*sounds, "speaker", "unreadable.ogg")}


def trial(paths: list[Path], strangers: list[Path], seed: int) -> dict:
    chance = random.Random(seed)
    good = chance.sample(paths, FILES + 3)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "in")
        planted = plant(folder, good, chance.choice(strangers), seed)
        for number, path in enumerate(good[:FILES]):
            shutil.copy(path, folder / f"{number}-{path.name}")
        files = checked(folder, scratch)
    return {
        "missed": [file["path"] for file in files if planted.get(file["path"]) not in (None, *file["faults"])],
        "good_flagged": [file["problems"] for file in files if file["path"] not in planted and file["problems"]],
    }


def checkup(folder: Path, pattern: str, stranger: str, trials: int = 3) -> None:
    """Plant six faults among 60 of the files under FOLDER that match PATTERN, and prepare them.

    They are a file clipped by 12 dB and saved as Ogg, one with noise 8 dB under it, a silent one, an MP3 copy at
    another rate and level, a broken one, and one that matches STRANGER.
    """
    paths, strangers = sorted(folder.rglob(pattern)), sorted(folder.rglob(stranger))
    for seed in range(trials):
        report(**trial(paths, strangers, seed))
