"""The input features that a voice can ask for, and those that need no network: energy with its noise gate,
interpolated pitch and standardised content."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..audio.level import SILENT_PEAK, SPEECH_RMS, frame_power
from ..audio.sound import FRAME_RATE, Samples
from ..core.errors import require
from ..core.settings import Config

ANALYSIS_RATE = 16_000
ANALYSIS_HOP = ANALYSIS_RATE // FRAME_RATE
# Content encoders give one vector for every two frames.
CONTENT_STRIDE = 2
MAX_STREAMS = 8
# What an Extractor is given at once, besides context.
TILE_FRAMES = 20 * FRAME_RATE

_ENERGY_FLOOR = 1e-3
_SPEECH_ENERGY = -3.0

# The noise gate.
_SEARCHED_FRAMES = 10 * FRAME_RATE
_PAUSE_FRAMES, _GAP_FRAMES, _GATE_FRAMES = 25, 3, 7
# Noise never stops, so its mean is at most this many times the power of the quietest gap.
_MAX_OVER_GAP = 4
_MAX_NOISE = (SPEECH_RMS / 4) ** 2
# In dB over the noise: where the gate starts to open, and where it is open.
_CLOSED_DB, _OPEN_DB = 4, 9
_DEPTH_DB = 45


@dataclass(frozen=True)
class ContentStream(Config):
    """The output of an encoder's `layer`, counted from 1; `projected` adds ContentVec's final projection."""

    encoder: str
    layer: int
    width: int
    projected: bool = False


@dataclass(frozen=True)
class Inputs(Config):
    """The features that a voice is conditioned on.

    content       the streams, joined along their width
    tracker       the pitch tracker, or None for a voice that takes no pitch
    pitch_filled  whether pitch is interpolated through unvoiced frames, rather than 0 there
    standardised  whether each content channel is scaled to zero mean and unit variance for the speaker
    energy        whether the voice takes, and so reproduces, each frame's loudness
    gated         whether a source's steady noise is first taken out of that loudness
    """

    content: tuple[ContentStream, ...]
    tracker: str | None
    pitch_filled: bool = False
    standardised: bool = False
    energy: bool = False
    gated: bool = False

    def __post_init__(self) -> None:
        if len(self.content) > MAX_STREAMS or any(stream.layer < 1 for stream in self.content):
            raise ValueError("its content streams make no sense")

    @property
    def width(self) -> int:
        return sum(stream.width for stream in self.content)


class Extractor(Protocol):
    """Computes one stream from mono 16 kHz audio of up to 30 s, on the CPU or the host's device."""

    @property
    def cache_name(self) -> str:
        """Differs whenever the result could."""

    def __call__(self, audio: Samples) -> Tensor:
        """A CPU tensor whose first axis is time."""


def frame_energy(audio: Samples) -> Tensor:
    return energy_of(frame_power(audio, ANALYSIS_RATE))


def energy_of(power: np.ndarray) -> Tensor:
    """ln(RMS / that of levelled speech), floored at −60 dB, [frames].

    Smoothed over three frames, because one is shorter than a low voice's period.
    """
    power = np.convolve(np.pad(power, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    return torch.from_numpy(np.log(power / SPEECH_RMS**2 + _ENERGY_FLOOR**2) / 2).float()


def fill_unvoiced(f0: Tensor, otherwise: float) -> Tensor:
    """Interpolate [frames] of Hz through its zeros; if it has nothing else, hold `otherwise`."""
    known = np.flatnonzero(f0.numpy())
    if not len(known):
        return torch.full_like(f0, otherwise)
    return torch.from_numpy(np.interp(np.arange(len(f0)), known, f0.numpy()[known])).to(f0.dtype)


def speech_rows(content: Tensor, energy: Tensor) -> Tensor:
    """The vectors of `content` outside pauses, whose fraction differs too much between recordings."""
    return content[energy[::CONTENT_STRIDE][: len(content)] > _SPEECH_ENERGY].float()


def moments(vectors: Tensor) -> Tensor:
    """Sums of x and x² for each channel, [2, width]. They add up across clips."""
    return torch.stack([vectors.sum(0), vectors.square().sum(0)])


def standardise(content: Tensor, mean_moments: Tensor) -> Tensor:
    """(x − mean) / σ along the last axis, from the means of x and x²."""
    mean, mean_square = mean_moments
    return (content.float() - mean) * ((mean_square - mean.square()).clamp_min(0) + 1e-6).rsqrt()


def _moving_mean(power: np.ndarray, frames: int) -> np.ndarray:
    return require("scipy.ndimage").convolve1d(power, np.full(frames, 1 / frames))


def local_noise_floor(power: np.ndarray) -> np.ndarray:
    """For each frame of levelled speech, the power of the quietest quarter of a second within five seconds,
    leaving out digital silence."""
    lowest = require("scipy.ndimage").minimum_filter1d

    def quietest(frames: int) -> np.ndarray:
        sounding = lowest(power, frames) > SILENT_PEAK**2
        return lowest(np.where(sounding, _moving_mean(power, frames), np.inf), _SEARCHED_FRAMES)

    return np.minimum(quietest(_PAUSE_FRAMES), _MAX_OVER_GAP * quietest(_GAP_FRAMES)).clip(max=_MAX_NOISE)


def noise_gate(power: np.ndarray, voiced: np.ndarray, floor: np.ndarray | float) -> np.ndarray:
    """`power` [frames] with the unvoiced frames that hardly rise over the `floor` shut off, so that a voice does
    not reproduce the noise."""
    rise = 10 * np.log10(_moving_mean(power, _GATE_FRAMES) / floor + 1e-12)
    is_near_voice = require("scipy.ndimage").maximum_filter1d(voiced, _GATE_FRAMES)
    return power * 10 ** (-_DEPTH_DB * np.interp(rise, (_CLOSED_DB, _OPEN_DB), (1, 0)) * ~is_near_voice / 10)
