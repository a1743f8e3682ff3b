"""The two diffusion objectives and their samplers. Time runs from 0, the data x, to 1, the noise e.

objective       α          σ          a network that sees αx + σe predicts
v               cos(πt/2)  sin(πt/2)  αe − σx
rectified-flow  1 − t      t          e − x
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ...nn.synthesizer import Noise

OBJECTIVES = ("rectified-flow", "v")


def weights_at(objective: str, time: Tensor) -> tuple[Tensor, Tensor]:
    """α and σ."""
    return ((time * math.pi / 2).cos(), (time * math.pi / 2).sin()) if objective == "v" else (1 - time, time)


def noised(objective: str, clean: Tensor, noise: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """The network's input and target, for [batch, frames, channels] at `time` [batch]."""
    alpha, sigma = weights_at(objective, time[:, None, None])
    return alpha * clean + sigma * noise, alpha * noise - sigma * clean if objective == "v" else noise - clean


def guided(conditional: Tensor, unconditional: Tensor, scale: float, rescale: float = 0.0) -> Tensor:
    """o = null + scale · (conditional − null), with its spread moved by `rescale` back to the conditional's."""
    result = unconditional + scale * (conditional - unconditional)
    if not rescale:
        return result
    wanted, found = (part.std((1, 2), keepdim=True) for part in (conditional, result))
    return result * (rescale * wanted / found.clamp_min(1e-8) + 1 - rescale)


def denoise(
    predict: Callable[[Tensor, float], Tensor],
    objective: str,
    state: Tensor,
    steps: int,
    start: float = 1.0,
    eta: float = 0.0,
    noise: Noise = torch.zeros_like,
) -> Tensor:
    """From `state` at time `start` to data: Euler's method for rectified flow, and DDIM for v.
    For v, `eta` of 1 replaces as much of the predicted noise by fresh `noise` as DDPM would."""
    for step in range(steps):
        time, later = start * (1 - step / steps), start * (1 - (step + 1) / steps)
        output = predict(state, time)
        if objective != "v":
            state = state - output * (time - later)
            continue
        (alpha, sigma), (next_alpha, next_sigma) = (
            (math.cos(at * math.pi / 2), math.sin(at * math.pi / 2)) for at in (time, later)
        )
        clean, mixed_in = alpha * state - sigma * output, sigma * state + alpha * output
        fresh = eta * next_sigma / sigma * math.sqrt(1 - (alpha / next_alpha) ** 2)
        state = next_alpha * clean + math.sqrt(next_sigma**2 - fresh**2) * mixed_in
        if fresh:
            state = state + fresh * noise(state)
    return state
