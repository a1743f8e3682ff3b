"""Mixing channels to mono so that nothing cancels, even where a channel's polarity changes along the way."""

import numpy as np
from numpy.typing import NDArray

_FRAME_RATE = 50
# A frame's evidence for inverting a channel is ln(the mix's power with it inverted / its power as it is) − ln 2.
_LEAST_GAIN = 2
_MOST_EVIDENCE = 4
# The evidence that pays for one change of polarity. Wide stereo seldom gathers so much.
_CHANGE_COST = 8.0


def _best_path(evidence: list[float], was_inverted: bool) -> NDArray[np.bool_]:
    """Which frames to invert, for the most evidence less the cost of the changes: Viterbi's method for two states."""
    lead = _CHANGE_COST if was_inverted else -_CHANGE_COST
    leads = []
    for value in evidence:
        leads.append(lead + value)
        lead = min(max(leads[-1], -_CHANGE_COST), _CHANGE_COST)
    path, is_inverted = np.zeros(len(leads), bool), lead > 0
    for frame in reversed(range(len(leads))):
        if abs(leads[frame]) > _CHANGE_COST:
            is_inverted = leads[frame] > 0
        path[frame] = is_inverted
    return path


def weighted_sum(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`weights @ rows`, without BLAS, whose threads would go on spinning on the cores that the networks need."""
    return np.einsum("...r,rs->...s", weights, rows)


class Downmix:
    """Call it with a sound's blocks in turn. `weights` [channels] suit the sound as a whole, and a channel is
    inverted for as long as it would cancel the ones before it."""

    def __init__(self, weights: NDArray[np.float32], rate: int) -> None:
        self._weights, self._hop = weights, rate // _FRAME_RATE
        self._is_inverted = np.zeros(len(weights), bool)

    def __call__(self, block: NDArray[np.float32]) -> NDArray[np.float32]:
        """[channels, samples] to [samples]."""
        mono, used = weighted_sum(self._weights, block), np.flatnonzero(self._weights)
        if len(used) < 2 or not len(mono):
            return mono
        parts = block[used]
        # An offset is neither compared nor inverted.
        parts -= parts.mean(1, keepdims=True)
        parts *= self._weights[used, None]
        earlier = parts[0]
        for channel, part in zip(used[1:], parts[1:], strict=True):
            if (inverted := self._inversion(channel, earlier, part)) is not None:
                mono = mono - 2 * inverted * part
                part = part - 2 * inverted * part
            earlier = earlier + part
        return mono

    def _inversion(
        self, channel: int, earlier: NDArray[np.float32], part: NDArray[np.float32]
    ) -> NDArray[np.float32] | None:
        """For each sample, 1 where the `part` is inverted and 0 where it is not. None if it never is."""
        starts, was_inverted = np.arange(0, len(part), self._hop), self._is_inverted[channel]
        plain, opposed = (np.add.reduceat(np.square(mix), starts) + 1e-20 for mix in (earlier + part, earlier - part))
        evidence = (np.log(opposed) - np.log(_LEAST_GAIN * plain)).clip(-_MOST_EVIDENCE, _MOST_EVIDENCE)
        if not was_inverted and evidence.clip(0).sum() < _CHANGE_COST:
            return None
        path = _best_path(evidence.tolist(), was_inverted)
        self._is_inverted[channel] = path[-1]
        if not (was_inverted or path.any()):
            return None
        centres = [0, *(starts + self._hop / 2)]
        return np.interp(np.arange(len(part)), centres, [was_inverted, *path]).astype(np.float32)
