"""A tracker's pitch, corrected by the instantaneous frequencies of the first harmonics."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ..audio.sound import Samples
from .streams import ANALYSIS_HOP, ANALYSIS_RATE

_FFT = 1024
_WINDOW_PERIODS, _SHORTEST_WINDOW_SECONDS = 4, 0.016
# The first pass brings the pitch near enough for the second to find its harmonics.
_HARMONICS = (2, 6)
_MOST_CHANGE = 1.15


def refine_pitch(f0: Tensor, audio: Samples) -> Tensor:
    """`f0` [frames] is in Hz, and 0 where unvoiced. The new one is Σ aₖ·fₖ / Σ aₖ·k over the harmonics k.

    With S the spectrum under a Hann window and D that under the window's derivative, a harmonic has the amplitude
    a = |S| and the frequency f = bin − Im(D / S) / 2π.
    """
    if not (voiced := f0 > 0).any():
        return f0
    padded = functional.pad(torch.tensor(audio), ((_FFT - ANALYSIS_HOP) // 2, _FFT))
    frames, coarse = padded.unfold(0, _FFT, ANALYSIS_HOP)[: len(f0)][voiced], f0[voiced, None]
    seconds = (_WINDOW_PERIODS / coarse).clamp(_SHORTEST_WINDOW_SECONDS, _FFT / ANALYSIS_RATE)
    angle = 2 * math.pi * (torch.arange(_FFT) - (_FFT - 1) / 2) / ANALYSIS_RATE / seconds
    frames = frames * (angle.abs() < math.pi)
    spectrum, derivative = torch.fft.rfft(frames * (1 + angle.cos())), torch.fft.rfft(frames * -angle.sin() / seconds)
    fine = coarse
    for count in _HARMONICS:
        numbers = torch.arange(1, count + 1)
        bins = (fine * numbers * _FFT / ANALYSIS_RATE).round().long()
        is_heard, bins = bins < _FFT // 2, bins.clamp_max(_FFT // 2)
        own = spectrum.gather(1, bins)
        weights = own.abs() * is_heard
        offsets = (derivative.gather(1, bins) * own.conj()).imag / (own.abs().square() + 1e-20)
        total = (weights * (bins * ANALYSIS_RATE / _FFT - offsets)).sum(1, keepdim=True)
        # Where the frame is silent, the tracker's pitch stays.
        fine = (total + 1e-9 * coarse) / ((weights * numbers).sum(1, keepdim=True) + 1e-9)
        fine = fine.clamp(coarse / _MOST_CHANGE, coarse * _MOST_CHANGE)
    return f0.masked_scatter(voiced, fine)
