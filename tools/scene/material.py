"""Gather what the scene network is trained on, as 16 kHz clips in one file.

usage: python tools/scene/material.py READERS SPEECHOCEAN UNPACKED RECORDED OUT.pickle

READERS holds one utterance of each reader of LibriSpeech's train-clean-100, and SPEECHOCEAN is speechocean762.
UNPACKED holds the files of Debian's festvox-ru, fluid-soundfont-gm, musescore-general-soundfont-small and
sonic-pi-samples. RECORDED has the folders music and effects, with the recordings that docs/credits.md lists.
Needs pyworld and tinysoundfont.
"""

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyworld
import soundfile
import soxr
import tinysoundfont
from scipy import ndimage

RATE = 16_000
# General MIDI: choirs and voices are no music here, and the last eight programs are effects.
INSTRUMENTS = [program for program in range(120) if program not in (52, 53, 54, 85, 91)]
SCALES = ((0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10))
random = np.random.default_rng(0)


def read(path: Path) -> np.ndarray:
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(1), rate, RATE)


def adults(corpus: Path, part: str) -> dict[str, list[Path]]:
    ages = (line.split() for line in (corpus / part / "spk2age").read_text().splitlines())
    return {name: sorted((corpus / "WAVE" / f"SPEAKER{name}").iterdir()) for name, age in ages if int(age) >= 18}


def wander(length: int, smoothness: float) -> np.ndarray:
    drawn = ndimage.gaussian_filter1d(random.normal(size=length), smoothness)
    return drawn / drawn.std()


def performed(speech: np.ndarray, manner: str) -> np.ndarray:
    """Three seconds of speech, sung, exclaimed or whispered through the WORLD vocoder."""
    start = random.integers(max(len(speech) - 3 * RATE, 1))
    wave = speech[start : start + 3 * RATE].astype(np.float64)
    f0, times = pyworld.dio(wave, RATE, frame_period=10)
    envelope, noisiness = pyworld.cheaptrick(wave, f0, times, RATE), pyworld.d4c(wave, f0, times, RATE)
    loudness = envelope[:, :200].sum(1)
    is_vowel = (f0 > 0) & (loudness > 0.3 * ndimage.maximum_filter1d(loudness, 25))
    syllables, count = ndimage.label(is_vowel)
    longest = {"sung": random.choice([3, 8, 25]), "exclaimed": 2.5, "whispered": 1}[manner]
    stretch = np.where(is_vowel, (longest ** random.uniform(0, 1, count + 1))[syllables], 1)
    places = np.interp(np.arange(min(stretch.sum(), 900)), stretch.cumsum(), np.arange(len(f0)))
    before, part = places.astype(int).clip(max=len(f0) - 2), (places % 1)[:, None]
    envelope = np.exp(np.log(envelope[before]) * (1 - part) + np.log(envelope[before + 1]) * part)
    length, usual = len(places), np.median(f0[f0 > 0]) if f0.any() else 150
    if manner == "sung":
        changes = (np.diff(syllables[before], prepend=0) > 0) | (random.random(length) < 0.012)
        notes = random.integers(-5, 6, length + 1)[changes.cumsum()].astype(float)
        notes = ndimage.gaussian_filter1d(notes, random.uniform(1.5, 6)) + random.uniform(0.03, 0.3) * wander(length, 8)
        vibrato = np.sin(2 * np.pi * np.cumsum(random.uniform(4.5, 7) + 0.3 * wander(length, 30)) / 100)
        notes += random.choice([0, 0.2, 0.5, 1]) * vibrato * (1 + 0.3 * wander(length, 40))
        pitch = usual * 2 ** (random.uniform(-0.1, 1.4) + notes / 12)
        # Singers sustain their level, and range from breathy to pure.
        level = envelope.sum(1, keepdims=True)
        envelope *= (level.max() / level).clip(max=30) ** random.uniform(0, 0.7)
        envelope *= (1 + np.arange(envelope.shape[1]) / 40) ** random.uniform(-3, 1)
    else:
        pitch = usual * 2 ** random.uniform(-0.5, 1.2) * (f0[before].clip(50) / usual) ** random.uniform(1, 2)
    if manner == "whispered":
        envelope *= 1 / (1 + (random.uniform(15, 50) / np.arange(1, envelope.shape[1] + 1)) ** 4)
    pitch = pitch.clip(55, 1100) * (f0[before] > 0) * (manner != "whispered")
    noisiness = np.ascontiguousarray(noisiness[before] ** random.uniform(0.7, 2.5))
    return pyworld.synthesize(pitch, np.ascontiguousarray(envelope), noisiness, RATE, 10).astype(np.float32)


