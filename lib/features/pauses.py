"""Taking a recording's steady noise out of its frames' power, so that a voice does not reproduce it."""

import numpy as np
from numpy.typing import NDArray

from ..audio.level import SILENT_PEAK, SPEECH_RMS
from ..audio.sound import FRAME_RATE
from ..core.errors import require

_SEARCHED_FRAMES = 10 * FRAME_RATE
_PAUSE_FRAMES, _GAP_FRAMES, _HEARD_FRAMES = 25, 3, 7
# Noise never stops, so its mean is at most this many times the power of the quietest gap.
_MOST_OVER_GAP = 4
_MOST_NOISE = (SPEECH_RMS / 4) ** 2
# In dB over the noise: where the gate starts to open, and where it is open.
_CLOSED_DB, _OPEN_DB = 4, 9
_DEPTH_DB = 45


def without_noise(power: NDArray[np.float64], voiced: NDArray[np.bool_]) -> NDArray[np.float64]:
    """`power` [frames] of levelled speech, with the unvoiced frames that hardly rise over the noise shut off.

    The noise is the quietest quarter of a second within five seconds, leaving out digital silence.
    """
    ndimage = require("scipy.ndimage")

    def mean(frames: int) -> NDArray[np.float64]:
        return ndimage.convolve1d(power, np.full(frames, 1 / frames))

    def quietest(frames: int) -> NDArray[np.float64]:
        sounding = ndimage.minimum_filter1d(power, frames) > SILENT_PEAK**2
        return ndimage.minimum_filter1d(np.where(sounding, mean(frames), np.inf), _SEARCHED_FRAMES)

    noise = np.minimum(quietest(_PAUSE_FRAMES), _MOST_OVER_GAP * quietest(_GAP_FRAMES)).clip(max=_MOST_NOISE)
    rise = 10 * np.log10(mean(_HEARD_FRAMES) / noise + 1e-12)
    closed = np.interp(rise, (_CLOSED_DB, _OPEN_DB), (1, 0)) * ~ndimage.maximum_filter1d(voiced, _HEARD_FRAMES)
    return power * 10 ** (-_DEPTH_DB * closed / 10)
