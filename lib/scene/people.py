"""Who speaks in each chunk, over any number of recordings.

Ward's clustering first finds too many people. Then two steps take turns: each chunk goes to its likeliest person,
by a Viterbi path that is slow to change person within a breath; and the two people who sound most alike become one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.errors import require
from .chunks import Chunks
from .frames import SCORE_RATE

Labels = NDArray[np.int64]

_FIRST_GUESS, _MOST_CLUSTERED = 16, 1_500
# Two people are one if their voices' cosine is over the first figure; plus the second over the square root of
# the lesser one's seconds, since little speech gives a rough centre.
_SAME, _ROUGHNESS = 0.8, -0.2
# The first figure for two who are never in one recording, and so may be one person on two days.
_SAME_APART = 0.62
_LEAST_SECONDS = 2.0
# What is allowed for on top: by how much more of one of the two is heard through noise or echo, and after so few
# seconds.
_SPOILT, _BREVITY = ((0.3, 1), (0, 0.3)), ((0.8, 1.2, 2.5), (2, 0.3, 0))
# And by the length of their turns: one person's breaths, phrase ends or high notes cluster too, but take no turns.
_FLEETING = ((0.5, 0.7, 1.3, 1.7), (2, 0.2, 0.17, 0))
# Among so many recordings, one is a stranger's if its cosine is under this, and so far under the usual one.
_LEAST_RECORDINGS, _STRAY, _STRAY_DROP = 5, 0.55, 0.25
# In units of log likelihood: of a cosine over one second, and of a change of person after so long a gap.
_SHARPNESS, _LAST_SHARPNESS = 50.0, 80.0
_GAP_SECONDS, _CHANGE_COSTS = (0, 0.3, 2), (3.0, 1.5, 1.0)


@dataclass(frozen=True)
class _Voices:
    """All chunks in order. `costs` is that of a change of person before each, and `sources` their recordings."""

    embeddings: np.ndarray
    seconds: np.ndarray
    costs: np.ndarray
    sources: Labels
    spoilt: np.ndarray

    @classmethod
    def of(cls, recordings: Sequence[Chunks]) -> "_Voices":
        gaps = [
            (one.spans[:, 0] - np.append(-(2**40), one.spans[:-1, 1])[: len(one.spans)]) / SCORE_RATE
            for one in recordings
        ]
        spans = np.concatenate([one.spans for one in recordings])
        costs = np.interp(np.concatenate(gaps), _GAP_SECONDS, _CHANGE_COSTS)
        sources = np.repeat(np.arange(len(recordings)), [len(one.spans) for one in recordings])
        embeddings = np.concatenate([one.embeddings for one in recordings])
        return cls(
            embeddings,
            (spans[:, 1] - spans[:, 0]) / SCORE_RATE,
            costs,
            sources,
            np.concatenate([one.spoilt for one in recordings]),
        )

    def meet(self, labels: Labels) -> np.ndarray:
        """[people, people]: whether they speak in one recording, each for over a stray chunk or two."""
        present = np.stack([np.bincount(self.sources, own) for own in self.weights(labels)]) >= _LEAST_SECONDS
        return present @ present.T

    def turn_seconds(self, labels: Labels) -> np.ndarray:
        """[people]: how long the turn is in which an average second of theirs lies."""
        starts = np.flatnonzero(np.diff(labels, prepend=-1) | np.diff(self.sources, prepend=-1))
        turns = np.add.reduceat(self.seconds, starts)
        return np.bincount(labels[starts], turns**2) / np.bincount(labels[starts], turns)

    def weights(self, labels: Labels) -> np.ndarray:
        """[people, chunks]: the seconds of each person's own."""
        return (labels == np.arange(labels.max() + 1)[:, None]) * self.seconds

    def likeness(self, labels: Labels) -> np.ndarray:
        """[people, people]: the cosines of their centres, as they would be with endless speech.

        Noise lengthens a mean of few vectors, so its length is taken from the products of different chunks alone.
        """
        weights = self.weights(labels)
        sums, totals, squares = weights @ self.embeddings, weights.sum(1), np.square(weights).sum(1)
        products, pairs = np.square(sums).sum(1) - squares, totals**2 - squares
        # Two square seconds of the usual value steady that of someone with one or two chunks.
        lengths = np.sqrt((products + 2 * (products.sum() + 0.4) / (pairs.sum() + 1)) / (pairs + 2))
        centres = sums / (totals * lengths)[:, None]
        return centres @ centres.T

    def assigned(self, labels: Labels, sharpness: float) -> Labels:
        """Each chunk is compared with its own person's centre without itself."""
        weights = self.weights(labels)
        sums = weights @ self.embeddings
        products = sums @ self.embeddings.T
        lengths = np.square(sums).sum(1)[:, None] - 2 * weights * products + weights**2
        cosines = (products - weights) / np.sqrt(lengths.clip(1e-4))
        return _renumbered(_viterbi((sharpness * cosines * self.seconds).T, self.costs))


