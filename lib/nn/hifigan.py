"""The HiFi-GAN decoder, optionally driven by a sine at the pitch (a neural source filter)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu
from torch.nn.utils.parametrizations import weight_norm

from ..audio.sound import FRAME_RATE
from ..core.settings import Config
from .excitation import running_phase
from .synthesizer import Noise

SLOPE = 0.1
EDGE_KERNEL = 7
DILATIONS = (1, 3, 5)


@dataclass(frozen=True)
class Upsampling:
    rates: tuple[int, ...]
    kernels: tuple[int, ...]

    @property
    def sample_rate(self) -> int:
        return math.prod(self.rates) * FRAME_RATE


# From 32 kHz, as RVC WebUI's version 2 has them.
UPSAMPLING = {
    16_000: Upsampling((5, 4, 4, 2), (11, 8, 8, 4)),
    24_000: Upsampling((6, 5, 4, 2), (12, 11, 8, 4)),
    32_000: Upsampling((10, 8, 2, 2), (20, 16, 4, 4)),
    40_000: Upsampling((10, 10, 2, 2), (16, 16, 4, 4)),
    48_000: Upsampling((12, 10, 2, 2), (24, 20, 4, 4)),
}


@dataclass(frozen=True)
class DecoderConfig(Config):
    channels: int
    upsample_rates: Sequence[int]
    upsample_kernels: Sequence[int]
    block_kernels: Sequence[int]
    block_dilations: Sequence[Sequence[int]]

    def __post_init__(self) -> None:
        lists = (self.upsample_rates, self.upsample_kernels, self.block_kernels, *self.block_dilations)
        if not all(1 <= len(sizes) <= 8 and all(1 <= size <= 64 for size in sizes) for sizes in lists):
            raise ValueError("the decoder's size is out of range")
        for rate, kernel in zip(self.upsample_rates, self.upsample_kernels, strict=True):
            if kernel < rate or (kernel - rate) % 2:
                raise ValueError(f"a kernel of {kernel} cannot upsample by {rate}")

    @classmethod
    def at_rate(cls, rate: int, channels: int, kernels: Sequence[int], dilations: Sequence[int] = DILATIONS) -> Self:
        return cls(channels, UPSAMPLING[rate].rates, UPSAMPLING[rate].kernels, kernels, (dilations,) * len(kernels))

    @property
    def hop(self) -> int:
        return math.prod(self.upsample_rates)

    @property
    def reach(self) -> int:
        """How many frames away a latent can still be heard."""
        shapes = zip(self.block_kernels, self.block_dilations, strict=True)
        in_stacks = max(kernel // 2 * (sum(dilations) + len(dilations)) for kernel, dilations in shapes)
        frames = EDGE_KERNEL // 2 * (1 + 1 / self.hop)
        for index, kernel in enumerate(self.upsample_kernels):
            frames += (kernel / 2 + in_stacks) / math.prod(self.upsample_rates[: index + 1])
        return math.ceil(frames)


class SineSource(nn.Module):
    """tanh(a · (0.1 sin φ where voiced + noise) + b); the noise's σ is 0.003 voiced, 0.1/3 unvoiced."""

    def __init__(self, rate: int, hop: int) -> None:
        super().__init__()
        self.rate, self.hop = rate, hop
        self.drive = nn.Linear(1, 1)
        # A random gain near zero would leave a new decoder deaf to the pitch.
        nn.init.constant_(self.drive.weight, 5.0)
        nn.init.zeros_(self.drive.bias)

    def forward(self, f0: Tensor, start: Tensor, noise: Noise) -> Tensor:
        """Hz [batch, frames] to [batch, 1, frames · hop]."""
        held = f0.float().repeat_interleave(self.hop, dim=1)
        sine = torch.sin(2 * math.pi * running_phase(held, self.rate, start))
        hiss = noise(sine)
        source = torch.where(held > 0, 0.1 * sine + 0.003 * hiss, 0.1 / 3 * hiss)
        return torch.tanh(source * self.drive.weight + self.drive.bias)[:, None]


class ResBlock(nn.Module):
    def __init__(self, channels: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()

        def convolution(dilation: int) -> nn.Module:
            return weight_norm(nn.Conv1d(channels, channels, kernel, dilation=dilation, padding="same"))

        self.dilated = nn.ModuleList(map(convolution, dilations))
        self.plain = nn.ModuleList(convolution(1) for _ in dilations)

    def layers(self) -> list[Any]:
        return [layer for pair in zip(self.dilated, self.plain, strict=True) for layer in pair]

    def forward(self, signal: Tensor) -> Tensor:
        for dilated, plain in zip(self.dilated, self.plain, strict=True):
            signal = signal + plain(leaky_relu(dilated(leaky_relu(signal, SLOPE)), SLOPE))
        return signal


class Stage(nn.Module):
    """Upsample while halving the channels, add the source, then average the residual stacks."""

    def __init__(self, config: DecoderConfig, index: int, pitched: bool) -> None:
        super().__init__()
        channels = config.channels >> (index + 1)
        rate, kernel = config.upsample_rates[index], config.upsample_kernels[index]
        self.upsample = weight_norm(nn.ConvTranspose1d(2 * channels, channels, kernel, rate, (kernel - rate) // 2))
        stride = math.prod(config.upsample_rates[index + 1 :])
        reach = 2 * stride if stride > 1 else 1
        self.from_source = nn.Conv1d(1, channels, reach, stride, (reach - stride + 1) // 2) if pitched else None
        shapes = zip(config.block_kernels, config.block_dilations, strict=True)
        self.stacks = nn.ModuleList(ResBlock(channels, *shape) for shape in shapes)

    def forward(self, signal: Tensor, source: Tensor | None) -> Tensor:
        signal = self.upsample(leaky_relu(signal, SLOPE))
        if self.from_source is not None:
            signal = signal + self.from_source(source)
        first, *others = (stack(signal) for stack in self.stacks)
        return sum(others, first) / len(self.stacks)


class Decoder(nn.Module):
    def __init__(self, config: DecoderConfig, rate: int, latent: int, speaker_width: int, pitched: bool) -> None:
        super().__init__()
        count = len(config.upsample_rates)
        self._hop, self._reach = config.hop, config.reach
        self.source = SineSource(rate, config.hop) if pitched else None
        self.entry = nn.Conv1d(latent, config.channels, EDGE_KERNEL, padding="same")
        self.from_speaker = nn.Conv1d(speaker_width, config.channels, 1)
        self.stages = nn.ModuleList(Stage(config, index, pitched) for index in range(count))
        self.to_audio = nn.Conv1d(config.channels >> count, 1, EDGE_KERNEL, padding="same", bias=False)

    def forward(
        self, latent: Tensor, speaker: Tensor, f0: Tensor, start: Tensor, noise: Noise, wanted: range | None = None
    ) -> Tensor:
        """[batch, latent, frames] to [batch, frames · hop], or just the `wanted` frames of that, at their cost."""
        wanted, hop = wanted or range(latent.shape[2]), self._hop
        first, last = max(wanted.start - self._reach, 0), wanted.stop + self._reach
        source = None if self.source is None else self.source(f0, start, noise)[:, :, first * hop : last * hop]
        signal = self.entry(latent[:, :, first:last]) + self.from_speaker(speaker)
        for stage in self.stages:
            signal = stage(signal, source)
        audio = self.to_audio(leaky_relu(signal, 0.01)).float().tanh()[:, 0]
        return audio[:, (wanted.start - first) * hop : (wanted.stop - first) * hop]
