"""What speaker similarity and word error rate do not show of a voice."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal

import menura
from menura.audio.filters import resample
from menura.audio.level import speech_rms
from menura.audio.sound import Sound
from menura.audio.spectra import spectrogram_png

from ..audio import RATE, sounds_in, write
from ..output import report
from .score import Scorer

WIDE_RATE = 48_000


def decibels(samples: np.ndarray, reference: float) -> float:
    return float(20 * np.log10(np.sqrt(np.mean(np.square(samples))) / reference + 1e-9))


def noise(length: int, level: float, slope: float = 0, band: tuple[int, int] = (60, 8000)) -> np.ndarray:
    hertz = np.fft.rfftfreq(length, 1 / RATE)
    shape = hertz.clip(1) ** (slope / 2) * ((hertz >= band[0]) & (hertz <= band[1]))
    drawn = np.fft.irfft(np.fft.rfft(np.random.default_rng(length).normal(size=length)) * shape, length)
    return (drawn * level / drawn.std()).astype(np.float32)


def pauses(voice: menura.Voice, sources: list[np.ndarray]) -> dict[str, Any]:
    """Each source is followed by 2 s of pause, a breath of 0.4 s, and 0.6 s of pause."""
    found = []
    for number, source in enumerate(sources):
        level, end = speech_rms(source, RATE), len(source)
        breath = noise(4 * RATE // 10, level / 4, band=(500, 4000))
        noisy = np.concatenate([source, np.zeros(2 * RATE), breath, np.zeros(6 * RATE // 10)])
        noisy = noisy + noise(len(noisy), level / 10, -(number % 2))
        result = menura.convert(voice, noisy, RATE, output_rate="input")[0]
        spoken, pause = speech_rms(result[:end], RATE), result[end + RATE // 4 : end + 7 * RATE // 4]
        found.append([decibels(pause, spoken), decibels(result[end + 2 * RATE :][: len(breath)], spoken)])
    quiet, breaths = np.array(found).T
    return {"pause_db": quiet.max(), "breath_db": [20 * np.log10(1 / 4), np.median(breaths)]}


def s_flatness(sounds: list[np.ndarray]) -> float:
    """Like /s/ are frames within 20 dB of the speech that have most of their power above 4 kHz."""
    found = []
    for sound in sounds:
        hertz, _, power = signal.spectrogram(sound / speech_rms(sound, RATE), RATE, "hann", 512, 352)
        total = power.sum(0)
        hissing = (power[hertz > 4000].sum(0) > 0.7 * total) & (total * hertz[1] > 0.01)
        band = power[(hertz >= 3000) & (hertz <= 7000)][:, hissing]
        found += list(np.exp(np.log(band).mean(0)) / band.mean(0))
    return float(np.median(found))


def top_db(sounds: list[np.ndarray]) -> np.ndarray:
    hertz, power = signal.welch(np.concatenate(sounds), WIDE_RATE, nperseg=2048)
    below, *bands = np.histogram(hertz, (0, 8_200, 11_000, 14_000, 17_000), weights=power.astype(np.float64))[0]
    return 10 * np.log10(np.divide(bands, below) + 1e-12)


def held_notes(voice: menura.Voice) -> np.ndarray:
    """An /a/ at the voice's median pitch, for 3 s each."""
    assert voice.info.pitch_range
    time = np.arange(6 * RATE) / RATE
    f0 = voice.info.pitch_range.median * 2 ** (0.04 * np.sin(2 * np.pi * 5.5 * time) * (time > 3))
    phase = 2 * np.pi * np.cumsum(f0) / RATE
    buzz = sum(np.sin(k * phase) / k for k in range(1, int(7000 / f0.max())))
    sung = sum(signal.lfilter(*signal.iirpeak(hertz, 8, RATE), buzz) for hertz in (750, 1200, 2700))
    return menura.convert(voice, 0.1 * sung / np.std(sung), RATE, output_rate="input", auto_shift="off")[0]


def checks(voice: Path, target: Path, dataset: Path, sources: Path, out: Path) -> None:
    """A voice's scores, as from `voice score`, and what they miss. DATASET is the prepared TARGET.

    Writes the converted SOURCES to OUT/whole and OUT/short, and two held notes to OUT/held.png. Each pair of figures
    is the recordings' or the input's, and then the results'.

    \b
    short       The similarity of the sources when converted in clips of 0.5 s and rejoined
    pause_db    The loudest of the added pauses against the speech, in white and pink noise 20 dB under it
    breath_db   A breath 8 dB over that noise, against the speech
    s_flatness  The median spectral flatness from 3 to 7 kHz of frames like /s/
    flutter_db  The standard deviation of a steady note's level, in windows of 50 ms
    top_db      The power at 8.2 to 11, 11 to 14 and 14 to 17 kHz, against that below
    """
    loaded, prepared, named = menura.load_voice(voice), menura.Dataset.open(dataset), sounds_in(sources)
    scorer, originals = Scorer(list(sounds_in(target).values())), list(named.values())
    whole, short, wide = [], [], []
    for name, source in named.items():
        result, rate = menura.convert(loaded, source, RATE)
        clips = np.array_split(source, round(2 * len(source) / RATE))
        rejoined = np.concatenate([menura.convert(loaded, clip, RATE)[0] for clip in clips])
        write(out / "whole" / f"{name}.wav", result, rate)
        write(out / "short" / f"{name}.wav", rejoined, rate)
        whole.append(resample(result, rate, RATE))
        short.append(resample(rejoined, rate, RATE))
        wide.append(resample(result, rate, WIDE_RATE))
    recorded = [prepared.read(clip, WIDE_RATE) for clip in prepared.clips(held_out=False)[:200]]
    held = held_notes(loaded)
    (out / "held.png").write_bytes(spectrogram_png(Sound(held[None], RATE)))
    report(
        **scorer(originals, whole),
        short=scorer.similarity(short),
        **pauses(loaded, originals[::3]),
        s_flatness=[s_flatness([resample(one, WIDE_RATE, RATE) for one in sounds]) for sounds in (recorded, wide)],
        flutter_db=np.std([decibels(part, 1) for part in held[RATE // 2 : 5 * RATE // 2].reshape(40, -1)]),
        top_db=[top_db(recorded), top_db(wide)],
    )
