"""The input features that a voice can ask for, and those that need no network: energy with its noise gate,
interpolated pitch and standardised content."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ..audio.level import SILENT_PEAK, SPEECH_RMS, frame_power
from ..audio.sound import FRAME_RATE, Samples
from ..core.settings import Config
from .filters import moving_max, moving_mean, moving_min, windows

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
_PAUSE_FRAMES = 25
_GAP_FRAMES = 3
_GATE_FRAMES = 7
# Noise never stops, so its mean is at most this many times the power of the quietest gap.
_MAX_OVER_GAP = 4
_MAX_NOISE = (SPEECH_RMS / 4) ** 2
# In dB over the noise: where the gate starts to open, and where it is open.
_CLOSED_DB, _OPEN_DB = 3, 7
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
    """Computes one stream from mono 16 kHz audio of up to 30 s."""

    @property
    def cache_name(self) -> str:
        """Differs whenever the result could."""

    def extract(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """From several [samples] on the host's device, each one's stream there, whose first axis is time."""


def frame_energy(audio: Samples) -> Tensor:
    return energy_of(torch.from_numpy(frame_power(audio, ANALYSIS_RATE))).float()


def energy_of(power: Tensor) -> Tensor:
    """ln(RMS / that of levelled speech), floored at −60 dB, [frames].

    Smoothed over three frames, because one is shorter than a low voice's period.
    """
    before, at, after = windows(power, 3).unbind(-1)
    return ((before + 2 * at + after) / (4 * SPEECH_RMS**2) + _ENERGY_FLOOR**2).log() / 2


def fill_unvoiced(f0: Tensor, otherwise: float) -> Tensor:
    """Interpolate [frames] of Hz through its zeros; if it has nothing else, hold `otherwise`."""
    count = (f0 > 0).cumsum(0)
    total, places = count[-1].clamp_min(1), torch.arange(len(f0), device=f0.device)
    # The places of the voiced frames before and after each frame.
    before = torch.searchsorted(count, count.clamp_min(1)).clamp_max(len(f0) - 1)
    after = torch.searchsorted(count, torch.minimum(count + 1, total)).clamp_max(len(f0) - 1)
    fraction = ((places - before) / (after - before).clamp_min(1)).clamp(0, 1)
    return torch.where(count[-1] > 0, torch.lerp(f0[before], f0[after], fraction.to(f0.dtype)), otherwise)


def is_speech(energy: Tensor) -> Tensor:
    """For each content vector, whether it lies outside the pauses, whose fraction differs between recordings."""
    return energy[::CONTENT_STRIDE] > _SPEECH_ENERGY


def speech_rows(content: Tensor, energy: Tensor) -> Tensor:
    return content[is_speech(energy)[: len(content)]].float()


def moments(vectors: Tensor) -> Tensor:
    """Sums of x and x² for each channel, [2, width]. They add up across clips."""
    return torch.stack([vectors.sum(0), vectors.square().sum(0)])


def standardise(content: Tensor, mean_moments: Tensor) -> Tensor:
    """(x − mean) / σ along the last axis, from the means of x and x²."""
    mean, mean_square = mean_moments
    return (content.float() - mean) * ((mean_square - mean.square()).clamp_min(0) + 1e-6).rsqrt()


def local_noise_floor(power: Tensor) -> Tensor:
    """For each frame of levelled speech, the power of the quietest quarter of a second within five seconds,
    leaving out digital silence."""

    def quiet(frames: int) -> Tensor:
        return torch.where(moving_min(power, frames) > SILENT_PEAK**2, moving_mean(power, frames), math.inf)

    quietest = torch.minimum(quiet(_PAUSE_FRAMES), _MAX_OVER_GAP * quiet(_GAP_FRAMES))
    return moving_min(quietest, _SEARCHED_FRAMES).clamp_max(_MAX_NOISE)


def noise_gate(power: Tensor, voiced: Tensor, floor: Tensor | float) -> Tensor:
    """`power` [frames] with the unvoiced frames that hardly rise over the `floor` shut off, so that a voice does
    not reproduce the noise."""
    rise = 10 * (moving_mean(power, _GATE_FRAMES) / floor + 1e-12).log10()
    closed = ((_OPEN_DB - rise) / (_OPEN_DB - _CLOSED_DB)).clamp(0, 1)
    away_from_voice = 1 - moving_max(voiced.float(), _GATE_FRAMES)
    return power * 10 ** (-_DEPTH_DB / 10 * closed * away_from_voice)
