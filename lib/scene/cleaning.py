"""Taking noise and echo out of a voice, only where there is enough of them for that to help."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..audio.downmix import Downmix, weighted_sum
from ..audio.filters import fit_length, resample
from ..audio.sound import Samples
from ..audio.stream import Signal
from ..core.devices import CPU, moved_together
from ..core.errors import require
from ..core.host import Host
from ..core.progress import Advance
from ..features import filters
from ..features.filters import without_rumble
from .denoiser import Denoiser, denoised
from .frames import (
    RATE,
    SCORE_HOP,
    SCORE_RATE,
    Flags,
    Scores,
    frame_powers,
    moving_mean,
    run_network,
    runs,
    score_values,
    second_blocks,
    widened,
)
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
# The voice is lost where, of so many frames that surely hold it, under a tenth keep its level to within so many dB.
_JUDGED_FRAMES, _JUDGED_PERCENTILE, _MOST_LOSS_DB = 31, 90, 7
# A breath has so many times the power of the noise, which is that of the quietest pause nearby.
_BREATH_RISE = 3
_PAUSE_FRAMES, _SEARCHED_FRAMES = SCORE_RATE // 4, 10 * SCORE_RATE
_SHORTEST_BREATH, _LONGEST_BREATH = SCORE_RATE // 6, 3 * SCORE_RATE // 2
SPARED = "Cleaning would have taken the voice away too, so the noise or echo stays"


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


def breaths(scores: Scores) -> Flags:
    """Short sounds that rise over the noise of a pause. A denoiser takes them for noise too."""
    noise = require("scipy.ndimage").minimum_filter1d(moving_mean(scores.power, _PAUSE_FRAMES), _SEARCHED_FRAMES)
    found = np.zeros(len(scores), bool)
    for run in runs((moving_mean(scores.power, 3) > _BREATH_RISE * noise) & ~scores.voice & ~is_echoing(scores)):
        found[run] = _SHORTEST_BREATH <= run.stop - run.start <= _LONGEST_BREATH
    return found


def ramps(flags: Flags, frames: int) -> np.ndarray:
    """1 where the flags are set, falling to exactly 0 over so many frames outside."""
    return moving_mean(widened(flags, frames // 2), frames // 2 * 2 + 1).round(6)


def at_samples(values: np.ndarray, start: int, stop: int, rate: int) -> Samples:
    """Values for each frame of the scores, interpolated over samples."""
    # After so many frames and samples, the samples' places within the frames repeat.
    frames, samples = (count // math.gcd(SCORE_RATE, rate) for count in (SCORE_RATE, rate))
    places, offsets = (np.arange(samples) + 0.5) * frames / samples - 0.5, np.arange(-1, frames + 1)
    periods = np.arange(start // samples, -(-stop // samples))
    near = values[(periods[:, None] * frames + offsets).clip(0, len(values) - 1)]
    weights = (1 - np.abs(places - offsets[:, None])).clip(0)
    return weighted_sum(near, weights).ravel()[start % samples :][: stop - start].astype(np.float32)


class Cleaner:
    """Cleans one recording `where` that is wanted, but for the frames in which it would lose the voice. Those are
    `spared`, which is known once all the blocks have been taken.
    A `denoiser` takes the place of the scene network's mask wherever there is no echo. What is `kept` is left as it is
    too, without the slow fades at the ends of `where`."""

    def __init__(
        self, host: Host, where: Flags, denoiser: Denoiser | None = None, floor: float = DEEP, kept: Flags | None = None
    ) -> None:
        self._host, self.where, self.denoiser, self._floor = host, where, denoiser, floor
        self._wanted = ramps(where, _FADE_FRAMES)
        if kept is not None:
            self._wanted[kept] = 0
        self.spared = np.zeros(len(where), bool)
        # Apple's GPUs solve no complex equations, so only the networks run there.
        self._device = host.device if host.device.type == "cuda" else CPU

    def blocks(self, channels: Sequence[Signal], weights: Samples, rate: int, advance: Advance) -> Iterator[Samples]:
        """[channels, samples], which are the input's own where it is not cleaned. `weights` are for its Downmix."""
        length = len(channels[0])
        for block in second_blocks(length, self._device, len(channels), rate):
            advance(block[0][0].start / length)
            tiles = [np.stack([channel[span] for channel in channels]) for span, _ in block]
            amounts = [at_samples(self._wanted, span.start, span.stop, rate) for span, _ in block]
            chosen = [number for number, (_, kept) in enumerate(block) if amounts[number][kept].any()]
            cleaned = self._cleaned([tiles[number] for number in chosen], weights, rate)
            for number, ((span, kept), tile, amount) in enumerate(zip(block, tiles, amounts, strict=True)):
                if number in chosen:
                    dry, lost = next(cleaned)
                    amount *= 1 - at_samples(ramps(lost, _FADE_FRAMES), 0, len(amount), rate)
                    tile = tile + amount * (dry - tile)
                    self._note_spared(lost, span.start * SCORE_RATE // rate, kept, rate)
                yield tile[:, kept]

    def _note_spared(self, lost: Flags, first_frame: int, kept: slice, rate: int) -> None:
        frames = np.flatnonzero(lost)
        frames = frames[(frames >= kept.start * SCORE_RATE // rate) & (frames < kept.stop * SCORE_RATE // rate)]
        frames = (first_frame + frames).clip(max=len(self.where) - 1)
        self.spared[frames] = self.where[frames]

    def _cleaned(self, tiles: Sequence[Samples], weights: Samples, rate: int) -> Iterator[tuple[Samples, Flags]]:
        """Each tile cleaned, and the frames in which that has lost the voice. They go to the device together."""
        lows = [np.stack([resample(channel, rate, RATE) for channel in tile]) for tile in tiles]
        monos = [Downmix(weights, RATE)(low) for low in lows]
        there = moved_together([torch.from_numpy(one) for one in (*lows, *monos)], self._device)
        masked = [_Masked(self._host, *pair) for pair in zip(there[: len(lows)], there[len(lows) :], strict=True)]
        self._take_out_echo(masked, weights)
        noise_masks = self.denoiser.masks(monos) if self.denoiser else [None] * len(monos)
        # The loss is judged at the deepest floor, since a higher one would hide a mask that takes everything.
        floors = sorted({DEEP, self._floor})
        results = moved_together([one.dry(mask, floors) for one, mask in zip(masked, noise_masks, strict=True)], CPU)
        values = moved_together([score_values(self._host, without_rumble(one.mono, RATE)) for one in masked], CPU)
        for tile, low, result, scores in zip(tiles, lows, results, values, strict=True):
            deepest, dry = result[0].numpy(), result[-1].numpy()
            lost = _lost_voice(Scores(scores.numpy()), Downmix(weights, RATE)(deepest))
            yield _at_own_rate(tile, low, dry, weights, rate), lost

    def _take_out_echo(self, tiles: Sequence["_Masked"], weights: Samples) -> None:
        """From the tiles that have enough of it, whose masks are then found anew."""
        scores = moved_together([tile.scores for tile in tiles], CPU)
        found = {tile: _echoing_frames(own, len(tile.mask)) for tile, own in zip(tiles, scores, strict=True)}
        found = {tile: echoing for tile, echoing in found.items() if echoing.sum() >= _LEAST_ECHO_FRAMES}
        for tile, echoing in zip(found, moved_together(list(found.values()), self._device), strict=True):
            tile.take_out_echo(echoing)
        direct = moved_together([audio_of(tile.spectra, len(tile.mono)) for tile in found], CPU)
        monos = [torch.from_numpy(Downmix(weights, RATE)(channels.numpy())) for channels in direct]
        for tile, mono in zip(found, moved_together(monos, self._device), strict=True):
            tile.mask = run_network(self._host, spectrum_of(mono))[1]


class _Masked:
    """One tile at 16 kHz, on the device: its `channels`, their `spectra`, and the scene network's `scores` and `mask`
    for their `mono` mix."""

    def __init__(self, host: Host, channels: Tensor, mono: Tensor) -> None:
        self.channels, self.mono = channels, mono
        self.spectra, self._mixed = spectrum_of(channels), spectrum_of(mono)
        self.scores, self.mask = run_network(host, self._mixed)
        self._echoing = mono.new_zeros(len(self.mask))

    def take_out_echo(self, echoing: Tensor) -> None:
        power, self._echoing = (self._mixed.abs() * self.mask.clamp_min(0.1)).square(), echoing
        self.spectra = torch.stack([spectrum - _predicted_echo(spectrum, power, echoing) for spectrum in self.spectra])

    def dry(self, noise_mask: Tensor | None, floors: Sequence[float]) -> Tensor:
        """[floors, channels, samples], with each floor under the masks. A denoiser's serves where there is no echo."""
        length = len(self.mono)
        dry = torch.stack([audio_of(self.spectra * self.mask.clamp_min(floor), length) for floor in floors])
        if noise_mask is None:
            return dry
        quiet = torch.stack([denoised(self.channels, noise_mask.to(dry.device).clamp_min(floor)) for floor in floors])
        amounts = filters.moving_mean(filters.moving_max(self._echoing[::2], _FADE_FRAMES + 1), _FADE_FRAMES + 1)
        return torch.lerp(quiet, dry, filters.upsampled(amounts, SCORE_HOP).flatten()[:length])


def _at_own_rate(tile: Samples, low: Samples, dry: Samples, weights: Samples, rate: int) -> Samples:
    """The `tile` cleaned, from its channels at 16 kHz before and after cleaning."""

    def restored(channels: Samples) -> Samples:
        return np.stack([fit_length(resample(channel, RATE, rate), tile.shape[1]) for channel in channels])

    def top_of(channels: Samples) -> Tensor:
        return spectrum_of(torch.from_numpy(Downmix(weights, RATE)(channels)).float())[:, _TOP].norm(dim=1)

    if rate <= RATE:
        return restored(dry)
    gains = (top_of(dry) / (top_of(low) + 1e-10)).clamp_max(1).numpy()
    gain = np.interp(np.arange(tile.shape[1]) * RATE / (HOP * rate), np.arange(len(gains)), gains)
    return restored(dry) + (tile - restored(low)) * gain.astype(np.float32)


def _lost_voice(scores: Scores, after: Samples) -> Flags:
    """Compares the level of mono audio at 16 kHz with that in the `scores` from before, so it trusts no mask. The
    voice's own level is that of the sound less its noise and echo. A bang that was rightly taken out is too short to
    count."""
    spoken = np.flatnonzero(scores.sure_voice)
    if not len(spoken):
        return np.zeros(len(scores), bool)
    power = frame_powers(without_rumble(torch.from_numpy(after), RATE).numpy())
    kept_db = 10 * np.log10((power + 1e-20) / (scores.power + 1e-20))
    voice_db = -10 * np.log10(1 + 10 ** (scores.noise_db / 10) + 10 ** (scores.echo_db / 10))
    margins = (kept_db - voice_db + _MOST_LOSS_DB)[spoken]
    best = require("scipy.ndimage").percentile_filter(margins, _JUDGED_PERCENTILE, min(_JUDGED_FRAMES, len(spoken)))
    lost = widened(best < 0, _JUDGED_FRAMES // 2)
    # A pause goes with the nearer voice.
    return np.interp(np.arange(len(scores)), spoken, lost) > 0.5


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
        covariance = covariance + torch.diag_embed(ridge[:, None].expand(-1, _TAPS))
        # The ridge makes it solvable, and `solve` would wait for the device to check that.
        taps = torch.linalg.solve_ex(covariance, weighted @ present[..., None]).result
        parts.append((past @ taps)[..., 0] * echoing)
    return torch.cat(parts).T
