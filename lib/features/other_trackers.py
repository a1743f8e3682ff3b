"""Pitch trackers from other libraries, which run on the CPU. Each takes mono 16 kHz audio to Hz, [samples // 160]."""

import importlib.util

import numpy as np

from ..audio.sound import FRAME_RATE, Samples
from ..core.errors import MenuraError, require
from .streams import ANALYSIS_HOP, ANALYSIS_RATE

_SWIFT_VOICED_FROM = 0.5


def pyin(audio: Samples) -> np.ndarray:
    # Dropping half a frame centres librosa's frames on ours.
    options = {"fmin": 50, "fmax": 2000, "frame_length": 1024, "hop_length": ANALYSIS_HOP, "fill_na": 0.0}
    f0 = require("librosa.core.pitch").pyin(audio[ANALYSIS_HOP // 2 :], sr=ANALYSIS_RATE, **options)[0]
    return f0[: len(audio) // ANALYSIS_HOP]


def check_swift_f0() -> None:
    if importlib.util.find_spec("swift_f0") is None:
        raise MenuraError(
            "The pitch tracker swiftf0 is not installed. Choose another, or run: python -m pip install swift-f0. "
            "If you have onnxruntime-gpu, add --no-deps, so that it is not replaced."
        )


def swift_f0(audio: Samples) -> np.ndarray:
    found = require("swift_f0", "swift-f0").SwiftF0(spin=False).detect(audio, ANALYSIS_RATE)
    times = (np.arange(len(audio) // ANALYSIS_HOP) + 0.5) / FRAME_RATE
    octaves, confidence = (
        np.interp(times, found.timestamps, values) for values in (np.log2(found.pitch_hz), found.confidence)
    )
    return 2**octaves * (confidence > _SWIFT_VOICED_FROM)
