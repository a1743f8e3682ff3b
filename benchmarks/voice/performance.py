"""Sources that are harder than plain reading, and live conversion."""

from pathlib import Path

import numpy as np
from scipy import linalg, signal

import menura

from ..audio import RATE, in_noise, levelled, read, sound_files, sounds_in, write

ROWS = ("plain", "whispered", "noise", "noise-uncleaned", "live")
WINDOW, ORDER = 400, 18
# A whisper has little under its first formant.
WHISPER_FILTER = signal.butter(2, 400, "high", fs=RATE, output="sos")


def whispered(audio: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each window's linear predictor, driven by noise. The base's lessons were made in another way."""
    window, result = signal.windows.hann(WINDOW, sym=False), np.zeros(len(audio))
    noise, emphasised = random.normal(size=len(audio)), signal.lfilter([1, -0.7], 1, audio)
    for start in range(0, len(audio) - WINDOW, WINDOW // 4):
        span = slice(start, start + WINDOW)
        frame = emphasised[span] * window
        lags = np.correlate(frame, frame, "full")[WINDOW - 1 : WINDOW + ORDER]
        lags[0] = lags[0] * 1.001 + 1e-12
        predictor = linalg.solve_toeplitz(lags[:-1], lags[1:])
        gain = np.sqrt(lags[0] - predictor @ lags[1:])
        result[span] += window * signal.lfilter([gain], [1, *-predictor], noise[span])
    return levelled(signal.sosfilt(WHISPER_FILTER, result).astype(np.float32))


def streamed(voice: menura.Voice, audio: np.ndarray) -> np.ndarray:
    """As a stream of its own, which starts knowing nothing of the speaker."""
    converter = menura.LiveConverter(voice, RATE)
    late = round(converter.latency * RATE)
    return converter.process(np.pad(audio, (0, late)))[late:]


def performance(voice: Path, sources: Path, noises: Path, out: Path, row: list[str] | None = None) -> None:
    """Convert the SOURCES in several ways to OUT/ROW, for `voice score` against the plain SOURCES.

    OUT/whispers has the whispers unconverted, since a recogniser loses some of their words too.

    \b
    plain            At default settings, as all but one of the others
    whispered        Made whispers, by linear prediction
    noise            With the files of NOISES in turn, 10 dB under the speech
    noise-uncleaned  The same with `clean` off
    live             Through a LiveConverter
    """
    if unknown := set(row or ()) - set(ROWS):
        raise menura.MenuraError(f"There is no row {unknown.pop()}. Choose among {', '.join(ROWS)}.")
    loaded, sounds = menura.load_voice(voice), [read(path) for path in sound_files(noises)]
    for kind in row or ROWS:
        random = np.random.default_rng(0)
        for number, (name, audio) in enumerate(sounds_in(sources).items()):
            if kind == "whispered":
                audio = whispered(audio, random)
                write(out / "whispers" / f"{name}.wav", audio)
            elif kind.startswith("noise"):
                audio = in_noise(levelled(audio), sounds[number % len(sounds)], random)
            if kind == "live":
                write(out / kind / f"{name}.wav", streamed(loaded, audio))
            else:
                write(out / kind / f"{name}.wav", *menura.convert(loaded, audio, RATE, clean=kind != "noise-uncleaned"))
