"""Cutting a recording's voice into short chunks, each likely to be one person's, with their speaker embeddings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..audio.stream import Signal
from ..core.progress import Advance
from ..core.tensor_files import read_tensors
from ..features.speaker import SpeakerEncoder
from .cleaning import needs_cleaning
from .frames import SCORE_HOP, WEIGHTS, Flags, Scores, moving_mean, runs

# Keeps what tells people apart, and less of what tells words and microphones apart. tools/scene fits it.
PROJECTION = WEIGHTS.with_name("projection.safetensors")
_SHORTEST, _LONGEST = 15, 70
# A turn seldom changes without a dip this deep.
_DIP = 10 ** (-24 / 10)
_BATCH, _WIDTH = 32, 256


@dataclass(frozen=True)
class Chunks:
    """`spans` is [chunks, 2], in frames of the scores, and `embeddings` are unit vectors, [chunks, 96].
    Those that are `spoilt` were heard through noise or echo."""

    spans: NDArray[np.int64]
    embeddings: NDArray[np.float32]
    spoilt: Flags

    @classmethod
    def of(cls, encoder: SpeakerEncoder, audio: Signal, scores: Scores, advance: Advance) -> "Chunks":
        spans = np.array(cut_voice(moving_mean(scores.power, 5), scores.voice), np.int64).reshape(-1, 2)
        embeddings, order = np.zeros((len(spans), _WIDTH), np.float32), np.argsort(spans[:, 1] - spans[:, 0])
        for done in range(0, len(order), _BATCH):
            advance(done / len(order))
            batch = order[done : done + _BATCH]
            embeddings[batch] = encoder.each_of([audio[start:stop] for start, stop in SCORE_HOP * spans[batch]]).numpy()
        projection = {name: values.float().numpy() for name, values in read_tensors(PROJECTION)[0].items()}
        projected = (embeddings - projection["mean"]) @ projection["axes"]
        return cls(
            spans,
            projected / np.linalg.norm(projected, axis=1, keepdims=True),
            needs_cleaning(scores)[spans.sum(1) // 2],
        )


def cut_voice(power: np.ndarray, voice: Flags) -> list[tuple[int, int]]:
    found, pending = [], [(run.start, run.stop) for run in reversed(runs(voice))]
    while pending:
        start, stop = pending.pop()
        inner = power[start:stop][_SHORTEST:-_SHORTEST][: 4 * _LONGEST]
        if len(inner) and (stop - start > _LONGEST or inner.min() < _DIP * inner.max()):
            middle = start + _SHORTEST + int(inner.argmin())
            pending += [(middle, stop), (start, middle)]
        else:
            found.append((start, stop))
    return found
