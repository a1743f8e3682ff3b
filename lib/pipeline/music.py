"""Music under a voice: separated from it before the conversion, and put back under the new voice."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ..audio.filters import fit_length, resample
from ..audio.sound import BLOCK, Samples, Sound
from ..audio.stream import SoundStream
from ..core.files import short_digest
from ..core.host import Host, Quiet
from ..core.progress import Advance, ignore_progress, tracked
from ..core.published import ModelMissing
from ..core.tiling import Tile, crossfaded, excerpts, tiles
from ..scene.channels import scaled
from ..scene.cleaning import ramps
from ..scene.frames import SCORE_RATE, Flags, runs, widened
from ..separators import Separator, separator_named
from ..separators.splitting import announce_wait, stem_of
from .scratch import Blockwise, Scratch

_PIECE_SECONDS, _CONTEXT_SECONDS = 30, 1
_FADE_FRAMES = 10


def usual_separator(host: Host) -> Separator | None:
    """None if it cannot be had."""
    try:
        return separator_named(host, optional=True)
    except ModelMissing:
        return None


class Music:
    """What a separator leaves of a `stream` without its voice, in the frames that were `separated`."""

    def __init__(
        self, host: Host, separator: Separator, stream: SoundStream, separated: Flags, scratch: Scratch
    ) -> None:
        self.stream, self.separated = stream, separated
        rate, context, laid = stream.rate, _CONTEXT_SECONDS * stream.rate, []
        for run in runs(widened(separated, _CONTEXT_SECONDS * SCORE_RATE)):
            samples = range(run.start * rate // SCORE_RATE, min(-(-run.stop * rate // SCORE_RATE), stream.length))
            laid += tiles(samples, _PIECE_SECONDS * rate, context)
        announce_wait(host, separator, sum(tile.stop - tile.start for tile in laid) / rate)
        mixtures = excerpts(stream.samples(ignore_progress), laid)
        pieces = (
            (tile.kept_with(context), partial(_piece, host, separator, Sound(mixture, rate), tile, not scratch.folder))
            for tile, mixture in zip(tracked(host, "Separating the music", laid), mixtures, strict=True)
        )
        self._pieces = Blockwise(scratch, "music", pieces, torch.empty(0, stream.channels))

    def blocks(self) -> Iterator[Samples]:
        """[channels, samples] for the whole stream, with silence where nothing was separated."""
        length, amounts = self.stream.length, ramps(self.separated, _FADE_FRAMES)
        blocks = (self._pieces.read(start, min(start + BLOCK, length)).numpy().T for start in range(0, length, BLOCK))
        return scaled(blocks, amounts[None], self.stream.rate)

    def rest(self, advance: Advance) -> Iterator[Sound]:
        """The stream without it."""
        for whole, music in zip(self.stream.samples(advance), self.blocks(), strict=True):
            yield Sound(whole - music, self.stream.rate)


def _piece(host: Host, separator: Separator, mixture: Sound, tile: Tile, is_cached: bool) -> Tensor:
    """[samples, channels], faded where it overlaps its neighbours. A separator takes two channels at a time."""
    music = np.zeros_like(mixture.samples)
    sounding = np.flatnonzero(mixture.samples.any(1))
    for first in range(0, len(sounding), 2):
        pair = sounding[first : first + 2]
        music[pair] = _music_in(host, separator, Sound(mixture.samples[pair], mixture.rate), is_cached)
    return torch.from_numpy(np.ascontiguousarray(crossfaded(music, tile, _CONTEXT_SECONDS * mixture.rate).T))


def _music_in(host: Host, separator: Separator, sound: Sound, is_cached: bool) -> Samples:
    """In the sound's shape. People's speech is cached in memory only, and never on disk as a song's stems are."""
    key = separator.key, sound.rate, sound.samples.shape, short_digest(sound.samples.tobytes())
    if (cached := host.cache.get(key)) is not None:
        return cached.numpy()
    # The voice is subtracted at the separator's rate, or what resampling cuts off the top would stay in the music.
    rate = separator.architecture.rate
    mixture = np.stack([resample(channel, sound.rate, rate) for channel in sound.samples])
    voice = stem_of(cast(Host, Quiet(host)), separator, Sound(mixture, rate))
    rest = mixture - (voice if len(mixture) == 2 else voice.mean(0))
    music = np.stack([fit_length(resample(channel, rate, sound.rate), sound.length) for channel in rest])
    if is_cached:
        host.cache[key] = torch.from_numpy(music)
    return music
