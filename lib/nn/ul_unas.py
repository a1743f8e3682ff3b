"""UL-UNAS (Rong and others, 2025): a small causal U-Net that masks the noise in 16 kHz speech."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

FFT, HOP = 512, 256
# So many bins stay as they are, and the rest are pooled into so many bands.
_PLAIN_BINS, _BANDS = 65, 64
_GATE_GROUP = 4


class _Level(NamedTuple):
    """One level of the U, which the decoder mirrors. `channels` and `bands` are what it gives on the way down."""

    units: tuple[str, ...]
    channels: int
    bands: int
    kernel: tuple[int, int]


_SEPARABLE, _INVERTED = ("mix", "depthwise"), ("widen", "depthwise", "project")
# The other units mix each half of the channels, which are then interleaved.
_FILTERING = ("full", "depthwise")
_LEVELS = (
    _Level(("full",), 12, 65, (3, 3)),
    _Level(_INVERTED, 24, 33, (2, 3)),
    _Level(_SEPARABLE, 24, 33, (2, 3)),
    _Level(_INVERTED, 32, 33, (1, 5)),
    _Level(_SEPARABLE, 16, 33, (1, 5)),
)


class _Activation(nn.Module):
    """PReLU(x) + a·x + b, with a and b for each channel and band."""

    def __init__(self, channels: int, bands: int) -> None:
        super().__init__()
        self.scale, self.offset = (nn.Parameter(torch.zeros(channels, bands)) for _ in range(2))
        self.slope = nn.Parameter(torch.zeros(channels))

    def forward(self, hidden: Tensor) -> Tensor:
        return functional.prelu(hidden, self.slope) + torch.addcmul(self.offset[:, None], hidden, self.scale[:, None])


class _Gate(nn.Module):
    """Two gates from the squared input: one for each frame's channels, and one for its bands."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.in_time, self.to_channels = nn.GRU(channels, 2 * channels), nn.Linear(2 * channels, channels)
        self.in_bands = nn.GRU(_GATE_GROUP, _GATE_GROUP, batch_first=True, bidirectional=True)
        self.to_bands = nn.Linear(2 * _GATE_GROUP, _GATE_GROUP)

    def forward(self, hidden: Tensor) -> Tensor:
        power, bands = hidden[0].square(), hidden.shape[-1]
        channel_gate = self.to_channels(self.in_time(power.mean(2).T)[0]).sigmoid()
        groups = functional.pad(power.mean(0), (0, -bands % _GATE_GROUP)).unflatten(1, (-1, _GATE_GROUP))
        band_gate = self.to_bands(self.in_bands(groups)[0]).flatten(1)[:, :bands].sigmoid()
        return hidden * channel_gate.T[..., None] * band_gate


class _Unit(nn.Module):
    """A causal convolution over [1, channels, frames, bands], and what follows it."""

    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d, activated_bands: int, is_gated: bool) -> None:
        super().__init__()
        self.conv, self.norm = conv, nn.BatchNorm2d(conv.out_channels)
        self.activation = _Activation(conv.out_channels, activated_bands) if activated_bands else nn.Identity()
        self.gate = _Gate(conv.out_channels) if is_gated else nn.Identity()

    def forward(self, hidden: Tensor) -> Tensor:
        past = functional.pad(hidden, (0, 0, self.conv.kernel_size[0] - 1, 0))
        return self.gate(self.activation(self.norm(self.conv(past))))


class _Block(nn.ModuleDict):
    """From `given` to `wanted` channels and bands."""

    def __init__(self, level: _Level, given: tuple[int, int], wanted: tuple[int, int], is_up: bool) -> None:
        super().__init__()
        (channels, bands), (frames, span) = wanted, level.kernel
        kind, stride = nn.ConvTranspose2d if is_up else nn.Conv2d, (1, 1 + (given[1] != bands))
        for name in level.units:
            conv: nn.Conv2d | nn.ConvTranspose2d
            width = given[0] if name == level.units[0] else channels
            if name in _FILTERING:
                padding, groups = ((frames - 1) * is_up, span // 2), 1 if name == "full" else channels
                conv, activated = kind(width, channels, level.kernel, stride, padding, groups=groups), bands
            else:
                conv, activated = nn.Conv2d(width, channels, 1, groups=2), 0 if name == "project" else given[1]
            self[name] = _Unit(conv, activated if channels > 1 else 0, name == level.units[-1])

    def forward(self, given: Tensor) -> Tensor:
        hidden = given
        for name, unit in self.items():
            hidden = unit(hidden)
            if name == "project" and hidden.shape == given.shape:
                hidden = hidden + given
            if name not in _FILTERING:
                hidden = hidden.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
        return hidden


class _Path(nn.Module):
    """A residual GRU on each half of the channels of [frames, bands, channels], along the bands or along time."""

    def __init__(self, channels: int, bands: int, is_along_bands: bool) -> None:
        super().__init__()
        sizes = (channels // 2, channels // (4 if is_along_bands else 2))
        self.rnn1, self.rnn2 = (nn.GRU(*sizes, batch_first=is_along_bands, bidirectional=is_along_bands) for _ in "12")
        self.fc, self.ln = nn.Linear(channels, channels), nn.LayerNorm([bands, channels], eps=1e-8)

    def forward(self, hidden: Tensor) -> Tensor:
        first, second = hidden.chunk(2, -1)
        return hidden + self.ln(self.fc(torch.cat([self.rnn1(first)[0], self.rnn2(second)[0]], -1)))


class UlUnas(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        pooled = FFT // 2 + 1 - _PLAIN_BINS
        self.pool, self.unpool = nn.Linear(pooled, _BANDS, bias=False), nn.Linear(_BANDS, pooled, bias=False)
        shapes = [(1, _PLAIN_BINS + _BANDS), *((level.channels, level.bands) for level in _LEVELS)]
        steps = list(zip(_LEVELS, shapes[:-1], shapes[1:], strict=True))
        self.down = nn.ModuleList(_Block(level, outer, inner, False) for level, outer, inner in steps)
        self.middle = nn.Sequential(*(_Path(*shapes[-1], number % 2 == 0) for number in range(4)))
        self.up = nn.ModuleList(_Block(level, inner, outer, True) for level, outer, inner in reversed(steps))

    def forward(self, magnitudes: Tensor) -> Tensor:
        """[frames, bins] to a mask of that shape."""
        levels = magnitudes.clamp_min(1e-6).log10()
        skips = [torch.cat([levels[:, :_PLAIN_BINS], self.pool(levels[:, _PLAIN_BINS:])], 1)[None, None]]
        for block in self.down:
            skips.append(block(skips[-1]))
        hidden = self.middle(skips[-1][0].permute(1, 2, 0)).permute(2, 0, 1)[None]
        for block in self.up:
            hidden = block(hidden + skips.pop())
        mask = hidden[0, 0].sigmoid()
        return torch.cat([mask[:, :_PLAIN_BINS], self.unpool(mask[:, _PLAIN_BINS:])], 1)
