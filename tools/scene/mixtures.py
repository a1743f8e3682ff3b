"""Random five-second scenes, with what the scene network should say of each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import soxr
from scipy import fft, ndimage

from menura.audio.level import frame_power, speech_rms

RATE, FRAME = 16_000, 320
LENGTH, PADDED = 5 * RATE, 6 * RATE
HERTZ = fft.rfftfreq(PADDED, 1 / RATE).astype(np.float32)
OCTAVES = np.log2(HERTZ.clip(30) / 30)
SECONDS = np.arange(RATE, dtype=np.float32) / RATE


@dataclass
class Voice:
    """At unit level. One that is not `clean` has noise of its own, so it teaches the labels alone."""

    samples: np.ndarray
    active: np.ndarray
    clean: bool

    @classmethod
    def of(cls, samples: np.ndarray) -> "Voice":
        samples = samples / np.float32(speech_rms(samples, RATE) + 1e-9)
        power = ndimage.uniform_filter1d(frame_power(samples, RATE), 3)
        floor = np.quantile(power, 0.04)
        active = ndimage.minimum_filter1d(ndimage.maximum_filter1d(power > np.clip(12 * floor, 0.003, 0.05), 21), 17)
        return cls(samples, active, floor < 10 ** (-30 / 10))


class Mixer:
    def __init__(self, material: dict[str, Any], seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.people = [[Voice.of(clip) for clip in clips] for clips in material["people"]]
        self.sung = [*map(Voice.of, material["sung"])]
        self.odd = [*map(Voice.of, material["exclaimed"] + material["whispered"])]
        self.music, self.effects = (
            [clip for clip in material[kind] if clip.std() > 1e-4] for kind in ("music", "effects")
        )

    def chance(self, fraction: float) -> bool:
        return self.random.random() < fraction

    def pick(self, items: list) -> Any:
        return items[self.random.integers(len(items))]

    def gain(self, low: float, high: float) -> np.float32:
        return np.float32(10 ** (self.random.uniform(low, high) / 20))

    def white(self, length: int) -> np.ndarray:
        return self.random.standard_normal(length, np.float32)

    def colour(self, spread: float, tilt: float = 0.0) -> np.ndarray:
        """A smooth random gain for each frequency, from dB and dB an octave."""
        points = self.random.normal(0, spread, 13) + tilt * np.linspace(0, 8, 13)
        return np.interp(OCTAVES, np.linspace(0, 8.1, 13), 10 ** (points / 20)).astype(np.float32)

    def turn(self, voice: Voice, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        """The voice between two samples, at another speed, and the frames in which it is heard."""
        speed = 2 ** self.random.uniform(-0.25, 0.3) if self.chance(0.6) else 1.0
        start = self.random.integers(max(len(voice.samples) - int((last - first) * speed), 1))
        part = soxr.resample(voice.samples[start : start + int((last - first) * speed)], speed, 1)[: last - first]
        track = np.pad(part, (first, LENGTH - first - len(part)))
        centres = np.arange(0, LENGTH, FRAME) + FRAME // 4 - first
        frames = ((start + centres * speed) // 160).astype(int).clip(0, len(voice.active) - 1)
        return track, voice.active[frames] & (centres >= 0) & (centres < len(part))

    def room(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The spectra of a response and of its first moments, and the dB of what comes after 50 ms."""
        decay = self.random.uniform(0.15, 1.3)
        tail = self.white(RATE) * (self.random.random(RATE) < (SECONDS / self.random.uniform(0.005, 0.1)) ** 2 + 0.01)
        low = ndimage.gaussian_filter1d(tail, self.random.uniform(0.6, 2))
        tail = low * 10 ** (-3 * SECONDS / decay) + (tail - low) * 10 ** (
            -3 * SECONDS / decay / self.random.uniform(0.4, 1)
        )
        tail[: self.random.integers(16, 320)] = 0
        response = (tail / np.linalg.norm(tail) * self.gain(-12, 9)).astype(np.float32)
        response[0] = 1
        late = 10 * np.log10(np.square(response[800:]).sum() / np.square(response[:800]).sum() + 1e-9)
        response /= np.linalg.norm(response[:800])
        early = response * 10 ** (-3 * (SECONDS - 0.015).clip(0) / 0.1)
        return fft.rfft(response, PADDED), fft.rfft(early, PADDED), late

    def looped(self, clip: np.ndarray) -> np.ndarray:
        speed = 2 ** self.random.uniform(-0.4, 0.4)
        places = (self.random.integers(len(clip)) + np.arange(int(LENGTH * speed) + 9)) % len(clip)
        return soxr.resample(clip[places], speed, 1, "LQ")[:LENGTH]

    def noise(self) -> np.ndarray:
        kind = self.random.random()
        if kind < 0.25:
            clip = self.pick(self.effects)
            return self.looped(np.pad(clip, (0, self.random.integers(2 * RATE))))
        if kind < 0.32:
            return np.sum([self.looped(self.pick(self.pick(self.people)).samples) for _ in range(8)], 0)
        if kind < 0.38:
            cycle = self.white(RATE // self.pick([50, 60, 100, 120, self.random.integers(30, 300)]))
            return np.resize(cycle, LENGTH) + self.white(LENGTH) * self.gain(-30, 0)
        if kind < 0.45:
            knots = self.random.integers(10, 150)
            hertz, level = (
                np.interp(np.linspace(0, knots - 1, LENGTH), range(knots), self.random.random(knots)) for _ in "ab"
            )
            return (np.sin(np.cumsum(0.6 + 1.8 * hertz)) * level**5).astype(np.float32) + self.white(
                LENGTH
            ) * self.gain(-45, -20)
        knots = int(2 ** self.random.uniform(1, 10))
        swell = np.exp(self.white(knots) * self.pick([0, 0, 0.3, 0.8, 1.5]))
        return self.white(LENGTH) * np.interp(np.linspace(0, knots - 1, LENGTH), range(knots), swell).astype(np.float32)

    def scene(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The mixture and its dry voices [samples]; the five scores [frames, 5]; and how far each is known."""
        spans, edge = [(0, LENGTH)], int(self.random.integers(RATE // 2, LENGTH - RATE // 2))
        kind, pool = self.random.random(), self.pick([self.sung] * 5 + [self.odd] * 2 + [None] * 13)
        if kind < 0.16:
            spans = []
        elif kind < 0.4:
            spans = [self.pick([(0, edge), (edge, LENGTH)])]
        elif kind < 0.7 and not pool:
            spans = [(0, min(edge + self.random.integers(-RATE // 4, 3 * RATE), LENGTH)), (edge, LENGTH)]
        dry, voices, is_clean = np.zeros(len(HERTZ), np.complex64), np.zeros(LENGTH // FRAME), True
        for span in spans:
            voice = self.pick(pool or self.pick(self.people))
            track, active = self.turn(voice, *span)
            dry += fft.rfft(track, PADDED) * self.colour(2.5, self.random.uniform(-0.7, 0.7)) * self.gain(-4, 4)
            voices, is_clean = voices + active, is_clean and (voice.clean or pool is not None)
        whole, early, echo_db = self.room() if self.chance(0.4) else (1, 1, -30)
        # Microphones, telephones and codecs.
        band = (self.pick([3600, 5500, 7000, 7600, *[9000] * 6]) > HERTZ) / (
            1 + (self.pick([20, 50, 90, 250]) / HERTZ.clip(1)) ** 4
        )
        band = band.astype(np.float32)
        wet, target = (fft.irfft(dry * band * response)[:LENGTH] for response in (whole, early))
        level = np.float32(
            np.sqrt(np.square(target).sum() / max((voices > 0).sum(), 10) / FRAME) if voices.any() else 1
        )
        others, music_db = np.zeros(LENGTH, np.float32), np.full(len(voices), -99.0)

        def shaped(sound: np.ndarray, colour: np.ndarray) -> np.ndarray:
            sound = fft.irfft(fft.rfft(sound, PADDED) * colour * band)[:LENGTH]
            return sound * (level / (sound.std() + np.float32(1e-9)))

        if self.chance(0.3 if spans else 0.7):
            music = self.looped(self.pick(self.music))
            music = np.tanh(music / (music.std() + 1e-9) * self.gain(-20, 0))
            music = shaped(music, self.colour(4) * (self.room()[0] if self.chance(0.6) else 1)) * self.gain(-24, 5)
            if spans and self.chance(0.35):
                music[slice(*spans[0])] = 0
            others += music
            near = ndimage.uniform_filter1d(np.square(music).reshape(-1, FRAME).mean(1), 15).clip(1e-12)
            music_db = 10 * np.log10(near / level**2)
        for _ in range(self.pick([0, 0, 1, 1, 1, 2]) if spans or others.any() else 1):
            noise = shaped(self.noise(), self.colour(self.pick([1, 4, 8]), self.random.uniform(-5, 1)))
            others += noise * (self.gain(-18, -2) if self.chance(0.65) else self.gain(-45, -15))
        noise_db = 10 * np.log10(
            ndimage.uniform_filter1d(np.square(others).reshape(-1, FRAME).mean(1), 75).clip(1e-12) / level**2
        )
        scores = np.stack(
            [voices > 0, voices > 1, music_db > -28, noise_db.clip(-35) / 10, 0 * voices + max(echo_db, -30) / 10], 1
        )
        spoken, is_plain = voices > 0, (music_db < -60) | (music_db > np.maximum(noise_db - 8, -28))
        known = np.stack([1 + 0.5 * spoken, spoken, is_plain, spoken * is_clean, spoken], 1)
        return (wet + others) / level, target / level * (1 if is_clean else np.nan), scores, known
