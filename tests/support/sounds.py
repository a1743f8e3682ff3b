"""Sounds for tests: made-up ones, the synthetic sample, and real speech where it is at hand."""

import csv
import shutil
from pathlib import Path

import numpy as np
import soundfile

ROOT = Path(__file__).parents[2]
SAMPLE_RECORDINGS = ROOT / "tools/sample/synthetic-target"
SAMPLE_SOURCE = ROOT / "tools/sample/synthetic-source.ogg"
REAL_SPEECH = ROOT.parent / "shared/audio/speech"


def vowel(seconds, rate=16_000, f0=220.0, top_hz=3500, level=0.2):
    """A buzz with falling harmonics up to `top_hz`, and an RMS of about `level`."""
    time = np.arange(round(seconds * rate)) / rate
    harmonics = range(1, int(min(top_hz, 0.45 * rate) / f0) + 1)
    return (level * 1.1 * sum(np.sin(2 * np.pi * k * f0 * time) / k for k in harmonics)).astype(np.float32)


def silence(seconds, rate=16_000):
    return np.zeros(round(seconds * rate), np.float32)


def rms(samples):
    return float(np.sqrt(np.mean(np.square(samples, dtype=np.float64))))


def write(path, samples, rate=16_000, **options):
    """`samples` is [length] or [channels, length]."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        soundfile.write(stream, np.asarray(samples).T, rate, **{"format": path.suffix[1:], **options})
    return path


def copy_sample(folder, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        shutil.copy(SAMPLE_RECORDINGS / f"{number:02d}.ogg", folder)
    return folder


def write_sidecars(folder):
    """A .txt beside each of the sample's recordings."""
    with (SAMPLE_RECORDINGS / "transcripts.csv").open(encoding="utf-8") as table:
        for row in csv.DictReader(table):
            if (folder / row["file"]).is_file():
                (folder / row["file"]).with_suffix(".txt").write_text(row["text"], encoding="utf-8")


def sung(f0, rate=16_000):
    """A buzz that follows `f0`, which is in Hz for each 10 ms."""
    hertz = np.interp(np.arange(len(f0) * rate // 100), (np.arange(len(f0)) + 0.5) * rate / 100, f0)
    phase = 2 * np.pi * np.cumsum(hertz) / rate
    return (0.15 * sum(np.sin(k * phase) / k * (k * hertz < 0.45 * rate) for k in range(1, 12))).astype(np.float32)


def decibels_apart(found, wanted):
    return 20 * np.log10(rms(wanted) / (rms(found - wanted) + 1e-20))
