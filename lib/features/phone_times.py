"""Forced alignment of phones: CTC gives rough word times, but not where each phone begins and ends.

Each phone is a three-state Gaussian HMM over MFCCs, fitted to the speaker by Viterbi training.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..audio.sound import Samples
from ..audio.spectra import LogMel, MelConfig
from ..core.errors import require
from ..core.progress import Advance
from .phones import PAUSES, PHONES, Phone
from .streams import ANALYSIS_HOP, ANALYSIS_RATE

# So no phone is shorter than this many frames.
STATES = 3
_CEPSTRA = 13
_ROUNDS = 5
# A state's statistics have a prior of this many frames of the global ones, which steadies rare phones.
_PRIOR_FRAMES = 5
_STRAY_FRAMES = 3


@dataclass(frozen=True)
class RoughTimes:
    """One clip. `edges` [phones + 1] are frames, from 0 to the last; `cepstra` is [frames, 26]."""

    phones: Sequence[Phone]
    edges: np.ndarray
    cepstra: np.ndarray

    @property
    def states(self) -> np.ndarray:
        kinds = np.array([0 if phone.name in PAUSES else PHONES.index(phone.name) for phone in self.phones])
        return (STATES * kinds[:, None] + np.arange(STATES)).flatten()


class Cepstra:
    """Mono 16 kHz audio to MFCCs and their deltas, [frames, 26]."""

    def __init__(self) -> None:
        self._log_mel = LogMel(MelConfig(ANALYSIS_RATE, 400, ANALYSIS_HOP, 40))

    def __call__(self, audio: Samples) -> np.ndarray:
        mel = self._log_mel(torch.from_numpy(audio)[None])[0].T.numpy()
        cepstra = require("scipy.fft").dct(mel, norm="ortho")[:, :_CEPSTRA]
        deltas = require("scipy.ndimage").correlate1d(cepstra, np.arange(-2, 3) / 10, axis=0, mode="nearest")
        return np.hstack([cepstra, deltas])


def best_path(scores: np.ndarray, optional: np.ndarray) -> np.ndarray | None:
    """The Viterbi path through the states of `scores` [frames, states] in order: each frame's state.

    Only the `optional` states, of which no two may be neighbours, can be left out. None if the frames are too few.
    """
    frames, states = scores.shape
    skip_cost = np.where(np.roll(optional, 1), 0, -np.inf)
    totals = np.full(states + 2, -np.inf)
    totals[2 : 3 + optional[0]] = scores[0, : 1 + optional[0]]
    backpointers, candidates = np.zeros(scores.shape, np.int8), np.empty((3, states))
    for frame in range(1, frames):
        candidates[0], candidates[1], candidates[2] = totals[2:], totals[1:-1], totals[:-2] + skip_cost
        backpointers[frame] = candidates.argmax(0)
        totals[2:] = candidates.max(0) + scores[frame]
    state = states - 1 - int(optional[-1] and totals[-2] > totals[-1])
    if not np.isfinite(totals[state + 2]):
        return None
    path = np.empty(frames, np.int64)
    for frame in reversed(range(frames)):
        path[frame] = state
        state -= int(backpointers[frame, state])
    return path


def _fitted(clips: Sequence[RoughTimes], paths: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    values = np.concatenate([clip.cepstra for clip in clips]).astype(np.float64)
    states = np.concatenate([clip.states[path] for clip, path in zip(clips, paths, strict=True)])
    counts = np.bincount(states, minlength=STATES * len(PHONES))[:, None] + _PRIOR_FRAMES
    mean, square = (
        (np.stack([np.bincount(states, column, len(counts)) for column in part.T], 1) + _PRIOR_FRAMES * part.mean(0))
        / counts
        for part in (values, values**2)
    )
    return mean, square - mean**2 + 1e-6


def _realigned(clip: RoughTimes, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    fit = clip.cepstra @ (mean / variance).T - clip.cepstra**2 @ (0.5 / variance).T
    fit -= 0.5 * (mean**2 / variance + np.log(variance)).sum(1)
    frames = np.arange(len(fit))[:, None]
    stray = np.maximum(clip.edges[:-1] - frames, frames - clip.edges[1:]).clip(0).repeat(STATES, axis=1)
    path = best_path(fit[:, clip.states] - 0.5 * (stray / _STRAY_FRAMES) ** 2, np.zeros(stray.shape[1], bool))
    assert path is not None
    return path


def phone_durations(clips: Sequence[RoughTimes], advance: Advance) -> list[list[int]]:
    """For clips of one speaker, each with at least three frames for a phone. A clip's add up to its frames."""
    paths = []
    for clip in clips:
        uniform = np.interp(np.arange(len(clip.cepstra)), clip.edges, STATES * np.arange(len(clip.edges)))
        paths.append(uniform.astype(int).clip(max=len(clip.states) - 1))
    for done in range(_ROUNDS):
        mean, variance = _fitted(clips, paths)
        for number, clip in enumerate(clips):
            advance((done + number / len(clips)) / _ROUNDS)
            paths[number] = _realigned(clip, mean, variance)
    return [np.bincount(path // STATES).tolist() for path in paths]
