"""The harmonic/percussive loss."""

import torch
from torch import Tensor

from .envelopes import unit_range

_KERNELS = (3, 7, 13, 19, 29)


def _running_median(values: Tensor, size: int) -> Tensor:
    """Along the last axis, mirrored at the ends. The gradient goes to the element that is the median."""
    length = values.shape[-1]
    places = torch.arange(-(size // 2), length + size // 2, device=values.device) % (2 * length)
    mirrored = values[..., torch.minimum(places, 2 * length - 1 - places)]
    # Finding the median outside the graph spares the backward pass a tensor `size` times as large.
    offsets = mirrored.detach().unfold(-1, size, 1).median(-1).indices
    return mirrored.gather(-1, offsets + torch.arange(length, device=values.device))


def _parts(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """S·h²/(h² + p²) and the rest of S, with h the median over time and p that over bands, for each kernel."""
    sustained = torch.stack([_running_median(spectrum, size) for size in _KERNELS], dim=1).square()
    sudden = torch.stack([_running_median(spectrum.mT, size).mT for size in _KERNELS], dim=1).square()
    # Where both medians are 0, this makes the split even.
    harmonic = spectrum[:, None] * (sustained + 1e-18) / (sustained + sudden + 2e-18)
    return unit_range(harmonic), unit_range(spectrum[:, None] - harmonic)


def hpss_loss(real_mel: Tensor, generated_mel: Tensor, linear: bool = False) -> Tensor:
    """L1 between the harmonic parts plus L1 between the percussive ones, of S = |log-mel| or exp(log-mel).

    Both arguments are log-mels, [batch, bands, frames].
    """
    (real_harmonic, real_percussive), (harmonic, percussive) = (
        _parts(mel.exp() if linear else mel.abs()) for mel in (real_mel, generated_mel)
    )
    return (real_harmonic - harmonic).abs().mean() + (real_percussive - percussive).abs().mean()
