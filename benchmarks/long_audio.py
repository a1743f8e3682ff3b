"""Memory, time and timing of `menura convert` as the input grows.

usage: python benchmarks/long_audio.py VOICE SPEECH [--minutes M]...

Loops the files in the folder SPEECH to each length, ends with a pause and a tone, and converts that from
file to file in a process of its own. Prints one JSON object for each length. Needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from menura.audio.read import read_sound
from menura.pipeline.source import analysis_audio

RATE = 16_000
ENDING_SECONDS = 1


def write_input(path: Path, speech: np.ndarray, minutes: int) -> None:
    """The pause is shorter than the digital silence that would be skipped."""
    time = np.arange(RATE // 2) / RATE
    ending = np.concatenate([0 * time, 0.1 * sum(np.sin(2 * np.pi * 220 * k * time) / k for k in range(1, 15))])
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for start in range(0, length := (60 * minutes - ENDING_SECONDS) * RATE, len(speech)):
            file.write(speech[: length - start])
        file.write(ending)


def last_onset(path: Path) -> float:
    """The second at which the closing tone reaches half of its level, over windows of one period."""
    info = soundfile.info(path)
    first = info.frames - int(0.8 * ENDING_SECONDS * info.samplerate)
    period = np.ones(info.samplerate // 220)
    level = np.sqrt(np.convolve(soundfile.read(path, start=first)[0] ** 2, period, "same"))
    return (first + np.flatnonzero(level > np.median(level[-len(level) // 2 :]) / 2)[0]) / info.samplerate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("voice", type=Path)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--minutes", type=int, action="append")
    given = parser.parse_args()
    speech = np.concatenate([analysis_audio(read_sound(path)) for path in sorted(given.speech.iterdir())])
    for minutes in given.minutes or (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "source.wav"), Path(folder, "result.wav")
            write_input(source, speech, minutes)
            command = [sys.executable, "-m", "menura", "convert", given.voice, source, result, "--output-rate", "input"]
            started = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
            if status:
                sys.exit("The conversion failed; its error is above.")
            figures = {
                "minutes": minutes,
                "wall_seconds": round(time.perf_counter() - started),
                "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
                "peak_mib": usage.ru_maxrss // 1024,
                "samples_off": soundfile.info(result).frames - soundfile.info(source).frames,
                "onset_off_ms": round(1000 * (last_onset(result) - last_onset(source)), 1),
            }
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
