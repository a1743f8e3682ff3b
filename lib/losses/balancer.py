"""The loss balancer: the weight that each term gets at each step.

With configured weights w, values L, their moving average H and applied weights E (at first w):

slope  scores g = w · |L − H| / H
norm   scores g = w · ‖∂L/∂audio‖
       Either way the n scored terms share a budget: T = 1 + (Σw − n) · g / Σg, and E ← β·E + (1 − β)·T.
       For w = (1, 2, 45) and g = (1, 1, 2), T = (12.25, 12.25, 23.5).
share  sets E = strength · (w / Σw) / the moving average of ‖∂L/∂audio‖, as in EnCodec, so that w says
       how much of the gradient each term supplies.

Terms that are absent, zero or unweighted are masked out rather than branched on, so that a step reads
nothing back from the device.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .settings import BalancerSettings

_EPSILON = 1e-9
_NORM_DECAY = 0.999
_STATE = ("applied", "history", "has_history", "norms", "norm_sums", "norm_counts")


def scheduled_decay(step: int) -> float:
    """β: quick to follow at first, and nearly frozen after 10,000 steps."""
    return 0.5 + 0.499 / (1 + 10 ** (-4 * (step / 10_000 - 0.2)))


def pareto_shares(values: Tensor, count: Tensor | int) -> Tensor:
    """Shares of `values`, after the fewest largest ones that hold 80% of the sum are multiplied by `count`."""
    ordered, order = values.sort(descending=True, stable=True)
    leading = ordered.cumsum(0) - ordered < 0.8 * ordered.sum()
    boosted = torch.zeros_like(values).scatter(0, order, torch.where(leading, ordered * count, ordered))
    return boosted / (boosted.sum() + _EPSILON)


def gradient_norm(value: Tensor, audio: Tensor) -> Tensor:
    """The batch's mean of each item's ‖∂value/∂audio‖₂; 0 for a term that does not come from the audio."""
    (gradient,) = torch.autograd.grad(value, audio, retain_graph=True, allow_unused=True)
    return value.new_zeros(()) if gradient is None else gradient.float().flatten(1).norm(dim=1).mean()


class Balancer:
    """For the terms of one network. It never touches that network's gradients."""

    def __init__(self, weights: Mapping[str, float], settings: BalancerSettings, device: torch.device) -> None:
        self._names, self._settings = list(weights), settings
        self._weights = torch.tensor(list(weights.values()), dtype=torch.float32, device=device)
        self._state = {name: torch.zeros_like(self._weights) for name in _STATE} | {"applied": self._weights}
        self._measured: list[str] = []

    def weigh(self, terms: Mapping[str, Tensor], audio: Tensor | None, step: int) -> Tensor:
        """Σ E·L. Without the generated `audio` [batch, samples], as for critics, norm and share use slope."""
        zero = self._weights.new_zeros(())
        values = torch.stack([terms.get(name, zero).float() for name in self._names])
        mode = self._settings.balancer
        state = dict(self._state)
        if mode in ("norm", "share") and audio is None:
            mode = "slope"
        elif mode in ("norm", "share") and audio is not None and self._is_time_to_measure(terms, step):
            norms = [gradient_norm(terms[name], audio) if name in terms else zero for name in self._names]
            state |= self._with_norms(torch.stack(norms))
        state |= self._advanced(state, values.detach(), mode, step)
        is_sound = torch.stack([values.detach(), *state.values()]).isfinite().all()
        self._state = {name: torch.where(is_sound, state[name], self._state[name]) for name in _STATE}
        return (self._state["applied"] * values).sum()

    def _is_time_to_measure(self, terms: Mapping[str, Tensor], step: int) -> bool:
        """At intervals, and whenever a new stage brings other terms."""
        changed, self._measured = sorted(terms) != self._measured, sorted(terms)
        return changed or step % self._settings.measure_every == 0

    def _with_norms(self, norms: Tensor) -> dict[str, Tensor]:
        reached = norms > 0
        sums, counts = self._state["norm_sums"], self._state["norm_counts"]
        return {
            "norms": norms,
            "norm_sums": torch.where(reached, _NORM_DECAY * sums + norms, sums),
            "norm_counts": torch.where(reached, _NORM_DECAY * counts + 1, counts),
        }

    def _advanced(self, state: dict[str, Tensor], values: Tensor, mode: str, step: int) -> dict[str, Tensor]:
        weights, settings = self._weights, self._settings
        live, known = (weights != 0) & (values != 0), state["has_history"] > 0
        remembered = torch.where(known, torch.lerp(values, state["history"], settings.loss_decay), values)
        history = torch.where(live, remembered, state["history"])
        if mode == "fixed":
            applied = weights
        elif mode == "share":
            applied = self._shares(state, live)
        else:
            if mode == "slope":
                change = ((values - state["history"]) / (state["history"] + _EPSILON)).abs()
                scores, pool = weights * torch.where(known, change, 0).clamp_min(_EPSILON), live
            else:
                scores = weights * state["norms"]
                pool = live & (scores > _EPSILON)
            decay = scheduled_decay(step) if settings.weights_decay < 0 else settings.weights_decay
            applied = torch.lerp(self._targets(scores, pool, history), state["applied"], decay)
        applied = torch.where(live, applied, state["applied"])
        return {"applied": applied, "history": history, "has_history": (known | live).float()}

    def _targets(self, scores: Tensor, pool: Tensor, history: Tensor) -> Tensor:
        count = pool.sum()
        scores = torch.where(pool, scores, 0)
        shares = scores / scores.sum().clamp_min(1e-30)
        if self._settings.pareto:
            shares = (shares + pareto_shares(history.abs() * pool, count)) / 2
        budget = (self._weights * pool).sum() - count
        return torch.where(pool & (count >= 2) & (budget >= 0), 1 + budget * shares, self._weights)

    def _shares(self, state: dict[str, Tensor], live: Tensor) -> Tensor:
        """Terms that do not reach the audio keep their own weight."""
        pool = live & (state["norm_counts"] > 0)
        mean_norms = state["norm_sums"] / state["norm_counts"].clamp_min(1)
        shares = self._weights / (self._weights * pool).sum().clamp_min(1e-30)
        return torch.where(pool, self._settings.share_strength * shares / (1e-12 + mean_norms), self._weights)

    def applied_weights(self) -> dict[str, float]:
        return dict(zip(self._names, self._state["applied"].tolist(), strict=True))

    def state(self) -> dict[str, Any]:
        """A copy, in plain values, by term."""
        by_term = {key: dict(zip(self._names, self._state[key].tolist(), strict=True)) for key in _STATE}
        return {"measured": list(self._measured), **by_term}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._measured = list(state["measured"])
        self._state = {key: self._weights.new_tensor([state[key][name] for name in self._names]) for key in _STATE}
