"""How memory grows with a recording's length."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile

from menura.core.local_host import default_models_folder

from .. import ROOT, SAMPLE_SPEECH
from ..audio import joined
from ..output import report

STORED = ROOT / "tests/released/1.0"
RATE, MOST_GROWTH = 44_100, 1.25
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


def write_long(folder: Path, minutes: int) -> None:
    """Each round has another gain, so that no clip is a copy of another."""
    samples, length = joined(SAMPLE_SPEECH, RATE), 60 * minutes * RATE
    folder.mkdir()
    with soundfile.SoundFile(folder / "a.wav", "w", RATE, 1) as file:
        for start in range(0, length, len(samples)):
            file.write(samples[: length - start] * (1 - 0.3 * start / length))


def measure(job: str, recordings: Path, models: Path) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").symlink_to(recordings)
        settings = os.environ | {"MENURA_MODELS": str(models)}
        process = subprocess.Popen([sys.executable, *JOBS[job]], cwd=folder, env=settings, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{job} failed; its error is above.")
    return {"cpu_seconds": round(usage.ru_utime + usage.ru_stime), "peak_mib": usage.ru_maxrss // 1024}


def length(minutes: int = 8, job: list[str] | None = None) -> None:
    """Peak memory of each job that starts from a file, for so many minutes and for ten times as many.

    The models are the tests' toy ones, so that their own memory hides nothing. Fails if it grows over 1.25 times. Needs
    Linux.
    """
    if unknown := set(job or ()) - JOBS.keys():
        sys.exit(f"There is no job {unknown.pop()}. Choose among {', '.join(JOBS)}.")
    with tempfile.TemporaryDirectory() as base:
        models, short, long, ratios = Path(base, "models"), Path(base, "short"), Path(base, "long"), []
        shutil.copytree(STORED / "models", models)
        for file in ("pitch/fcpe_c_v001.pt", "encoders/resemblyzer.pt"):
            if (kept := default_models_folder() / file).is_file():
                (models / file).parent.mkdir(exist_ok=True)
                shutil.copy(kept, models / file)
        write_long(short, minutes)
        write_long(long, 10 * minutes)
        for name in job or JOBS:
            small, large = measure(name, short, models), measure(name, long, models)
            ratios.append(large["peak_mib"] / small["peak_mib"])
            report(job=name, short=small, long=large, ratio=ratios[-1])
    sys.exit(max(ratios) > MOST_GROWTH)
