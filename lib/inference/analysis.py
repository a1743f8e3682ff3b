"""Hearing a recording of any length the way a voice was trained to."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..audio.level import SILENT_PEAK, SPEECH_RMS, active_rms, frame_power
from ..audio.sound import FRAME_RATE
from ..core.errors import require
from ..core.files import short_digest
from ..core.host import Host
from ..core.memo import Memo
from ..core.progress import tracked
from ..core.tiling import Tile, tiles
from ..features.content import ContentEncoder
from ..features.pitch import PitchTracker
from ..features.streams import (
    ANALYSIS_HOP,
    ANALYSIS_RATE,
    CONTENT_STRIDE,
    Extractor,
    energy_of,
    moments,
    speech_rows,
    standardise,
)
from ..voices.voice import Voice
from .scratch import Load, Scratch, Track
from .source import Source

_TILE_FRAMES = 20 * FRAME_RATE
_CONTEXT_FRAMES = FRAME_RATE
# What is mirrored at each end. RVC's voices are used to a second; ours need less.
_RVC_MARGIN_FRAMES, _MARGIN_FRAMES = FRAME_RATE, 40
_KEPT_SILENCE_FRAMES = FRAME_RATE // 2
# The voice's own statistics count as this many rows (half a second), which steadies those of a short clip.
_PRIOR_ROWS = 25

# About 25 minutes of one encoder's output, so that trying other settings or voices repeats only the synthesis.
remembered: Memo[np.ndarray] = Memo(256 * 2**20)


@dataclass(frozen=True)
class Analysis:
    """Frames count from `margin` frames before the source's start. Only the `passages` have content and pitch;
    between them is digital silence. The source was heard at `gain`. f0 (0 where unvoiced) and energy are [frames]."""

    margin: int
    gain: float
    passages: list[range]
    f0: Tensor
    energy: Tensor
    _contents: list[Track]
    _moments: Tensor | None

    def content(self, start: int, stop: int) -> Tensor:
        """[frames / 2, width], on the CPU."""
        rows = _joined(self._contents, start, stop)
        return rows if self._moments is None else standardise(rows, self._moments)


def _joined(tracks: list[Track], start: int, stop: int) -> Tensor:
    return torch.cat(
        [torch.from_numpy(track.read(start // CONTENT_STRIDE, stop // CONTENT_STRIDE)) for track in tracks], 1
    )


def analyse(
    host: Host, voice: Voice, source: Source, scratch: Scratch, tracker: str | None, precision: str
) -> Analysis:
    """Every model is located first, so that a missing one shows before any work."""
    inputs = voice.info.inputs
    encoders = [ContentEncoder(host, stream) for stream in inputs.content]
    pitch = PitchTracker(host, tracker) if tracker else None
    margin = _MARGIN_FRAMES if inputs.standardised else _RVC_MARGIN_FRAMES
    power = np.concatenate([frame_power(block, ANALYSIS_RATE) for block in source.blocks(margin * ANALYSIS_HOP)])
    frames = len(power) // CONTENT_STRIDE * CONTENT_STRIDE
    passages = _sounding_passages(power[:frames])
    gain = SPEECH_RMS / max(active_rms(power[margin:-margin]), SILENT_PEAK) if inputs.energy else 1.0
    energy = energy_of(power * gain**2)[:frames]
    laid = [tile for passage in passages for tile in tiles(passage, _TILE_FRAMES, _CONTEXT_FRAMES)]

    def extract(extractor: Extractor, tile: Tile, stride: int, precision: str) -> np.ndarray:
        start, stop = ((frame - margin) * ANALYSIS_HOP for frame in (tile.start, tile.stop))
        audio = source.read(start, stop if tile.stop < frames else source.length + margin * ANALYSIS_HOP)
        audio *= np.float32(gain)

        def compute() -> np.ndarray:
            return extractor(audio).numpy()

        key = (extractor.cache_name, precision, short_digest(audio.tobytes()))
        return (compute() if scratch.folder else remembered.get(key, compute))[tile.kept(stride)]

    def in_tiles(title: str, extractor: Extractor, stride: int, precision: str) -> Iterator[tuple[Tile, Load]]:
        for tile in tracked(host, title, laid):
            compute = functools.partial(extract, extractor, tile, stride, precision)
            yield tile, scratch.keep(f"{extractor.cache_name}-{tile.keep_start}", compute)

    f0, contents = torch.zeros(frames), [Track() for _ in encoders]
    for tile, load in in_tiles("Tracking pitch", pitch, 1, "fp32") if pitch else ():
        f0[tile.keep_start : tile.keep_stop] = torch.from_numpy(load())
    for encoder, track in zip(encoders, contents, strict=True):
        for tile, load in in_tiles("Encoding content", encoder, CONTENT_STRIDE, precision):
            track.add(tile.keep_start // CONTENT_STRIDE, load)
    return Analysis(margin, gain, passages, f0, energy, contents, _mean_moments(voice, contents, laid, energy))


def _sounding_passages(power: np.ndarray) -> list[range]:
    """Everything but digital silence of over a second. Each passage starts and ends at an even frame."""
    ndimage = require("scipy.ndimage")
    sounding = power.reshape(-1, CONTENT_STRIDE).max(1) > SILENT_PEAK**2
    kept = ndimage.maximum_filter1d(sounding, 2 * _KEPT_SILENCE_FRAMES // CONTENT_STRIDE + 1, mode="constant")
    found = ndimage.find_objects(ndimage.label(kept)[0])
    return [range(rows.start * CONTENT_STRIDE, rows.stop * CONTENT_STRIDE) for (rows,) in found]


def _mean_moments(voice: Voice, contents: list[Track], laid: list[Tile], energy: Tensor) -> Tensor | None:
    """Over the whole recording, so that the result does not depend on the tiles."""
    if voice.content_moments is None:
        return None
    sums, count = _PRIOR_ROWS * voice.content_moments.cpu(), _PRIOR_ROWS
    for tile in laid:
        rows = speech_rows(_joined(contents, tile.keep_start, tile.keep_stop), energy[tile.keep_start : tile.keep_stop])
        sums, count = sums + moments(rows), count + len(rows)
    return sums / count
