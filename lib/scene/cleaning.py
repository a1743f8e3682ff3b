"""Taking noise and echo out of a voice, only where there is enough of them for that to help."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..audio.filters import fit_length, resample
from ..audio.sound import Samples
from ..audio.stream import Signal
from ..core.host import Host
from ..core.progress import Advance
from .denoiser import Denoiser
from .frames import RATE, SCORE_RATE, Flags, Scores, moving_mean, run_network, runs, second_tiles, widened
from .network import FFT, HOP, audio_of, spectrum_of

# Cleaning starts where the first level is passed, and goes on for as long as the second is.
_NOISE_DB, ECHO_DB = (-20, -25), (-8, -12)
_FADE_FRAMES = 10
# The mask's floor, for listeners and for an encoder, which the holes that a mask leaves mislead.
DEEP, GENTLE = 10 ** (-35 / 20), 0.3
# The echo is predicted from so many frames, the nearest of which lies so many back.
_TAPS, _DELAY = 30, 4
_LEAST_ECHO_FRAMES, _BINS_AT_ONCE = 150, 16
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
    return _passing(scores.echo_db, ECHO_DB)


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
    host: Host,
    channels: Sequence[Signal],
    weights: Samples,
    rate: int,
    where: Flags,
    advance: Advance,
    floor: float = DEEP,
    denoiser: Denoiser | None = None,
) -> Iterator[Samples]:
    """Blocks [channels, samples], which away from `where` are the input's own. `weights` mix the channels to mono.
    A `denoiser` takes the place of the scene network's mask wherever there is no echo."""
    amounts = ramps(where, _FADE_FRAMES)
    for span, kept in second_tiles(len(channels[0]), rate):
        advance(span.start / len(channels[0]))
        tile, amount = (
            np.stack([channel[span] for channel in channels]),
            at_samples(amounts, span.start, span.stop, rate),
        )
        if amount[kept].any():
            tile = tile + amount * (_masked(host, tile, weights, rate, floor, denoiser) - tile)
        yield tile[:, kept]


def _masked(host: Host, tile: Samples, weights: Samples, rate: int, floor: float, denoiser: Denoiser | None) -> Samples:
    def restored(channels: Samples) -> Samples:
        return np.stack([fit_length(resample(channel, RATE, rate), tile.shape[1]) for channel in channels])

    low = np.stack([resample(channel, rate, RATE) for channel in tile])
    spectra = spectrum_of(torch.from_numpy(low))
    mono = (torch.tensor(weights)[:, None, None] * spectra).sum(0)
    scores, mask = run_network(host, mono)
    if has_echo := (echoing := _echoing_frames(scores, len(mono))).sum() >= _LEAST_ECHO_FRAMES:
        power = (mono.abs() * mask.clamp_min(0.1)).square()
        spectra = torch.stack([spectrum - _predicted_echo(spectrum, power, echoing) for spectrum in spectra])
        mask = run_network(host, (torch.tensor(weights)[:, None, None] * spectra).sum(0))[1]
    dry = audio_of(spectra * mask.clamp_min(floor), low.shape[1]).numpy()
    if denoiser:
        amount = at_samples(ramps(echoing[::2].numpy() * bool(has_echo) > 0, _FADE_FRAMES), 0, low.shape[1], RATE)
        dry = amount * dry + (1 - amount) * denoiser(low, weights, floor)
    result = restored(dry)
    if rate > RATE:
        left = spectrum_of(torch.from_numpy(weights @ dry).float())
        gains = (left[:, _TOP].norm(dim=1) / (mono[:, _TOP].norm(dim=1) + 1e-10)).clamp_max(1)
        gain = np.interp(np.arange(tile.shape[1]) * RATE / (HOP * rate), np.arange(len(gains)), gains.numpy())
        result += (tile - restored(low)) * gain.astype(np.float32)
    return result


def _echoing_frames(scores: Tensor, frames: int) -> Tensor:
    """From the network's own scores, 1 for each frame of the spectrum that is near an echoing voice."""
    voice = scores[:, 0].sigmoid().numpy()
    echo_db = moving_mean(10 * scores[:, 4].numpy() * voice, 2 * SCORE_RATE) / moving_mean(voice, 2 * SCORE_RATE).clip(
        1e-6
    )
    found = (echo_db > ECHO_DB[1]) & widened(voice > 0.5, SCORE_RATE // 2)
    return torch.from_numpy(found.repeat(2)[:frames]).float()


def _predicted_echo(spectrum: Tensor, power: Tensor, echoing: Tensor) -> Tensor:
    """Weighted prediction error: in each bin, the linear prediction from the past that minimises Σ |error|² / power,
    with `power` the dry voice's. Being a filter, it leaves none of a mask's holes. All are [frames, bins]."""
    parts = []
    for present, own in zip(spectrum.T.split(_BINS_AT_ONCE), power.T.split(_BINS_AT_ONCE), strict=True):
        past = functional.pad(present, (_TAPS + _DELAY - 1, 0)).unfold(1, _TAPS, 1)[:, : len(spectrum)]
        weighted = (past * (echoing / (own + 1e-3 * own.mean(1, keepdim=True) + 1e-20))[..., None]).mH
        covariance = weighted @ past
        ridge = 1e-3 * covariance.diagonal(dim1=1, dim2=2).real.mean(1) + 1e-12
        taps = torch.linalg.solve(covariance + ridge[:, None, None] * torch.eye(_TAPS), weighted @ present[..., None])
        parts.append((past @ taps)[..., 0] * echoing)
    return torch.cat(parts).T
