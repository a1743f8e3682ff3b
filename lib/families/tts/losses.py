"""SpeedySpeech's losses. Spectrograms are [batch, frames, bands], and a mask [batch, frames] is 0 on padding."""

import torch
from torch import Tensor
from torch.nn import functional

from ...core.devices import full_precision

_SSIM_REACH, _SSIM_SIGMA = 5, 1.5


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum()


def masked_l1(wanted: Tensor, found: Tensor, mask: Tensor) -> Tensor:
    return _mean_where((wanted - found).abs().mean(-1), mask)


def duration_loss(durations: Tensor, log_predicted: Tensor, mask: Tensor) -> Tensor:
    """Huber's loss against ln max(duration, 1). All are [batch, phones]."""
    return _mean_where(functional.huber_loss(log_predicted, durations.clamp_min(1).log(), reduction="none"), mask)


def _blurring(size: int, device: torch.device) -> Tensor:
    """A zero-padded Gaussian of 11 taps, as a matrix [size, size]."""

    def bell(offsets: Tensor) -> Tensor:
        return (-0.5 * (offsets / _SSIM_SIGMA) ** 2).exp() * (offsets.abs() <= _SSIM_REACH)

    places = torch.arange(size, device=device)
    return bell(places[:, None] - places) / bell(torch.arange(-_SSIM_REACH, _SSIM_REACH + 1, device=device)).sum()


def ssim_loss(wanted: Tensor, found: Tensor, mask: Tensor) -> Tensor:
    """1 − (2μ₁μ₂ + 0.01²)(2 cov + 0.03²) / ((μ₁² + μ₂² + 0.01²)(var₁ + var₂ + 0.03²)), over 11 × 11 windows.
    Padding is left out of the mean, where it would count as a perfect match."""
    with full_precision(wanted.device):
        first, second = wanted * mask[..., None], found * mask[..., None]
        in_time, in_bands = (_blurring(size, wanted.device) for size in wanted.shape[1:])
        parts = torch.stack([first, second, first * second, first.square() + second.square()])
        one, other, product, squares = in_time @ (parts @ in_bands)
        joint, apart = one * other, one.square() + other.square()
        likeness = (2 * joint + 1e-4) * (2 * (product - joint) + 9e-4) / ((apart + 1e-4) * (squares - apart + 9e-4))
        return 1 - _mean_where(likeness.mean(-1), mask)
