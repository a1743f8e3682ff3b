"""How much of its sample rate a recording really uses."""

from collections.abc import Sequence

import numpy as np

from ..core.errors import require
from .spool import Signal

VOICE_RATES = (16_000, 24_000, 32_000, 40_000, 48_000)
# Wide-band speech stays within this of its strongest band; upsampled or lossy audio drops far below.
_RANGE_DB = 65
_MEASURED_SECONDS = 120


def measure_bandwidth(samples: Signal, rate: int) -> float:
    """The highest frequency, in Hz, whose long-term power is within 65 dB of the strongest."""
    window = min(rate // 50, len(samples))
    frequencies, power = require("scipy.signal").welch(
        samples[: _MEASURED_SECONDS * rate], rate, window="blackmanharris", nperseg=window
    )
    return float(frequencies[np.flatnonzero(power >= power.max() * 10 ** (-_RANGE_DB / 10))[-1]])


def lowest_rate_for(bandwidth: float, rates: Sequence[int]) -> int:
    """The 4% allows for the skirt that a resampler leaves above the old band's edge."""
    return next((rate for rate in sorted(rates) if bandwidth <= 1.04 * rate / 2), max(rates))