def played(synth: Any, font: int, is_effect: bool) -> np.ndarray:
    """Eight seconds of made-up music for one to six players, or of sound effects."""
    key, scale, beat = random.integers(12), SCALES[random.integers(2)], random.uniform(0.11, 0.3)
    chords, events = random.integers(7, size=20), []
    synth.sounds_off()
    for channel in range(1 if is_effect else random.choice([1, 2, 3, 4, 5, 6])):
        role = (
            "drums" if channel == 2 and random.random() < 0.8 else random.choice(["tune", "chords", "chords", "bass"])
        )
        program = random.integers(120, 128) if is_effect else random.choice(INSTRUMENTS)
        synth.program_select(
            channel,
            font,
            0,
            *((int(random.choice([0, 8, 16, 24, 25, 32, 40])), True) if role == "drums" else (int(program),)),
        )
        lengths = [1, 1, 2] if role == "drums" else random.choice([1, 2, 2, 4, 4, 8, 16], 2)
        step, degree, octave = 0, 0, 36 if role == "bass" else random.choice([48, 48, 60, 60, 72])
        while step * beat < 8:
            steps, root = random.choice(lengths), chords[step // 8]
            degree = np.clip(degree + random.integers(-2, 3), -3, 9)
            degrees = {"tune": [degree], "chords": [root, root + 2, root + 4]}.get(role, [root])
            notes = [octave + key + 12 * (one // 7) + scale[one % 7] for one in degrees]
            if role == "drums":
                notes = [(36, 42, 38, 42)[step // 2 % 4], random.choice([42, 42, 46, 51, random.integers(35, 78)])]
            for note in notes if random.random() < 0.92 else ():
                start, end = step * beat + random.uniform(0, 0.015), (step + steps * random.uniform(0.6, 1)) * beat
                events += [(start, channel, int(note), int(random.integers(60, 120))), (end, channel, int(note), 0)]
            step += steps
    parts, done = [], 0
    for time, channel, note, velocity in sorted(events):
        if (due := int(min(time, 8) * 2 * RATE)) > done:
            parts.append(np.frombuffer(synth.generate(due - done), np.float32).reshape(-1, 2).mean(1))
            done = due
        synth.noteon(channel, note, velocity) if velocity else synth.noteoff(channel, note)
    return soxr.resample(np.concatenate(parts), 2 * RATE, RATE)


def pieces(fonts: list[Path], count: int, is_effect: bool) -> Iterator[np.ndarray]:
    for path in fonts:
        synth = tinysoundfont.Synth(-12, 2 * RATE)
        font = synth.sfload(str(path))
        yield from (played(synth, font, is_effect) for _ in range(count // len(fonts)))


def excerpts(folder: Path, most: int) -> Iterator[np.ndarray]:
    """Up to so many of eight seconds from each file."""
    for path in sorted(folder.iterdir()):
        audio = read(path)
        yield from (audio[start : start + 8 * RATE] for start in np.linspace(0, len(audio) - 8 * RATE, most, dtype=int))


def main(readers: Path, corpus: Path, unpacked: Path, recorded: Path, target: Path) -> None:
    people = [[read(path)] for path in sorted(readers.iterdir())]
    russian = [read(path) for path in sorted(unpacked.rglob("ru_0*.wav"))[:120]]
    clear = [*(clips[0] for clips in people), *russian[:20]]
    people += [russian[start::6] for start in range(6)] + [
        [*map(read, paths)] for paths in adults(corpus, "train").values()
    ]
    samples = {
        path.stem: read(path)
        for path in sorted(unpacked.rglob("sonic-pi/samples/*.flac"))
        if "choir" not in path.stem and "voxy" not in path.stem
    }
    musical, fonts = (
        ("loop", "guit", "ambi_piano", "ambi_drone", "bass"),
        sorted(path for path in unpacked.rglob("*.sf[23]") if not path.is_symlink()),
    )
    material = {
        "people": people,
        "music": [*pieces(fonts, 700, False), *(clip for name, clip in samples.items() if name.startswith(musical))],
        "effects": [
            *pieces(fonts, 60, True),
            *(clip for name, clip in samples.items() if not name.startswith(musical)),
        ],
    }
    for manner, count in (("sung", 600), ("exclaimed", 120), ("whispered", 80)):
        material[manner] = [performed(clear[random.integers(len(clear))], manner) for _ in range(count)]
    for kind, most in (("music", 24), ("effects", 16)):
        material[kind] += excerpts(recorded / kind, most)
    target.write_bytes(pickle.dumps(material))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 6 else sys.exit(__doc__)
