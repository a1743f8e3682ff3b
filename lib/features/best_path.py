"""Forced alignment."""

import numpy as np


def best_path(scores: np.ndarray, optional: np.ndarray) -> np.ndarray | None:
    """Viterbi's way through the states of `scores` [frames, states] in order: each frame's state.

    Only the `optional` states, of which no two may be neighbours, can be left out. None if the frames are too few.
    """
    frames, states = scores.shape
    leap = np.where(np.roll(optional, 1), 0, -np.inf)
    totals = np.full(states + 2, -np.inf)
    totals[2 : 3 + optional[0]] = scores[0, : 1 + optional[0]]
    moves, ways = np.zeros(scores.shape, np.int8), np.empty((3, states))
    for frame in range(1, frames):
        ways[0], ways[1], ways[2] = totals[2:], totals[1:-1], totals[:-2] + leap
        moves[frame] = ways.argmax(0)
        totals[2:] = ways.max(0) + scores[frame]
    state = states - 1 - int(optional[-1] and totals[-2] > totals[-1])
    if not np.isfinite(totals[state + 2]):
        return None
    path = np.empty(frames, np.int64)
    for frame in reversed(range(frames)):
        path[frame] = state
        state -= int(moves[frame, state])
    return path
