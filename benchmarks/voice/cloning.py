"""Clones of six speakers whom the base never heard."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import menura
from menura.audio.read import read_sound

from ..audio import sound_files, write
from ..output import report
from .score import REFERENCES


def speakers(target: Path, game_lines: Path, corpus: Path) -> dict[str, list[Path]]:
    """From speechocean762's test part come its first two women and its first man of 18 or over."""
    ages = dict(line.split() for line in (corpus / "test/spk2age").read_text().splitlines())
    sexes = dict(line.split() for line in (corpus / "test/spk2gender").read_text().splitlines())
    adults = sorted(name for name, age in ages.items() if int(age) >= 18)
    women, men = ([name for name in adults if sexes[name] == sex] for sex in "fm")
    found = {"target": target.glob("*.flac")}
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
        write(folder / f"{seconds}.wav", joined[: seconds * rate], rate)
    (folder / "target").mkdir(exist_ok=True)
    for path in sorted(rest, key=lambda path: -path.stat().st_size)[:REFERENCES]:
        shutil.copyfile(path, folder / "target" / path.name)


def clones(
    target: Path,
    game_lines: Path,
    speechocean: Path,
    sources: Path,
    out: Path,
    seconds: list[int] | None = None,
    speaker: list[str] | None = None,
) -> None:
    """Clone six speakers from clips of 30 and 10 seconds, and convert the SOURCES with each.

    Prints how long `menura clone` took from its start. For `voice score`, a speaker's other recordings go to
    OUT/SPEAKER/target, and the converted SOURCES to OUT/SPEAKER/SECONDS.
    """
    lengths, known = seconds or [30, 10], speakers(target, game_lines, speechocean)
    if unknown := set(speaker or ()) - set(known):
        raise menura.MenuraError(f"There is no speaker {unknown.pop()}. Choose among {', '.join(known)}.")
    for name in speaker or known:
        split(known[name], out / name, lengths)
        for length in lengths:
            clip, clone = out / name / f"{length}.wav", out / name / f"{length}.safetensors"
            command, started = [sys.executable, "-m", "menura", "clone", clip, clone, "--overwrite"], time.monotonic()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            report(speaker=name, clip=length, seconds=time.monotonic() - started)
            voice = menura.load_voice(clone)
            for path in sound_files(sources):
                menura.convert_file(voice, path, out / name / str(length) / f"{path.stem}.wav", overwrite=True)
