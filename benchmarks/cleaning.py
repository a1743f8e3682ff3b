"""What cleaning gains when training on noisy recordings, and when converting noisy or echoing sources.

usage: python benchmarks/cleaning.py TARGET SOURCES NOISES OUT [ARM...]

Each arm writes the converted SOURCES to OUT/ARM, to be scored against TARGET and the clean SOURCES. Noise is 10 dB
under the speech, from the files of NOISES in turn, and the echo lasts 0.6 s and is as strong as the direct sound.
Voices are `quick` ones of 1,000 steps on every fourth file of TARGET. An arm with -cleaned has the default settings,
and the others have `clean` off.

clean                            a voice of the clean recordings, and clean sources
trained, trained-cleaned         a voice of the noisy recordings, and clean sources
noise, noise-cleaned             the clean voice, and noisy sources
echo, echo-cleaned               the clean voice, and echoing sources
"""

import sys
from pathlib import Path

import numpy as np
from conversations import RATE, in_noise, in_room, levelled, read

import menura
from menura.audio.sound import Sound
from menura.audio.write import write_sound

ARMS = ("clean", *(kind + manner for kind in ("trained", "noise", "echo") for manner in ("", "-cleaned")))
STEPS = 1_000


def spoilt(paths: list[Path], kind: str, noises: list[np.ndarray]) -> dict[str, np.ndarray]:
    random, found = np.random.default_rng(0), {}
    for number, path in enumerate(paths):
        audio = levelled(read(path))
        audio = in_noise(audio, noises[number % len(noises)], random) if kind == "noise" else audio
        found[f"{path.stem}.wav"] = in_room(audio, random) if kind == "echo" else audio
    return found


def voice_of(target: Path, noises: list[np.ndarray], folder: Path, kind: str, cleans: bool) -> menura.Voice:
    for name, audio in spoilt(sorted(target.glob("*.flac"))[::4], kind, noises).items():
        write_sound(folder / "recordings" / name, Sound(audio[None], RATE))
    settings = {} if cleans else {"person": "all", "clean": False}
    dataset = menura.prepare(folder / "recordings", folder / "dataset", **settings)
    return menura.train(dataset, folder / "run", recipe="quick", steps=STEPS, on_change="restart")


def main(target: Path, sources: Path, noise_folder: Path, out: Path, arms: list[str]) -> None:
    noises = [read(path) for path in sorted(noise_folder.iterdir())]
    for arm in arms or ARMS:
        kind, _, cleans = arm.partition("-")
        if kind == "trained":
            voice = voice_of(target, noises, out / "voices" / arm, "noise", bool(cleans))
        else:
            voice = voice_of(target, noises, out / "voices/clean", "clean", False)
        settings = {} if cleans else {"clean": False, "keep_background": False}
        for name, audio in spoilt(sorted(sources.iterdir()), kind, noises).items():
            result, rate = menura.convert(voice, audio, RATE, **settings)
            write_sound(out / arm / name, Sound(result[None], rate))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:5]), sys.argv[5:]) if len(sys.argv) >= 5 else sys.exit(__doc__)
