"""Scenes of three synthetic speakers, with made-up music, noise and echo. All audio is mono at 16 kHz."""

import functools

import numpy as np
import soxr
from scipy import signal

from menura.audio.read import read_sound
from support.sounds import ROOT, SAMPLE_RECORDINGS, rms

RATE = 16_000


@functools.cache
def _read(path, rate):
    sound = read_sound(path)
    samples = soxr.resample(sound.mono(), sound.rate, rate)
    return samples * np.float32(0.06 / rms(samples))


def host_says(number, rate=RATE):
    return _read(SAMPLE_RECORDINGS / f"{number:02d}.ogg", rate)


def guest_says(number, rate=RATE):
    """A man says the odd numbers up to 7, and another woman the even ones up to 8."""
    return _read(ROOT / f"lib/evaluation/speech/{number}.ogg", rate)


@functools.cache
def _beat(number):
    time, root = np.arange(RATE // 2) / RATE, 196 * 2 ** ((0, 5, 7, -3)[number // 2 % 4] / 12)
    notes = root * 2 ** (np.array([-12, 0, 4, 7, 12 + 4 * (number % 2)]) / 12)
    chord = sum(np.sin(2 * np.pi * k * f * time) * np.exp(-(2 + k) * time) / k for f in notes for k in range(1, 7))
    return chord + 2 * np.random.default_rng(number).normal(size=len(time)) * np.exp(-45 * time)


def music(seconds):
    """Plucked chords, a bass and a drum."""
    beats = list(map(_beat, range(round(2 * seconds))))
    return (0.05 * np.concatenate(beats) / rms(np.concatenate(beats))).astype(np.float32)


def with_noise(samples, decibels=-10):
    noise = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=len(samples)))
    return (samples + noise * rms(samples) * 10 ** (decibels / 20) / rms(noise)).astype(np.float32)


def with_echo(samples):
    response = np.random.default_rng(0).normal(size=RATE) * 10 ** (-3 * np.arange(RATE) / RATE / 0.8)
    response /= np.linalg.norm(response) / 1.4
    response[0] = 1
    return (signal.fftconvolve(samples, response)[: len(samples)] / 1.7).astype(np.float32)


def scene(**parts):
    """The parts in turn with 0.3 s after each, and where each lies without its first and last 0.4 s."""
    ends = np.cumsum([len(part) + 3 * RATE // 10 for part in parts.values()])
    places = {
        name: slice(end - len(part) + RATE // 10, end - 7 * RATE // 10)
        for (name, part), end in zip(parts.items(), ends, strict=True)
    }
    return np.concatenate([np.pad(part, (0, 3 * RATE // 10)) for part in parts.values()]), places


def podcast():
    return scene(
        intro=music(4),
        host1=host_says(2),
        guest1=guest_says(1),
        host2=host_says(3),
        guest2=guest_says(3),
        host3=host_says(4),
    )


def untouched(result, source, places):
    """The parts whose sound is the source's very samples; no others may hold any of those."""
    loud = np.abs(source) > 0.01
    same = {name: (result == source)[place][loud[place]].mean() for name, place in places.items()}
    assert all(fraction == 1 or fraction < 0.01 for fraction in same.values()), same
    return {name for name, fraction in same.items() if fraction == 1}
