"""What updates one network: its optimizer, loss balancer, loss scale and moving average."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..losses.balancer import Balancer, MicroBatch, ramp
from .distributed import ProcessGroup
from .recipe import DISCRIMINATOR, Recipe
from .step import Losses, Step

# Low enough that few of the first steps are spent on finding the scale.
_FIRST_LOSS_SCALE = 2.0**8


class NetworkOptimizer:
    """An update whose loss or gradient is not finite changes nothing. That is decided on the device,
    since reading a value back would stall a GPU, and `skipped_in_a_row` counts such updates in a row."""

    def __init__(self, recipe: Recipe, name: str, group: ProcessGroup, balancer: Balancer) -> None:
        self._name, self._group, self._settings = name, group, recipe.settings
        network, device = recipe.networks[name], recipe.host.device
        self._parameters = {key: weight for key, weight in network.named_parameters() if weight.requires_grad}
        self._backward = group.backward_of(network)
        self._optimizer = recipe.optimizer(network)
        self._balancer = balancer
        self._scaler = torch.amp.GradScaler(device.type, _FIRST_LOSS_SCALE, enabled=self._settings.precision == "fp16")
        self._ema_decay = recipe.ema_decay
        self._averages: dict[str, Tensor] = {}
        if self._settings.ema > 0 and name != DISCRIMINATOR:
            self._averages = {key: weight.detach().clone() for key, weight in self._parameters.items()}
        self.skipped_in_a_row = torch.zeros((), device=device)
        self._terms: dict[str, Tensor] = {}
        self._fraction = 0.0
        self._unlogged: dict[str, list[Tensor]] = defaultdict(list)
        self._allocate_moments()

    def _allocate_moments(self) -> None:
        """By a skipped step. An optimizer that runs out of memory in its first one is left half made."""
        for weight in self._parameters.values():
            weight.grad = torch.zeros_like(weight)
        self._optimizer_step(0.0, self.skipped_in_a_row.bool())
        self._optimizer.zero_grad()

    def backward(self, step: Step, is_last: bool, losses: Losses, audio: Tensor | None, metrics: Losses) -> None:
        """Add one micro-batch's gradients. The first of a step sets the weights of the terms for them all."""
        if self._terms:
            total = self._balancer.total(losses)
        else:
            pooled = functools.partial(self._group.all_reduce_mean, weight=step.fraction)
            micro_batch = MicroBatch(step.fraction, pooled, self._scaler.scale(torch.ones_like(self.skipped_in_a_row)))
            total = self._balancer.weigh(losses, audio, step.number, micro_batch)
        for name, value in losses.items():
            self._terms[name] = self._terms.get(name, 0) + value.detach().float() * step.fraction
        for name, value in metrics.items():
            self._unlogged[name].append(value.detach())
        self._fraction += step.fraction
        self._backward(self._scaler.scale(total * (step.fraction * self._group.size)), is_last)

    def step(self, learning_rate: float, number: int) -> None:
        values = self._group.all_reduce_mean(torch.stack(list(self._terms.values())) / self._fraction, self._fraction)
        self._scaler.unscale_(self._optimizer)
        parameters = [weight for weight in self._parameters.values() if weight.grad is not None]
        norm = nn.utils.get_total_norm([weight.grad for weight in parameters if weight.grad is not None])
        is_finite = norm.isfinite() & values.isfinite().all()
        if self._settings.clip_norm:
            nn.utils.clip_grads_with_norm_(parameters, self._settings.clip_norm, norm)
        if self._settings.clip_values:
            nn.utils.clip_grad_value_(parameters, ramp(1, 500, number))
        self._optimizer_step(learning_rate * self._balancer.learning_rate_factor(), is_finite)
        self._scaler.update()
        weight = is_finite * (1 - self._ema_decay(number))
        for key, average in self._averages.items():
            average.lerp_(self._parameters[key].detach(), weight)
        self.skipped_in_a_row = (self.skipped_in_a_row + 1) * ~is_finite
        for name, value in zip(self._terms, torch.where(is_finite, values, torch.nan), strict=True):
            self._unlogged[f"loss/{name}"].append(value)
        self._unlogged[f"gradient/{self._name}"].append(torch.where(is_finite, norm, torch.nan))
        self._end_step(is_finite)

    def _optimizer_step(self, learning_rate: Tensor | float, is_finite: Tensor) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        if self._optimizer.defaults.get("fused"):
            # A fused optimizer does nothing when this is 1, which is how GradScaler skips a step.
            self._optimizer.found_inf = (~is_finite).float()  # type: ignore[attr-defined]
            self._optimizer.step()
        elif is_finite:
            self._optimizer.step()

    def discard(self) -> None:
        """Forget the passes of a step that could not be finished."""
        self._end_step(torch.zeros_like(self.skipped_in_a_row, dtype=torch.bool))
        self._balancer.measure_again()
        # Keeps the scale, and forgets that the gradients were unscaled.
        self._scaler.update(self._scaler.scale(torch.ones_like(self.skipped_in_a_row)))

    def _end_step(self, counts: Tensor) -> None:
        self._balancer.settle(counts)
        self._optimizer.zero_grad()
        self._terms, self._fraction = {}, 0.0

    def drain_metrics(self) -> dict[str, float]:
        """Means since the last call, each term's latest weight, and how many updates were skipped."""
        if f"gradient/{self._name}" not in self._unlogged:
            return {}
        series = {name: torch.stack(values).cpu() for name, values in self._unlogged.items()}
        self._unlogged.clear()
        row = {name: float(values.nanmean()) for name, values in series.items() if values.nanmean().isfinite()}
        applied = {name: weight for name, weight in self._balancer.applied_weights().items() if f"loss/{name}" in row}
        if applied:
            row |= {f"weight/{name}": weight for name, weight in applied.items()}
            row[f"total/{self._name}"] = sum(weight * row[f"loss/{name}"] for name, weight in applied.items())
        if skipped := int(series[f"gradient/{self._name}"].isnan().sum()):
            row[f"skipped/{self._name}"] = skipped
        return row

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The network holds its averaged weights meanwhile, if it has any."""

        def swap() -> None:
            for key, average in self._averages.items():
                self._averages[key], self._parameters[key].data = self._parameters[key].data, average

        swap()
        try:
            yield
        finally:
            swap()

    def tensors(self) -> dict[str, Tensor]:
        stored = {f"averages/{self._name}.{key}": average for key, average in self._averages.items()}
        for index, fields in self._optimizer.state_dict()["state"].items():
            stored |= {f"optimizers/{self._name}/{index}/{field}": value for field, value in fields.items()}
        return stored

    def state(self) -> dict[str, Any]:
        return {
            "balancer": self._balancer.state(),
            "scaler": self._scaler.state_dict(),
            "streak": int(self.skipped_in_a_row),
        }

    def restore(self, tensors: Mapping[str, Tensor], state: Mapping[str, Any]) -> None:
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name, value in tensors.items():
            if name.startswith(f"optimizers/{self._name}/"):
                index, field = name.split("/")[2:]
                moments[int(index)][field] = value.clone()
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})
        for key, average in self._averages.items():
            average.copy_(tensors[f"averages/{self._name}.{key}"])
        self._balancer.restore(state["balancer"])
        self._scaler.load_state_dict(state["scaler"])
        self.skipped_in_a_row = torch.full_like(self.skipped_in_a_row, state["streak"])
        self._unlogged.clear()
