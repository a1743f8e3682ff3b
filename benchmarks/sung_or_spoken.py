"""How often the automatic shift takes a sound for singing.

usage: python benchmarks/sung_or_spoken.py FOLDER PATTERN [--window SECONDS] [--most FILES]

Counts whole files of 3 s or more or, with --window, the windows that start each quarter of a second.
"""

import argparse
from pathlib import Path

from menura.audio.read import read_sound
from menura.audio.sound import FRAME_RATE
from menura.core.local_host import LocalHost
from menura.features.pitch_edits import is_singing
from menura.jobs.pitch import extract_pitch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern")
    parser.add_argument("--window", type=int)
    parser.add_argument("--most", type=int, default=150)
    given, host = parser.parse_args(), LocalHost("cpu")
    paths = sorted(given.folder.rglob(given.pattern))
    sounds = map(read_sound, paths[:: len(paths) // given.most + 1])
    tracks = [extract_pitch(host, sound, "fcpe").f0 for sound in sounds if sound.length >= 3 * sound.rate]
    if given.window:
        size, step = given.window * FRAME_RATE, FRAME_RATE // 4
        tracks = [f0[start : start + size] for f0 in tracks for start in range(0, len(f0) - size + 1, step)]
    print(f"{sum(map(is_singing, tracks))} of {len(tracks)} are taken for singing")


if __name__ == "__main__":
    main()
