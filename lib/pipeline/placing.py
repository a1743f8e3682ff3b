"""Putting the new voice where the old one was: between the channels, and among the sounds that stay."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..audio.level import peak_limited
from ..audio.sound import BLOCK, Samples
from ..audio.stream import SoundStream, regrouped, resampled
from ..core.progress import Advance
from ..scene.cleaning import at_samples
from ..scene.frames import SCORE_RATE, moving_mean

Blocks = Callable[[], Iterator[Samples]]

_PAN_FRAMES = SCORE_RATE // 2
_CENTRED = 0.01


def channel_gains(stream: SoundStream, spoken: np.ndarray, advance: Advance) -> np.ndarray | None:
    """[channels, frames]: each channel's amplitude over that of the mono mix, around the `spoken` frames.
    None if the voice is in the middle throughout."""
    if stream.channels == 1:
        return None
    power, start = np.zeros((stream.channels, len(spoken))), 0
    for block in (block.samples for block in stream.replay(advance) if block.length):
        frames = ((start + np.arange(block.shape[1])) * SCORE_RATE // stream.rate).clip(max=len(spoken) - 1)
        edges = np.flatnonzero(np.diff(frames, prepend=-1))
        # Differences, which leave out an offset and weigh rumble little.
        power[:, frames[edges]] += np.add.reduceat(np.square(np.diff(block, prepend=block[:, :1])), edges, axis=1)
        start += block.shape[1]
    power *= spoken if spoken.any() else 1
    # In a pause, the voice is where it usually is.
    amplitudes = np.sqrt(moving_mean(power, _PAN_FRAMES).clip(0) + 1e-4 * power.mean(1, keepdims=True) + 1e-30)
    gains = amplitudes / (np.abs(stream.weights) @ amplitudes)
    return None if np.abs(gains - 1).max() < _CENTRED else gains


def _scaled(blocks: Iterable[Samples], gains: np.ndarray, rate: int) -> Iterator[Samples]:
    """`gains` is [channels, frames]."""
    start = 0
    for block in blocks:
        start, first = start + block.shape[-1], start
        yield block * np.stack([at_samples(gain, first, start, rate) for gain in gains])


def placed(voice: Blocks, gains: np.ndarray | None, rate: int) -> Blocks:
    """Mono blocks, limited so that no channel clips."""
    if gains is None:
        return peak_limited(voice, rate)
    most = gains.max(0, keepdims=True)
    loudest = peak_limited(lambda: (block[0] for block in _scaled(voice(), most, rate)), rate)
    return lambda: _scaled(loudest(), gains / most, rate)


def among(voice: Blocks, stream: SoundStream, amounts: np.ndarray, rate: int, channels: int, length: int) -> Blocks:
    """amounts · voice + (1 − amounts) · source. A source of more channels than the result is mixed to mono."""

    def blocks() -> Iterator[Samples]:
        source = (block.samples for block in stream.replay(lambda _: None))
        if channels != stream.channels:
            source = (np.tile(stream.weights @ block, (channels, 1)) for block in source)
        new = _scaled(regrouped(voice(), BLOCK), amounts[None], rate)
        old = _scaled(regrouped(resampled(source, stream.rate, rate, length, channels), BLOCK), 1 - amounts[None], rate)
        return map(np.add, new, old)

    return blocks
