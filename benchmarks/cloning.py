"""Clone six speakers whom the base never heard, and convert the sources with each.

usage: python benchmarks/cloning.py ALLISON GAME_LINES SPEECHOCEAN SOURCES OUT [SECONDS...]

For each speaker it writes the reference as OUT/NAME/SECONDS.wav, other recordings of theirs to OUT/NAME/target, and
the SOURCES in the clone's voice to OUT/NAME/SECONDS: score those two folders as for any voice. It prints how long
`menura clone` took from its start, so run it on a quiet machine. The default SECONDS are 30 and 10.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import menura
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.audio.write import write_sound

_TARGET_FILES = 24


def speakers(allison: Path, game_lines: Path, corpus: Path) -> dict[str, list[Path]]:
    """From speechocean762's test part come its first two women and its first man of 18 or over."""
    ages, sexes = (
        dict(map(str.split, (corpus / "test" / table).read_text().splitlines())) for table in ("spk2age", "spk2gender")
    )
    women, men = (sorted(name for name in ages if int(ages[name]) >= 18 and sexes[name] == sex) for sex in "fm")
    found = {"allison": allison.glob("*.flac")}
    found |= {f"actor-{letter}": game_lines.rglob(f"*-{letter}-*.ogg") for letter in "mv"}
    found |= {f"learner-{name}": (corpus / "WAVE" / f"SPEAKER{name}").iterdir() for name in (*women[:2], men[0])}
    return {name: sorted(paths) for name, paths in found.items()}


def split(paths: list[Path], folder: Path, lengths: list[int]) -> None:
    """Whole sentences in a seeded order, joined and cut off. The target has none of the first 30 s."""
    sounds, rest = [], [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
    while sum(sound.length / sound.rate for sound in sounds) < max(30, *lengths):
        if 2 <= (sound := read_sound(rest.pop())).length / sound.rate <= 10:
            sounds.append(sound)
    joined, rate = np.concatenate([sound.mono() for sound in sounds]), sounds[0].rate
    for seconds in lengths:
        write_sound(folder / f"{seconds}.wav", Sound(joined[None, : seconds * rate], rate))
    (folder / "target").mkdir(exist_ok=True)
    for path in sorted(rest, key=lambda path: -path.stat().st_size)[:_TARGET_FILES]:
        shutil.copyfile(path, folder / "target" / path.name)


def main(allison: Path, game_lines: Path, corpus: Path, sources: Path, out: Path, lengths: list[int]) -> None:
    for name, paths in speakers(allison, game_lines, corpus).items():
        split(paths, out / name, lengths)
        for seconds in lengths:
            reference, started = out / name / f"{seconds}.wav", time.monotonic()
            command = [sys.executable, "-m", "menura", "clone", reference, reference.with_suffix(".safetensors")]
            subprocess.run([*map(str, command), "--overwrite"], check=True, stdout=subprocess.DEVNULL)
            spent = round(time.monotonic() - started, 1)
            print(json.dumps({"speaker": name, "reference": seconds, "seconds": spent}), flush=True)
            voice = menura.load_voice(reference.with_suffix(".safetensors"))
            for path in sorted(sources.iterdir()):
                menura.convert_file(voice, path, reference.with_suffix("") / f"{path.stem}.wav", overwrite=True)


if __name__ == "__main__":
    if len(sys.argv) < 6:
        sys.exit(__doc__)
    first, second, third, fourth, fifth = map(Path, sys.argv[1:6])
    main(first, second, third, fourth, fifth, list(map(int, sys.argv[6:])) or [30, 10])
