"""Which channels of a recording hold its voice, and when. The others are neither mixed in nor changed."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..audio.level import SILENT_PEAK
from ..audio.sound import BLOCK, Samples, Sound
from ..audio.stream import Signal, SoundStream, Spool, regrouped
from ..core.devices import to_device
from ..core.errors import require
from ..core.host import Host
from ..core.progress import Advance, ignore_progress
from ..features.filters import without_rumble
from .cleaning import at_samples, ramps
from .frames import RATE, SCORE_HOP, SCORE_RATE, Flags, Scores, listen, moving_mean, runs, second_blocks, widened
from .network import FFT

_FADE_FRAMES = 4
_COMPARED = slice(150 * FFT // RATE, 7_000 * FFT // RATE)
# A voice's breaths and echo are within so many frames of it.
_MARGIN_FRAMES = SCORE_RATE // 2
_LEAST_LEFT_FRAMES = SCORE_RATE
# Against the voice's power: what a channel must have between its speech to be kept, and to be mentioned.
_LOUD, _AUDIBLE = 10 ** (-18 / 10), 10 ** (-35 / 10)
# An instrument may pass for a voice, but the mask then keeps little of it. A voice counts near a clear one.
_CLEAR_REACH_FRAMES = 10 * SCORE_RATE
# The fraction of its power that the mask keeps of a clear voice, and of one that is also this likely.
_CLEAR_FRACTION, _LIKELY_FRACTION, _LIKELY_CHANCE = 0.15, 0.05, 0.8
# Channels part people if each at times is this much louder than all the others, for this much of the speech together.
_DOMINANCE = 10 ** (18 / 10)
_PARTED_FRACTION = 0.5
_OWN_MARGIN_FRAMES = 5
_SPILL_CORRELATION = 0.3

# For _has_copy. Bins whose mask is over the first are the voice's, and those under the second are not.
_VOICE_MASK, _REST_MASK = 0.7, 0.2
# In frames of the spectrum. The transform across the bins finds the delays between these.
_DELAYS = (0, 2, 4, -2)
_WINDOW_FRAMES, _LEAST_COMPARED_FRAMES = 2 * SCORE_RATE, 10
# Unrelated sounds reach about 4.
_LEAST_SIGNIFICANCE = 8
_SHARED_MUSIC_MARGIN, _SHARED_MUSIC_GAIN = 0.3, 0.6
# Against the channel's own sound. A lossy codec spills a little less between channels, and a window's measure is rough.
_FAINTEST_COPY, _FAINTEST_IN_WINDOW = 10 ** (-35 / 10), 10 ** (-25 / 10)
# A channel that holds a voice for so much of the time that others do is one side of the same mix.
_SAME_MIX_FRACTION = 0.7


@dataclass(frozen=True)
class VoiceChannels:
    """`left` is [channels, frames of the scores]: where a channel is left alone. `voiced` is the `stream` with silence
    there. `audible` says which channels have more than a faint noise there. If the channels part people,
    `owners` [channels, frames] has the channel whose people each one holds: its own, or the one that spills into it.
    The frames are `doubtful` in which a channel that is left alone may have a voice under its music."""

    stream: SoundStream
    voiced: SoundStream
    left: Flags
    audible: Flags
    owners: np.ndarray | None = None
    doubtful: Flags | bool = False

    @classmethod
    def all_of(cls, stream: SoundStream) -> "VoiceChannels":
        return cls(stream, stream, np.zeros((stream.channels, 1), bool), np.zeros(stream.channels, bool))

    @classmethod
    def of(cls, host: Host, stream: SoundStream, folder: Path | None, advance: Advance) -> "VoiceChannels":
        """What is long is kept in `folder` meanwhile."""
        length = stream.length_at(RATE)
        if stream.channels == 1 or stream.is_one_signal or length < _LEAST_COMPARED_FRAMES * SCORE_HOP:
            return cls.all_of(stream)
        with ExitStack() as spools:
            channels = [spools.enter_context(Spool(folder)) for _ in range(stream.channels)]
            for block in stream.at_rate(RATE, lambda done: advance(done / 4)):
                for channel, samples in zip(channels, block, strict=True):
                    channel.append(samples)
            scores, holds = _find_voice(host, channels, lambda done: advance((1 + 3 * done) / 4))
        left, audible = _left_alone(scores, holds)
        doubtful = np.logical_or.reduce((np.stack([own.sure_voice for own in scores]) & left)[audible])
        found = cls._leaving(stream, left, audible, host.check_cancelled)
        return replace(found, owners=_owners(scores, left), doubtful=doubtful)

    @classmethod
    def _leaving(
        cls, stream: SoundStream, left: Flags, audible: Flags, check_cancelled: Callable[[], None] = lambda: None
    ) -> "VoiceChannels":
        if not left.any():
            return cls.all_of(stream)
        amounts = _amounts(left)

        def silenced(advance: Advance) -> Iterator[Sound]:
            start = 0
            for block in stream.replay(advance):
                yield replace(block, samples=block.samples * _gains(amounts, start, block.length, stream.rate))
                start += block.length

        return cls(stream, SoundStream.scan(silenced, lambda _: check_cancelled()), left, audible)

    @functools.cached_property
    def parted(self) -> dict[int, "VoiceChannels"]:
        """Each channel that has its own people, with what spills from it into the others. Usually there is none."""
        if self.owners is None:
            return {}
        speaking = np.flatnonzero(~self.left.all(1)).tolist()
        return {one: self._leaving(self.stream, self.left | (self.owners != one), self.audible) for one in speaking}

    def amounts(self) -> np.ndarray:
        """[channels, frames, or 1]: how much of each channel is in `voiced`."""
        return _amounts(self.left)

    def with_the_rest(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        """Blocks made from `voiced`, with what was left out of that put back."""
        if not self.left.any():
            return iter(blocks)
        rest = scaled(self.stream.samples(ignore_progress), 1 - self.amounts(), self.stream.rate)
        return map(np.add, regrouped(blocks, BLOCK), rest)

    def unchanged(self) -> dict[str, Flags]:
        """The frames with audible sound that is left alone, under a name for it. Empty if there is none."""
        if not self.audible.any():
            return {}
        *others, last = map(str, np.flatnonzero(self.audible) + 1)
        channels = f"channels {', '.join(others)} and {last}" if others else f"channel {last}"
        return {f"Sound without a voice in {channels}": np.logical_or.reduce(self.left[self.audible])}


def scaled(blocks: Iterable[Samples], gains: np.ndarray, rate: int) -> Iterator[Samples]:
    """`gains` is [channels, frames of the scores]."""
    start = 0
    for block in blocks:
        yield block * _gains(gains, start, block.shape[-1], rate)
        start += block.shape[-1]


def _gains(gains: np.ndarray, start: int, length: int, rate: int) -> Samples:
    return np.stack([at_samples(gain, start, start + length, rate) for gain in gains])


def _amounts(left: Flags) -> np.ndarray:
    return np.stack([ramps(~flags, _FADE_FRAMES) for flags in left])


@dataclass(frozen=True)
class _Heard:
    """One tile of one channel. `voice` is [frames]. The spectrum and mask are [2 · frames, bins], and stay on the
    device unless channels have to be compared."""

    scores: Scores
    voice: Flags
    on_device: tuple[Tensor, Tensor]

    @functools.cached_property
    def spectrum(self) -> Tensor:
        return self.on_device[0].cpu()

    @functools.cached_property
    def mask(self) -> Tensor:
        return self.on_device[1].cpu()

    @classmethod
    def each_of(cls, host: Host, tiles: Iterable[Tensor]) -> list["_Heard"]:
        measures, parts = [], []
        for tile in tiles:
            values, spectrum, mask = listen(host, without_rumble(tile, RATE))
            spectrum, mask = spectrum[:, _COMPARED], mask[:, _COMPARED]
            power = spectrum.real.square() + spectrum.imag.square()
            sums = (one.sum(1).view(-1, 2).sum(1) for one in (power, power * mask.square()))
            measures.append(torch.column_stack([values, *sums]))
            parts.append((spectrum, mask))
        found = torch.cat(measures).cpu().split([len(one) for one in measures])
        return [cls._of(one.numpy(), part) for one, part in zip(found, parts, strict=True)]

    @classmethod
    def _of(cls, measures: np.ndarray, on_device: tuple[Tensor, Tensor]) -> "_Heard":
        """`measures` has the values of the Scores, each frame's power, and what the mask keeps of that."""
        values, (whole, kept) = measures[:, :-2], measures[:, -2:].T
        scores = Scores(values)
        clear, voice = np.zeros(len(scores), bool), scores.voice.copy()
        for run in runs(voice):
            least = _LIKELY_FRACTION if values[run, 0].mean() > _LIKELY_CHANCE else _CLEAR_FRACTION
            clear[run] = kept[run].sum() > least * whole[run].sum()
        near = widened(clear, _CLEAR_REACH_FRAMES)
        for run in runs(voice):
            voice[run] = near[run].any()
        return cls(scores, voice, on_device)


