"""Loudness by ITU-R BS.1770, measured and set in flat memory. Blocks are [channels, samples], or [samples] for the
same in every channel."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..core.errors import require
from .downmix import weighted_sum
from .level import limited_blocks
from .sound import Samples

# Gives a sound again each time it is called.
Blocks = Callable[[], Iterator[Samples]]

# Platforms ask for true peaks of -1 dB at most, and a lossy encoder adds a little.
CEILING_DB = -1.5
TOLERANCE_LU = 0.1
_CEILING = 10 ** (CEILING_DB / 20)
_LIMITER_SECONDS = 0.01
_ROUNDS = 5
_MAX_MAKE_UP_DB = 12
# The standard's constants, in dB.
_OFFSET = -0.691
_ABSOLUTE_GATE = -70
_RELATIVE_GATE = -10
# For 5.0, 5.1 and 7.1 in WAV's order: the sides count more, and the subwoofer not at all.
_WEIGHTS = {5: (1, 1, 1, 1.41, 1.41), 6: (1, 1, 1, 0, 1.41, 1.41), 8: (1, 1, 1, 0, 1, 1, 1.41, 1.41)}


def _k_weighting(rate: int) -> np.ndarray:
    """The standard's two filters for 48 kHz, from their gain, Q and frequency, so that they fit any rate."""
    design = require("pyloudnorm").IIRfilter
    shelf = design(3.999844, 0.707175, 1681.9745, rate, "high_shelf_DeMan")
    high_pass = design(0.0, 0.500327, 38.13547, rate, "high_pass_DeMan")
    return np.array([[*one.b, *one.a] for one in (shelf, high_pass)])


def integrated_loudness(blocks: Iterable[Samples], rate: int, channels: int) -> float:
    """In LUFS; −∞ for silence. Windows of 0.4 s, every 0.1 s; a shorter sound is one window."""
    sosfilt, sections, hop = require("scipy.signal").sosfilt, _k_weighting(rate), round(rate / 10)
    weights, state = np.array(_WEIGHTS.get(channels, (1,) * channels)), None
    tenths, rest = [], np.zeros(0)
    for block in filter(np.size, map(np.atleast_2d, blocks)):
        state = np.zeros((2, channels, 2)) if state is None else state
        filtered, state[:] = sosfilt(sections, block, zi=state[:, : len(block)])
        power = np.square(filtered)
        rest = np.concatenate([rest, weighted_sum(weights, power) if len(block) > 1 else weights.sum() * power[0]])
        whole = len(rest) // hop * hop
        tenths += rest[:whole].reshape(-1, hop).mean(1).tolist()
        rest = rest[whole:]
    if len(tenths) < 4:
        windows = np.array([(hop * sum(tenths) + rest.sum()) / max(hop * len(tenths) + len(rest), 1)])
    else:
        windows = np.convolve(tenths, np.full(4, 0.25), "valid")
    windows = windows[windows > 10 ** ((_ABSOLUTE_GATE - _OFFSET) / 10)]
    if not len(windows):
        return -math.inf
    return _OFFSET + 10 * math.log10(windows[windows > windows.mean() * 10 ** (_RELATIVE_GATE / 10)].mean())


def at_loudness(blocks: Blocks, rate: int, channels: int, target: float) -> tuple[Blocks, float]:
    """The sound at `target` LUFS with its peaks limited, and the loudness that it reaches. Silence stays as it is."""
    own = integrated_loudness(blocks(), rate, channels)
    if own == -math.inf:
        return blocks, own
    decibels, slope, reached = target - own, 1.0, own

    def result() -> Iterator[Samples]:
        gain = np.float32(10 ** (decibels / 20))
        return limited_blocks(
            (block * gain for block in blocks()), int(_LIMITER_SECONDS * rate) | 1, _CEILING, true_peaks=True
        )

    # What the limiter takes is made up, by the secant method.
    step = 0.0
    for _ in range(_ROUNDS):
        decibels += step
        before, reached = reached, integrated_loudness(result(), rate, channels)
        slope = max((reached - before) / step, 0.1) if step else slope
        step = min((target - reached) / slope, target - own + _MAX_MAKE_UP_DB - decibels)
        if abs(target - reached) <= TOLERANCE_LU / 2 or abs(step) < 0.01:
            break
    return result, reached
