"""Hearing a recording of any length the way a voice was trained to."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from ..audio.sound import FRAME_RATE, Samples
from ..core.files import short_digest
from ..core.host import Host
from ..core.memo import Memo
from ..core.progress import tracked
from ..core.tiling import tiles
from ..features.content import ContentEncoder
from ..features.pitch import PitchTracker
from ..features.streams import (
    ANALYSIS_HOP,
    CONTENT_STRIDE,
    Extractor,
    frame_energy,
    moments,
    speech_rows,
    standardise,
)
from ..voices.voice import Voice

_TILE_FRAMES = 20 * FRAME_RATE
_CONTEXT_FRAMES = FRAME_RATE
# The voice's own statistics count as this many rows (half a second), which steadies those of a short clip.
_PRIOR_ROWS = 25

# About 25 minutes of one encoder's output, so that trying other settings or voices repeats only the synthesis.
remembered: Memo[Tensor] = Memo(256 * 2**20)


@dataclass(frozen=True)
class Analysis:
    """content [frames / 2, width]; f0 (0 where unvoiced) and energy [frames]. All on the CPU."""

    content: Tensor
    f0: Tensor
    energy: Tensor


def analyse(host: Host, voice: Voice, audio: Samples, tracker: str | None, precision: str) -> Analysis:
    """`audio` is mono at 16 kHz. Every model is located first, so that a missing one shows before any work."""
    encoders = [ContentEncoder(host, stream) for stream in voice.info.inputs.content]
    pitch = PitchTracker(host, tracker) if tracker else None
    frames = len(audio) // ANALYSIS_HOP // CONTENT_STRIDE * CONTENT_STRIDE
    f0 = _in_tiles(host, "Tracking pitch", pitch, audio, 1, "fp32")[:frames] if pitch else torch.zeros(frames)
    streams = [_in_tiles(host, "Encoding content", encoder, audio, CONTENT_STRIDE, precision) for encoder in encoders]
    content = torch.cat(streams, dim=1)
    energy = frame_energy(audio)[:frames]
    if voice.content_moments is not None:
        # Over the whole recording, so that the result does not depend on the tiles.
        rows = speech_rows(content, energy)
        pooled = moments(rows) + _PRIOR_ROWS * voice.content_moments.cpu()
        content = standardise(content, pooled / (len(rows) + _PRIOR_ROWS))
    return Analysis(content, f0, energy)


def _in_tiles(host: Host, title: str, extractor: Extractor, audio: Samples, stride: int, precision: str) -> Tensor:
    frames = len(audio) // ANALYSIS_HOP
    parts = []
    for tile in tracked(host, title, tiles(frames, _TILE_FRAMES, _CONTEXT_FRAMES)):
        stop = tile.stop * ANALYSIS_HOP if tile.stop < frames else len(audio)
        piece = audio[tile.start * ANALYSIS_HOP : stop]
        key = (extractor.cache_name, precision, short_digest(piece.tobytes()))
        parts.append(remembered.get(key, functools.partial(extractor, piece))[tile.kept(stride)])
    return torch.cat(parts)
