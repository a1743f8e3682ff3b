"""A sound as a picture."""

import io

import numpy as np
import torch

from ..core.errors import require
from .sound import FRAME_RATE, Sound
from .spectra import LogMel, MelConfig

_BANDS = 160
_RANGE_DB = 80
# From silence to the peak. Lightness rises throughout, so it also reads in grey.
_COLOURS = np.array([(8, 8, 24), (70, 24, 110), (190, 55, 90), (250, 150, 50), (255, 250, 200)])


def spectrogram_png(sound: Sound) -> bytes:
    """One column for each 10 ms, and mel-spaced rows up to half the sample rate."""
    config = MelConfig(sound.rate, sound.rate // 16 // 2 * 2, sound.rate // FRAME_RATE, _BANDS, power_floor=0)
    decibels = LogMel(config)(torch.from_numpy(sound.mono())[None])[0].flip(0).numpy() * 20 / np.log(10)
    shades = (255 * (1 + (decibels - decibels.max()) / _RANGE_DB).clip(0, 1)).astype(np.uint8)
    stops = np.linspace(0, 255, len(_COLOURS))
    palette = np.stack([np.interp(np.arange(256), stops, channel) for channel in _COLOURS.T], axis=1)
    image, data = require("PIL.Image", "pillow").fromarray(shades), io.BytesIO()
    image.putpalette(palette.astype(np.uint8).tobytes())
    image.save(data, "PNG")
    return data.getvalue()
