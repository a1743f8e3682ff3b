"""How memory grows with a recording's length, and time with the number of files.

usage: python benchmarks/growth.py length [--minutes M] | files [--count N]

Runs each job that starts from a file at one size and at ten times that, in a process of its own. The models are
the tests' toy ones, so that their own memory and time hide nothing. Prints one JSON object for each job, and exits
with 1 if memory grows over 1.25 times with the length, or time over 12 times with the count. Needs Linux.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

from menura.audio.filters import resample
from menura.audio.read import read_sound
from menura.core.local_host import default_models_folder

ROOT = Path(__file__).resolve().parents[1]
STORED = ROOT / "tests/released/1.0"
RATE, LINE_RATE, LINE_SECONDS = 44_100, 16_000, 0.4
VOICE, FLOW, VOCODER = (STORED / f"runs/{name}.safetensors" for name in ("quick/voice", "flow/voice", "vocoder/model"))
PREVIEW = "import pathlib, menura.dataset.sources as s; s.read_excerpt(pathlib.Path('in'), 'a.wav', 60)"
JOBS: dict[str, list[str | Path]] = {
    "prepare": ["-m", "menura", "prepare", "in", "dataset"],
    "batch": ["-m", "menura", "convert", VOICE, "in", "out"],
    "convert": ["-m", "menura", "convert", VOICE, "in/a.wav", "b.wav"],
    "preview": ["-c", PREVIEW],
    "inspect": ["-m", "menura", "inspect", "in/a.wav"],
    "pitch": ["-m", "menura", "pitch", "in/a.wav", "a.csv"],
    "resynthesize": ["-m", "menura", "resynthesize", VOCODER, "in/a.wav", "b.wav"],
    "repair": ["-m", "menura", "repair", FLOW, "1-1.5", "in/a.wav", "b.wav"],
}


def speech(rate: int) -> np.ndarray:
    sounds = map(read_sound, sorted((ROOT / "tools/sample/synthetic-target").glob("*.ogg")))
    return np.concatenate([resample(sound.mono(), sound.rate, rate) for sound in sounds])


def write_long(folder: Path, minutes: int) -> None:
    """Each round has another gain, so that no clip is a copy of another."""
    samples, length = speech(RATE), 60 * minutes * RATE
    with soundfile.SoundFile(folder / "a.wav", "w", RATE, 1) as file:
        for start in range(0, length, len(samples)):
            file.write(samples[: length - start] * (1 - 0.3 * start / length))


def write_lines(folder: Path, count: int) -> None:
    """Each is a loud piece of speech at a speed of its own, so that few are copies of another."""
    samples, size, random = speech(LINE_RATE), round(LINE_SECONDS * LINE_RATE), np.random.default_rng(0)
    starts = np.flatnonzero(np.abs(samples[: -2 * size]) > 0.1)
    for number, start in enumerate(random.choice(starts, count)):
        line = np.interp(np.arange(size) * random.uniform(0.85, 1.15), np.arange(2 * size), samples[start:][: 2 * size])
        soundfile.write(folder / f"{number}.wav", line, LINE_RATE)


def measure(job: str, recordings: Path, models: Path) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").symlink_to(recordings)
        settings = os.environ | {"MENURA_MODELS": str(models)}
        process = subprocess.Popen([sys.executable, *JOBS[job]], cwd=folder, env=settings, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{job} failed; its error is above.")
    return {"cpu_seconds": round(usage.ru_utime + usage.ru_stime), "peak_mib": usage.ru_maxrss // 1024}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("length", "files"))
    parser.add_argument("--minutes", type=int, default=8)
    parser.add_argument("--count", type=int, default=2_000)
    parser.add_argument("--job", choices=JOBS, action="append")
    given = parser.parse_args()
    write: Callable[[Path, int], None]
    if given.what == "length":
        write, size, jobs, figure, most = write_long, given.minutes, list(JOBS), "peak_mib", 1.25
    else:
        write, size, jobs, figure, most = write_lines, given.count, ["prepare", "batch"], "cpu_seconds", 12
    with tempfile.TemporaryDirectory() as base:
        models, folders, ratios = Path(base, "models"), [Path(base, name) for name in ("small", "large")], []
        shutil.copytree(STORED / "models", models)
        for name in ("pitch/fcpe_c_v001.pt", "encoders/resemblyzer.pt"):
            if (kept := default_models_folder() / name).is_file():
                (models / name).parent.mkdir(exist_ok=True)
                shutil.copy(kept, models / name)
        for folder, times in zip(folders, (1, 10), strict=True):
            folder.mkdir()
            write(folder, size * times)
        for job in given.job or jobs:
            small, large = (measure(job, folder, models) for folder in folders)
            ratios.append(round(large[figure] / small[figure], 2))
            print(json.dumps({"job": job, size: small, 10 * size: large, "ratio": ratios[-1]}), flush=True)
    return int(max(ratios) > most)


if __name__ == "__main__":
    sys.exit(main())
