"""Losses on the shape of a sound, whatever its level. Items whose target is silent have none, and are left out."""

import torch
from torch import Tensor
from torch.nn import functional

_EPSILON = 1e-9
_SILENT_PEAK = 1e-4


def unit_range(values: Tensor) -> Tensor:
    """(v − min) / (max − min) within each item of the batch, flattened to [batch, values]."""
    flat = values.flatten(1)
    low, high = flat.amin(1, keepdim=True), flat.amax(1, keepdim=True)
    return (flat - low) / (high - low + _EPSILON)


def _mean_of_audible(per_item: Tensor, real: Tensor) -> Tensor:
    audible = real.abs().amax(1) >= _SILENT_PEAK
    return (per_item * audible).sum() / audible.sum().clamp_min(1)


def _profile(log_mel: Tensor, axis: int) -> Tensor:
    peaks = functional.max_pool1d(functional.normalize(log_mel, dim=axis, eps=_EPSILON), 3, stride=1, padding=1)
    profile = peaks.sum(axis)
    centred = profile - profile.mean(1, keepdim=True)
    return centred / (centred.square().sum(1, keepdim=True) + _EPSILON).sqrt()


def tsi_loss(real: Tensor, real_mel: Tensor, generated_mel: Tensor) -> Tensor:
    """Temporal and spectral invariance: 1 − the correlation of the two log-mels' profiles, for each axis.

    A profile along an axis is the log-mel at unit norm along it, max-pooled over three frames and summed
    along it. `real` is [batch, samples], and the log-mels are [batch, bands, frames].
    """
    over_time, over_bands = ((_profile(real_mel, axis) * _profile(generated_mel, axis)).sum(1) for axis in (2, 1))
    return _mean_of_audible(2 - over_time - over_bands, real)


def _envelope_and_turn(audio: Tensor) -> tuple[Tensor, Tensor]:
    """Of the analytic signal z: |z|, and the cosine of the angle that z turns by in each sample."""
    length = audio.shape[1]
    bins = torch.arange(length // 2 + 1, device=audio.device)
    one_sided = torch.fft.rfft(audio.float()) * (1 + ((bins > 0) & (2 * bins < length)))
    points = torch.view_as_real(torch.fft.ifft(one_sided, length))
    envelope = (points.square().sum(-1) + 1e-10).sqrt()
    return envelope, (points[:, 1:] * points[:, :-1]).sum(-1) / (envelope[:, 1:] * envelope[:, :-1])


def tefs_loss(real: Tensor, generated: Tensor) -> Tensor:
    """Temporal envelope and fine structure: L1 of the envelopes, each scaled to 0…1, plus L1 of the turns."""
    (real_envelope, real_turn), (envelope, turn) = map(_envelope_and_turn, (real, generated))
    per_item = (unit_range(real_envelope) - unit_range(envelope)).abs().mean(1) + (real_turn - turn).abs().mean(1)
    return _mean_of_audible(per_item, real)
