"""The network of a flow model. It is all convolutions, so it takes any length and its tiles agree."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from .diffusion import denoise, guided, noised
from .frames import Noise

CONTEXT = "context"
_TAPS = 7
_TIME_WAVES = 16


@dataclass(frozen=True)
class Sampling:
    """`temperature` scales the first noise. A draft, if there is one, is noised to the time `start`."""

    steps: int = 12
    guidance: float = 1.0
    temperature: float = 0.7
    start: float = 0.6
    rescale: float = 0.0
    eta: float = 0.0


def context_of(clean: Tensor, kept: Tensor) -> Tensor:
    """The condition for infill: [batch, frames, channels] where `kept` [batch, frames] is 1, and that mask."""
    return torch.cat([clean * kept[..., None], kept[..., None]], dim=-1)


class _Block(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.in_time = nn.Conv1d(width, width, _TAPS, padding=_TAPS // 2 * dilation, dilation=dilation, groups=width)
        self.from_time = nn.Linear(width, 2 * width)
        self.in_channels = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        nn.init.zeros_(self.from_time.weight)

    def forward(self, hidden: Tensor, time: Tensor) -> Tensor:
        layer = self.in_time
        geometry = (1, (0, int(layer.padding[0])), (1, *layer.dilation), layer.groups)
        mixed = functional.conv2d(hidden.mT[:, :, None], layer.weight[:, :, None], layer.bias, *geometry).squeeze(2).mT
        gain, shift = self.from_time(time).chunk(2, dim=-1)
        normal = functional.layer_norm(hidden + mixed, hidden.shape[-1:])
        return hidden + self.in_channels(torch.addcmul(shift, normal, 1 + gain))


class FlowField(nn.Module):
    """`conditions` gives each named condition's width. One that an item lacks is replaced by a learned null."""

    def __init__(
        self, objective: str, channels: int, width: int, dilations: Sequence[int], conditions: Mapping[str, int]
    ) -> None:
        super().__init__()
        self.objective, self.channels, self.reach = objective, channels, _TAPS // 2 * sum(dilations)
        self.entry = nn.Linear(channels, width)
        self.from_conditions = nn.ModuleDict({name: nn.Linear(size, width) for name, size in conditions.items()})
        self.nulls = nn.ParameterDict({name: nn.Parameter(torch.zeros(width)) for name in conditions})
        self.from_time = nn.Sequential(nn.Linear(2 * _TIME_WAVES, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.blocks = nn.ModuleList(_Block(width, dilation) for dilation in dilations)
        self.to_output = nn.Linear(width, channels)
        # Much of the target is the input's own noise, which need not pass through the blocks.
        self.to_skip = nn.Linear(width, channels)
        for layer in (self.to_output, self.to_skip):
            nn.init.zeros_(layer.weight)

    def embed(self, conditions: Mapping[str, Tensor], present: Mapping[str, Tensor] | None = None) -> Tensor:
        """Each condition is [batch, frames, its width]; `present` may say, [batch], which items have it."""
        total = torch.zeros_like(self.entry.bias)
        for name, layer in self.from_conditions.items():
            part = layer(conditions[name]) if name in conditions else self.nulls[name]
            if present and name in present:
                part = torch.where(present[name][:, None, None], part, self.nulls[name])
            total = total + part
        return total

    def forward(self, state: Tensor, time: Tensor, embedded: Tensor, valid: Tensor | None = None) -> Tensor:
        """[batch, frames, channels] at `time` [batch], unchanged in shape. `valid` [batch, frames] is 0 on padding."""
        angles = time[:, None, None] * math.pi * 1.3 ** torch.arange(_TIME_WAVES, device=time.device) / 2
        when = self.from_time(torch.cat([angles.sin(), angles.cos()], dim=-1))
        hidden = self.entry(state) + embedded
        for block in self.blocks:
            hidden = block(hidden if valid is None else hidden * valid[..., None], when)
        return self.to_output(hidden).float() + self.to_skip(when).float() * state

    def sample(
        self,
        shape: Sequence[int],
        conditions: Mapping[str, Tensor],
        sampling: Sampling,
        noise: Noise,
        draft: Tensor | None = None,
    ) -> Tensor:
        """`shape` is (batch, frames). Guidance pushes away from what the context alone would give."""
        state = sampling.temperature * noise(self.entry.bias.new_empty(*shape, self.channels))
        start = 1.0 if draft is None else sampling.start
        if draft is not None:
            state = noised(self.objective, draft, state, state.new_full(state.shape[:1], start))[0]
        versions = [conditions]
        if sampling.guidance != 1 and conditions.keys() - {CONTEXT}:
            versions.append({name: value for name, value in conditions.items() if name == CONTEXT})
        embedded = torch.cat([self.embed(version).expand(*shape, -1) for version in versions])

        def predict(state: Tensor, time: float) -> Tensor:
            output = self(state.repeat(len(versions), 1, 1), state.new_full(embedded.shape[:1], time), embedded)
            if len(versions) == 1:
                return output
            return guided(output[: len(state)], output[len(state) :], sampling.guidance, sampling.rescale)

        return denoise(predict, self.objective, state, sampling.steps, start, sampling.eta, noise)