def _heard_tiles(host: Host, channels: Sequence[Signal], advance: Advance) -> Iterator[tuple[list[_Heard], slice]]:
    """Each tile's channels, and the samples that are kept of it."""
    count = len(channels)
    for block in second_blocks(len(channels[0]), host.device, count):
        start, stop = block[0][0].start, block[-1][0].stop
        advance(start / len(channels[0]))
        audio = to_device(torch.from_numpy(np.stack([channel[start:stop] for channel in channels])), host.device)
        tiles = (channel[span.start - start : span.stop - start] for span, _ in block for channel in audio)
        heard = _Heard.each_of(host, tiles)
        for number, (_, kept) in enumerate(block):
            yield heard[number * count : (number + 1) * count], kept


def _find_voice(host: Host, channels: Sequence[Signal], advance: Advance) -> tuple[list[Scores], Flags]:
    """Each channel's scores, and where it holds a voice, [channels, frames]."""
    values, holds = [], []
    for heard, kept in _heard_tiles(host, channels, advance):
        found = np.stack([widened(one.voice, _MARGIN_FRAMES) for one in heard])
        for speaking, other in permutations(range(len(heard)), 2):
            found[other] |= _copied(heard[speaking], heard[other], heard[speaking].voice & ~found[other])
        frames = slice(kept.start // SCORE_HOP, kept.stop // SCORE_HOP)
        values.append(np.stack([one.scores.values[frames] for one in heard]))
        holds.append(found[:, frames])
    return [Scores(own) for own in np.concatenate(values, 1)], np.concatenate(holds, 1)


def _copied(speaking: _Heard, other: _Heard, doubtful: Flags) -> Flags:
    """Where, of the `doubtful` frames, the `other` channel has this voice too, though too faint for the network.
    Short windows find a single line, and all the rest together a fainter copy."""
    found, frames = np.zeros(len(doubtful), bool), np.flatnonzero(doubtful)
    for start in range(0, len(frames), _WINDOW_FRAMES):
        window = frames[start : start + _WINDOW_FRAMES]
        found[window] = _has_copy(speaking, other, window, _FAINTEST_IN_WINDOW)
    rest = frames[~found[frames]]
    found[rest] = _has_copy(speaking, other, rest, _FAINTEST_COPY)
    # A faint copy goes unnoticed in some windows.
    return widened(found, 2 * _WINDOW_FRAMES)


def _has_copy(speaking: _Heard, other: _Heard, frames: np.ndarray, faintest: float) -> bool:
    """By the cross-correlation of the phases alone (GCC-PHAT), in the bins that are the voice's. Music that both
    channels share correlates too, but more in the other bins, and it does not rise with the voice."""
    if len(frames) < _LEAST_COMPARED_FRAMES:
        return False
    rows = torch.from_numpy(np.concatenate([2 * frames, 2 * frames + 1]))
    voice, mask = speaking.spectrum[rows], speaking.mask[rows]
    is_voice, is_rest = mask > _VOICE_MASK, mask < _REST_MASK

    def correlation(products: Tensor, bins: Tensor) -> Tensor:
        return torch.fft.fft((products * bins).sum(0), 2 * FFT).abs()

    for delay in _DELAYS:
        sound = other.spectrum[(rows + delay).clamp(0, len(other.spectrum) - 1)]
        products = sound * voice.conj()
        height, lag = correlation(products.sgn(), is_voice).max(0)
        if height <= _LEAST_SIGNIFICANCE * is_voice.sum().sqrt():
            continue
        rest_coherence = correlation(products.sgn(), is_rest).max() / is_rest.sum().clamp_min(1)
        voice_gain, rest_gain = (sound[bins].norm() / voice[bins].norm() for bins in (is_voice, is_rest))
        is_shared = rest_coherence > height / is_voice.sum() + _SHARED_MUSIC_MARGIN
        if is_shared and voice_gain < _SHARED_MUSIC_GAIN * rest_gain:
            return False
        copy_power = correlation(products, is_voice)[lag].square() / voice[is_voice].abs().square().sum()
        if copy_power > faintest * sound.abs().square().sum():
            return True
    return False


def _left_alone(scores: Sequence[Scores], holds: Flags) -> tuple[Flags, Flags]:
    """VoiceChannels' `left` and `audible`. Sound that no channel speaks over is for the timeline to judge."""
    left, audible = np.zeros_like(holds), np.zeros(len(holds), bool)
    voices = [own.voice & held for own, held in zip(scores, holds, strict=True)]
    if not np.any(voices):
        return left, audible
    level = max(own.power[voice].mean() for own, voice in zip(scores, voices, strict=True) if voice.any())
    for channel, own in enumerate(scores):
        spoken = np.logical_or.reduce(np.delete(voices, channel, 0))
        if not spoken.any() or holds[channel, spoken].mean() > _SAME_MIX_FRACTION:
            continue
        for run in runs(~holds[channel]):
            power = np.median(own.power[run])
            # The quiet between a channel's own speech may hide a breath or a murmur.
            is_plain = power < SILENT_PEAK**2 or power > _LOUD * level or own.music[run].mean() > 0.5
            is_long = run.stop - run.start >= _LEAST_LEFT_FRAMES
            if not holds[channel].any() or (is_plain and is_long and spoken[run].any()):
                left[channel, run] = True
                audible[channel] |= own.power[run].mean() > _AUDIBLE * level
    return left, audible


def _owners(scores: Sequence[Scores], left: Flags) -> np.ndarray | None:
    """VoiceChannels' `owners`."""
    voices = np.stack([own.voice for own in scores]) & ~left
    powers = np.stack([moving_mean(own.power, 5) for own in scores]) * ~left
    loudest, (second, first) = powers.argmax(0), np.sort(powers, 0)[-2:]
    is_alone = voices.any(0) & (first > _DOMINANCE * second)
    alone_frames = np.bincount(loudest[is_alone], minlength=len(scores))[~left.all(1)]
    if (
        len(alone_frames) < 2
        or alone_frames.min() < SCORE_RATE
        or is_alone.sum() < _PARTED_FRACTION * voices.any(0).sum()
    ):
        return None
    is_spill = first > _DOMINANCE * powers
    owners = np.empty(left.shape, np.int64)
    for channel, own in enumerate(voices & ~is_spill):
        # A channel's own quiet is far under another's speech too, but does not rise and fall with it.
        others = (other for other in range(len(scores)) if other != channel)
        spilling = [other for other in others if _follows(*powers[[channel, other]][:, is_alone & (loudest == other)])]
        is_theirs = is_spill[channel] & np.isin(loudest, spilling) & ~widened(own, _OWN_MARGIN_FRAMES)
        owners[channel] = np.where(is_theirs, loudest, channel)
    return owners


def _follows(faint: np.ndarray, loud: np.ndarray) -> bool:
    """By the rank correlation of two powers."""
    if len(np.unique(faint)) < 2 or len(np.unique(loud)) < 2:
        return False
    return require("scipy.stats").spearmanr(faint, loud).statistic > _SPILL_CORRELATION
