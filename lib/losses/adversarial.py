"""Least-squares GAN losses, each summed over the discriminators."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from ..core.devices import full_precision
from ..nn.discriminators import FeatureMaps

# The gradient of a mean score is too small for fp16. A power of two changes no other format's result.
_PENALTY_SCALE = 64


def _total(parts: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(parts)).sum()


def _mse_to(target: float, outputs: Sequence[FeatureMaps]) -> Tensor:
    return _total((maps[-1].float() - target).square().mean() for maps in outputs)


def discriminator_loss(real: Sequence[FeatureMaps], generated: Sequence[FeatureMaps]) -> Tensor:
    """Σ mean((1 − D(y))²) + mean(D(ŷ)²)."""
    return _mse_to(1, real) + _mse_to(0, generated)


def adversarial_loss(generated: Sequence[FeatureMaps]) -> Tensor:
    """Σ mean((1 − D(ŷ))²)."""
    return _mse_to(1, generated)


def feature_matching_loss(real: Sequence[FeatureMaps], generated: Sequence[FeatureMaps]) -> Tensor:
    """Σ over discriminators and layers of mean |f(y) − f(ŷ)|, with no gradient through f(y)."""
    return _total(
        (real_map.detach() - generated_map).abs().mean(dtype=torch.float32)
        for pair in zip(real, generated, strict=True)
        for real_map, generated_map in zip(*pair, strict=True)
    )


def gradient_penalty(
    discriminator: Callable[[Tensor], Sequence[FeatureMaps]], real: Tensor, generated: Tensor, mix: Tensor
) -> Tensor:
    """mean((‖∇s‖₂ − 1)²) at mix·y + (1 − mix)·ŷ, where an item's s is the sum of its mean scores.

    The audio is [batch, samples], and `mix` is uniform in 0…1, [batch].
    """
    interpolated = torch.lerp(generated.detach(), real, mix[:, None]).requires_grad_()
    scores = _total(maps[-1].float().flatten(1).mean(1).sum() for maps in discriminator(interpolated))
    with full_precision(real.device):
        (gradient,) = torch.autograd.grad(scores * _PENALTY_SCALE, interpolated, create_graph=True)
    return (gradient.norm(dim=1) / _PENALTY_SCALE - 1).square().mean()
