"""Putting the new voice where the old one was: between the channels, and among the sounds that stay."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from ..audio.downmix import Downmix
from ..audio.level import HIGHEST_PEAK, limited_blocks, limiter_width, peak
from ..audio.loudness import Blocks
from ..audio.sound import BLOCK, Samples
from ..audio.stream import regrouped, resampled
from ..core.progress import ignore_progress
from ..scene.channels import scaled
from ..scene.cleaning import ramps
from ..scene.frames import SCORE_RATE, frames_within, moving_mean
from .levels import peak_limited
from .scene import FADE_FRAMES, Part, Scene

_PAN_FRAMES = SCORE_RATE // 2
_CENTRED = 0.01


def in_scene(scene: Scene, voices: Sequence[Blocks], rate: int, channels: int) -> Blocks:
    """From the parts' new mono `voices`: Σ amounts · (voice + music) + (1 − Σ amounts − silenced) · source, in the
    channels that hold each voice; the others stay as they are. A source of more than `channels` is mixed to mono."""
    stream, parts, is_mixed = scene.stream, scene.parts, channels != scene.stream.channels
    length = stream.length_at(rate)

    def fitted(blocks: Iterator[Samples], weights: Samples) -> Iterator[Samples]:
        return (np.tile(block, (channels, 1)) for block in map(Downmix(weights, rate), blocks)) if is_mixed else blocks

    def over_music(part: Part, voice: Blocks) -> Blocks:
        voice, music = placed(voice, None if is_mixed else _channel_gains(part), rate), part.track.music
        if music is None:
            return voice

        def summed() -> Iterator[Samples]:
            under = regrouped(resampled(music.blocks(), stream.rate, rate, length, stream.channels), BLOCK)
            return map(np.add, fitted(under, music.stream.weights), regrouped(voice(), BLOCK))

        return lambda: limited_blocks(summed(), limiter_width(rate), HIGHEST_PEAK)

    layers = list(map(over_music, parts, voices))
    if len(parts) == 1 and parts[0].converted.all() and not parts[0].track.channels.left.any():
        return layers[0]
    shares = [part.amounts() * part.track.channels.amounts() for part in parts]
    # The fades of two neighbours reach into each other.
    total = np.sum(shares, 0)
    shares, rest = [share / total.clip(1) for share in shares], (1 - total - ramps(scene.silenced, FADE_FRAMES)).clip(0)
    if is_mixed:
        shares = [share.max(0, keepdims=True) for share in shares]
    # The voice's channels are mixed as they were for converting, so that the old and the new are equally loud.
    weights = parts[0].track.channels.voiced.weights
    weights = np.where(weights, weights, stream.weights)

    def blocks() -> Iterator[Samples]:
        old = fitted(scaled(regrouped(stream.at_rate(rate, ignore_progress), BLOCK), rest, rate), weights)
        new = (scaled(regrouped(layer(), BLOCK), share, rate) for layer, share in zip(layers, shares, strict=True))
        return (functools.reduce(np.add, together) for together in zip(old, *new, strict=True))

    return blocks


def placed(voice: Blocks, gains: np.ndarray | None, rate: int) -> Blocks:
    """Mono blocks under each channel's `gains`, limited so that none clips."""
    if gains is None:
        return peak_limited(voice, rate)
    if max(map(peak, voice())) * gains.max() <= HIGHEST_PEAK:
        return lambda: scaled(voice(), gains, rate)
    most = gains.max(0, keepdims=True)
    loudest = peak_limited(lambda: (block[0] for block in scaled(voice(), most, rate)), rate)
    return lambda: scaled(loudest(), gains / most, rate)


def _channel_gains(part: Part) -> np.ndarray | None:
    """[channels, frames]: each channel's amplitude over that of the mono mix, around the old voice.
    None if that is in the middle throughout."""
    stream, spoken = part.source.stream, part.spoken
    if stream.channels == 1:
        return None
    power, start = np.zeros((stream.channels, len(spoken))), 0
    for block in stream.samples(lambda _: part.role.pipeline.host.check_cancelled()):
        frames, edges = frames_within(start, start + block.shape[1], stream.rate, len(spoken))
        # Differences, which leave out an offset and weigh rumble little.
        power[:, frames] += np.add.reduceat(np.square(np.diff(block, prepend=block[:, :1])), edges, axis=1)
        start += block.shape[1]
    power *= spoken if spoken.any() else 1
    # In a pause, the voice is where it usually is.
    amplitudes = np.sqrt(moving_mean(power, _PAN_FRAMES).clip(0) + 1e-4 * power.mean(1, keepdims=True) + 1e-30)
    gains = amplitudes / (np.abs(stream.weights) @ amplitudes)
    return None if np.abs(gains - 1).max() < _CENTRED else gains
