"""What cleaning gains, and how much of the voice it keeps."""

from pathlib import Path

import numpy as np
from scipy import signal

import menura
from menura.audio.filters import resample

from ..audio import RATE, in_noise, in_room, levelled, read, sound_files, write
from ..output import report

ARMS = ("clean", "trained", "trained-cleaned", "echo", "echo-cleaned")
TELEPHONE = signal.butter(6, (300, 3_400), "band", fs=RATE, output="sos")
# The noise in dB against the speech, and the rates that the sound goes through.
BANDS = {
    "16 kHz": (-10, [16_000]),
    "16 kHz, noise as loud": (0, [16_000]),
    "11 kHz": (-10, [11_025]),
    "8 kHz": (-10, [8_000]),
    "8 kHz, upsampled to 48": (-10, [8_000, 48_000]),
    "telephone": (-10, [8_000]),
}


def degraded(paths: list[Path], fault: str, noises: list[np.ndarray]) -> dict[str, np.ndarray]:
    random, found = np.random.default_rng(0), {}
    for number, path in enumerate(paths):
        audio = levelled(read(path))
        if fault == "noise":
            audio = in_noise(audio, noises[number % len(noises)], random)
        elif fault == "echo":
            audio = in_room(audio, random)
        found[f"{path.stem}.wav"] = audio
    return found


def trained_voice(recordings: dict[str, np.ndarray], folder: Path, cleans: bool, steps: int) -> menura.Voice:
    for name, audio in recordings.items():
        write(folder / "recordings" / name, audio)
    settings = {} if cleans else {"person": "all", "clean": False}
    dataset = menura.prepare(folder / "recordings", folder / "dataset", **settings)
    return menura.train(dataset, folder / "run", recipe="quick", steps=steps, on_change="restart")


def cleaning(
    target: Path, sources: Path, noises: Path, out: Path, arm: list[str] | None = None, steps: int = 1_000
) -> None:
    """Train on noisy recordings, and convert echoing sources, with and without cleaning.

    Each arm writes the converted SOURCES to OUT/ARM, for `voice score` against TARGET and the clean SOURCES. Noise is
    10 dB under the speech, from the files of NOISES in turn, and the echo lasts 0.6 s and is as strong as the direct
    sound. Voices are `quick` ones of every fourth file of TARGET. An arm with -cleaned has the default settings, and
    the others have `clean` off.

    \b
    clean                     A voice of the clean recordings, and clean sources
    trained, trained-cleaned  A voice of the noisy recordings, and clean sources
    echo, echo-cleaned        The clean voice, and echoing sources
    """
    if unknown := set(arm or ()) - set(ARMS):
        raise menura.MenuraError(f"There is no arm {unknown.pop()}. Choose among {', '.join(ARMS)}.")
    recordings, sounds = sound_files(target)[::4], [read(path) for path in sound_files(noises)]
    for name in arm or ARMS:
        fault, cleans = name.removesuffix("-cleaned"), name.endswith("-cleaned")
        if fault == "trained":
            voice = trained_voice(degraded(recordings, "noise", sounds), out / "voices" / name, cleans, steps)
        else:
            voice = trained_voice(degraded(recordings, "clean", sounds), out / "voices/clean", False, steps)
        settings = {} if cleans else {"clean": False, "keep_background": False}
        for file, audio in degraded(sound_files(sources), fault, sounds).items():
            write(out / name / file, *menura.convert(voice, audio, RATE, **settings))


def narrowed(audio: np.ndarray, band: str) -> np.ndarray:
    if band == "telephone":
        audio = signal.sosfilt(TELEPHONE, audio).astype(np.float32)
    rate = RATE
    for new_rate in BANDS[band][1]:
        audio, rate = resample(audio, rate, new_rate), new_rate
    return np.round(audio * 2**15) / 2**15


def bands(sources: Path, noises: Path) -> None:
    """How much of the voice Clean Audio keeps, and how much noise it leaves, in full and in narrow bands.

    The first 8 s of each source get noise from the files of NOISES in turn, and are rounded to 16 bits. The voice's
    level is the result's projection on the clean speech, and the error is all that differs from that speech.
    """
    speech = [levelled(read(path))[: 8 * RATE] for path in sound_files(sources)]
    sounds = [read(path) for path in sound_files(noises)]
    for band, (noise_db, rates) in BANDS.items():
        random, ratios = np.random.default_rng(0), []
        for number, audio in enumerate(speech):
            noisy = narrowed(in_noise(audio, sounds[number % len(sounds)], random, noise_db), band)
            wanted, result = narrowed(audio, band), menura.clean(noisy, rates[-1])[0]
            errors = [np.linalg.norm(one - wanted) / np.linalg.norm(wanted) for one in (noisy, result)]
            ratios.append([abs(result @ wanted) / (wanted @ wanted), *errors])
        level, before, after = 20 * np.log10(ratios).T
        report(band=band, voice_db=level.mean(), worst_db=level.min(), error_db=[before.mean(), after.mean()])
