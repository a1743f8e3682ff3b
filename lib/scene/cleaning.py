"""Taking noise and echo out of a voice, only where there is enough of them for that to help."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ..audio.filters import fit_length, resample
from ..audio.sound import Samples
from ..audio.stream import Signal
from ..core.host import Host
from ..core.progress import Advance
from .frames import RATE, SCORE_RATE, Flags, Scores, moving_mean, run_network, runs, second_tiles, widened
from .network import FFT, HOP, audio_of, spectrum_of

# Cleaning starts where the first level is passed, and goes on for as long as the second is.
_NOISE_DB, _ECHO_DB = (-20, -25), (-8, -12)
_FADE_FRAMES = 10
_DEEPEST_GAIN = 10 ** (-35 / 20)
# What lies over the network's 8 kHz follows its mask in these bins.
_TOP = slice(4_500 * FFT // RATE, 7_500 * FFT // RATE)


def _passing(levels: np.ndarray, limits: tuple[int, int]) -> Flags:
    found = np.zeros(len(levels), bool)
    for run in runs(levels > limits[1]):
        found[run] = (levels[run] > limits[0]).mean() > 0.25
    return found


def is_noisy(scores: Scores) -> Flags:
    return _passing(scores.noise_db, _NOISE_DB)


def is_echoing(scores: Scores) -> Flags:
    return _passing(scores.echo_db, _ECHO_DB)


def needs_cleaning(scores: Scores) -> Flags:
    return is_noisy(scores) | is_echoing(scores)


def ramps(flags: Flags, frames: int) -> np.ndarray:
    """1 where the flags are set, falling to exactly 0 over so many frames outside."""
    return moving_mean(widened(flags, frames // 2), frames // 2 * 2 + 1).round(6)


def at_samples(values: np.ndarray, start: int, stop: int, rate: int) -> Samples:
    """Values for each frame of the scores, interpolated over samples."""
    places = (np.arange(start, stop) + 0.5) * SCORE_RATE / rate - 0.5
    first = max(start * SCORE_RATE // rate - 1, 0)
    near = values[first : stop * SCORE_RATE // rate + 2]
    return np.interp(places - first, np.arange(len(near)), near).astype(np.float32)


def cleaned(
    host: Host, channels: Sequence[Signal], weights: Samples, rate: int, where: Flags, advance: Advance
) -> Iterator[Samples]:
    """Blocks [channels, samples], which away from `where` are the input's own. `weights` mix the channels to mono."""
    amounts = ramps(where, _FADE_FRAMES)
    for span, kept in second_tiles(len(channels[0]), rate):
        advance(span.start / len(channels[0]))
        tile, amount = (
            np.stack([channel[span] for channel in channels]),
            at_samples(amounts, span.start, span.stop, rate),
        )
        if amount[kept].any():
            tile = tile + amount * (_masked(host, tile, weights, rate) - tile)
        yield tile[:, kept]


def _masked(host: Host, tile: Samples, weights: Samples, rate: int) -> Samples:
    def restored(channels: Samples) -> Samples:
        return np.stack([fit_length(resample(channel, RATE, rate), tile.shape[1]) for channel in channels])

    low = np.stack([resample(channel, rate, RATE) for channel in tile])
    mono = spectrum_of(torch.from_numpy(weights @ low))
    mask = run_network(host, mono)[1].clamp_min(_DEEPEST_GAIN)
    result = restored(audio_of(spectrum_of(torch.from_numpy(low)) * mask, low.shape[1]).numpy())
    if rate > RATE:
        power = mono[:, _TOP].abs().square() + 1e-20
        gains = ((power * mask[:, _TOP].square()).sum(1) / power.sum(1)).sqrt()
        gain = np.interp(np.arange(tile.shape[1]) * RATE / (HOP * rate), np.arange(len(gains)), gains.numpy())
        result += (tile - restored(low)) * gain.astype(np.float32)
    return result
