"""Muon: momentum whose singular values are all brought near 1, so that a matrix learns in every direction at once."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
# About the RMS of AdamW's update, so that one learning rate means the same to both.
_UPDATE_RMS = 0.2


def orthogonalised(update: Tensor) -> Tensor:
    """By Newton-Schulz iteration. PyTorch's own runs in bf16, which most CPUs only emulate."""
    is_tall = len(update) > update.shape[1]
    wide = (update.T if is_tall else update) / (update.norm() + 1e-9)
    for _ in range(4):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445)
    return wide.T if is_tall else wide


class Muon(torch.optim.AdamW):
    """Muon for the `matrices` and AdamW for the rest of the network, both at `speed` times the learning rate.

    Like a fused AdamW, it skips a step when `found_inf` is 1, without reading that back from the device.
    """

    found_inf: Tensor | None = None

    def __init__(self, network: nn.Module, matrices: Iterable[Tensor], speed: float, **options: Any) -> None:
        super().__init__(network.parameters(), **options)
        self._matrices, self._speed = list(matrices), speed

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        given = group["lr"]
        group["lr"] = self._speed * given
        gradients = [(weight, weight.grad) for weight in self._matrices if weight.grad is not None]
        for weight, gradient in gradients:
            taken = weight.new_ones(()) if self.found_inf is None else 1 - self.found_inf
            gradient, rate = torch.where(taken > 0, gradient, 0), taken * group["lr"]
            # AdamW's loader wants a step in every state.
            state = self.state[weight] = self.state[weight] or {"step": taken * 0, "exp_avg": torch.zeros_like(weight)}
            momentum = state["exp_avg"].lerp_(gradient, taken * (1 - _MOMENTUM))
            update = orthogonalised(gradient.lerp(momentum, _MOMENTUM)) * (_UPDATE_RMS * max(weight.shape) ** 0.5)
            weight.sub_(rate * update.add_(weight, alpha=group["weight_decay"]))
            # So that AdamW passes it over.
            weight.grad = None
        super().step()
        group["lr"] = given