def _viterbi(likelihoods: np.ndarray, costs: np.ndarray) -> Labels:
    totals = likelihoods.copy()
    for index in range(1, len(totals)):
        totals[index] += np.maximum(totals[index - 1] - totals[index - 1].max(), -costs[index])
    labels = totals.argmax(1)
    stays = totals >= totals.max(1, keepdims=True) - np.append(costs[1:], 0)[:, None]
    for index in range(len(totals) - 2, -1, -1):
        if stays[index, labels[index + 1]]:
            labels[index] = labels[index + 1]
    return labels


def _renumbered(labels: np.ndarray) -> Labels:
    return np.unique(labels, return_inverse=True)[1]


def _first_guess(voices: _Voices) -> Labels:
    hierarchy = require("scipy.cluster.hierarchy")
    telling = np.flatnonzero(voices.seconds >= np.quantile(voices.seconds, 0.3))
    some = voices.embeddings[telling[:: len(telling) // _MOST_CLUSTERED + 1]]
    if len(some) < 2:
        return np.zeros(len(voices.seconds), np.int64)
    groups = hierarchy.fcluster(hierarchy.ward(some), min(_FIRST_GUESS, len(some) // 3 + 1), "maxclust")
    centres = np.stack([some[groups == group].mean(0) for group in np.unique(groups)])
    return _renumbered((voices.embeddings @ centres.T / np.linalg.norm(centres, axis=1)).argmax(1))


def _pair_to_join(voices: _Voices, labels: Labels) -> tuple[int, int] | None:
    weights = voices.weights(labels)
    seconds, turns = weights.sum(1), voices.turn_seconds(labels)
    lesser, spoilt = np.minimum.outer(seconds, seconds), weights @ voices.spoilt / seconds
    excess = voices.likeness(labels) - np.where(voices.meet(labels), _SAME, _SAME_APART) - _ROUGHNESS / np.sqrt(lesser)
    excess += np.interp(np.abs(np.subtract.outer(spoilt, spoilt)), *_SPOILT) + np.interp(lesser, *_BREVITY)
    np.fill_diagonal(excess, -np.inf)
    # Only at the end, since a person who is still in several parts has short turns too.
    if excess.max() < 0:
        excess += np.interp(np.minimum.outer(turns, turns), *_FLEETING)
    return divmod(int(excess.argmax()), len(excess)) if excess.max() >= 0 else None


def _with_strays(voices: _Voices, labels: Labels) -> Labels:
    """One short recording of a stranger among many is too little for a cluster, so each is also compared whole."""
    own, count = voices.seconds * (labels == np.bincount(labels, voices.seconds).argmax()), voices.sources[-1] + 1
    sums, seconds = np.zeros((count, voices.embeddings.shape[1])), np.bincount(voices.sources, own)
    np.add.at(sums, voices.sources, voices.embeddings * own[:, None])
    if len(judged := np.flatnonzero(seconds >= 1)) < _LEAST_RECORDINGS:
        return labels
    each, others = sums[judged], sums.sum(0) - sums[judged]
    cosines = (each * others).sum(1) / np.linalg.norm(each, axis=1) / np.linalg.norm(others, axis=1)
    strays = judged[cosines < min(_STRAY, np.median(cosines) - _STRAY_DROP)]
    return np.where(np.isin(voices.sources, strays) & (own > 0), labels.max() + 1, labels)


def find_people(recordings: Sequence[Chunks], check_cancelled: Callable[[], None]) -> list[Labels]:
    """For each recording, its chunks' people. They are numbered by how long they speak, the longest first."""
    voices = _Voices.of(recordings)
    labels = _first_guess(voices)
    while labels.any() and (pair := _pair_to_join(voices, labels := voices.assigned(labels, _SHARPNESS))):
        check_cancelled()
        labels = _renumbered(np.where(labels == pair[1], pair[0], labels))
    labels = voices.assigned(labels, _LAST_SHARPNESS) if labels.any() else labels
    labels = _with_strays(voices, labels) if len(labels) else labels
    ranks = np.argsort(np.argsort(-np.bincount(labels, voices.seconds)))
    return np.split(ranks[labels], np.cumsum([len(one.spans) for one in recordings])[:-1])


def find_match(recordings: Sequence[Chunks], labels: Sequence[Labels], clip: Chunks) -> int | None:
    """The person who sounds like the clip, if anyone does."""
    known = np.concatenate(labels)
    if not len(known):
        return None
    likeness = _Voices.of([*recordings, clip]).likeness(np.append(known, [known.max() + 1] * len(clip.spans)))[-1, :-1]
    return int(likeness.argmax()) if likeness.max() >= _SAME_APART else None
