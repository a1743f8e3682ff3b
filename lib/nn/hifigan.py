"""HiFi-GAN's generator. A VITS decodes with it, optionally driven by a sine at the pitch (a neural source filter).
Without padding it decodes a mel spectrogram: every sample then comes from true context, so tiles join exactly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu
from torch.nn.utils.parametrizations import weight_norm

from ..audio.sound import FRAME_RATE
from ..core.settings import Config
from .excitation import noisy_sine, running_phase
from .synthesizer import Noise

SLOPE = 0.1
EDGE_KERNEL = 7
DILATIONS = (1, 3, 5)
# By sample rate, the stages' rates and kernels. From 32 kHz, as RVC WebUI's version 2 has them.
UPSAMPLING = {
    16_000: ((5, 4, 4, 2), (11, 8, 8, 4)),
    24_000: ((6, 5, 4, 2), (12, 11, 8, 4)),
    32_000: ((10, 8, 2, 2), (20, 16, 4, 4)),
    40_000: ((10, 10, 2, 2), (16, 16, 4, 4)),
    48_000: ((12, 10, 2, 2), (24, 20, 4, 4)),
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
        return cls(channels, *UPSAMPLING[rate], kernels, (dilations,) * len(kernels))

    @property
    def hop(self) -> int:
        return math.prod(self.upsample_rates)

    @property
    def sample_rate(self) -> int:
        return self.hop * FRAME_RATE


def _middle(signal: Tensor, length: int) -> Tensor:
    return signal if length == signal.shape[2] else signal.narrow(2, (signal.shape[2] - length) // 2, length)


def _narrowed(signal: Tensor, frames: range, kept: range) -> Tensor:
    """The `kept` frames of a signal that spans `frames`, at any rate."""
    hop = signal.shape[2] // len(frames)
    return signal if kept == frames else signal.narrow(2, (kept.start - frames.start) * hop, len(kept) * hop)


class ResBlock(nn.Module):
    """A residual branch for each dilation: a dilated convolution and, in type 1, then a plain one."""

    def __init__(
        self, channels: int, kernel: int, dilations: Sequence[int], padded: bool, kind: int = 1, slope: float = SLOPE
    ) -> None:
        super().__init__()
        branches = [(dilation, 1) if kind == 1 else (dilation,) for dilation in dilations]
        self.padded, self.slope, self.reach = padded, slope, kernel // 2 * sum(map(sum, branches))
        shape = (channels, channels, kernel, 1, "same" if padded else 0)

        def layers(steps: Sequence[int]) -> nn.ModuleList:
            return nn.ModuleList(weight_norm(nn.Conv1d(*shape, dilation=step)) for step in steps)

        # Stored models group the same layers in these two ways.
        if padded:
            self.dilated, self.plain = map(layers, zip(*branches, strict=True))
        else:
            self.paths = nn.ModuleList(map(layers, branches))

    def branches(self) -> list[Any]:
        return list(zip(self.dilated, self.plain, strict=True) if self.padded else self.paths)

    def forward(self, signal: Tensor, length: int) -> Tensor:
        """The middle `length` samples of the result."""
        signal = signal if self.padded else _middle(signal, length + 2 * self.reach)
        for branch in self.branches():
            change = signal
            for layer in branch:
                change = layer(leaky_relu(change, self.slope))
            signal = _middle(signal, change.shape[2]) + change
        return signal


class Stage(nn.Module):
    """Upsample while halving the channels, add the source, then average the residual blocks."""

    stacks: Any

    def __init__(self, config: DecoderConfig, index: int, pitched: bool, padded: bool, block_type: int = 1) -> None:
        super().__init__()
        channels = config.channels >> (index + 1)
        rate, kernel = config.upsample_rates[index], config.upsample_kernels[index]
        # A transposed convolution's padding crops: for true context, every output that lacks one of its inputs.
        crop = (kernel - rate) // 2 if padded else kernel - rate
        self.upsample = weight_norm(nn.ConvTranspose1d(2 * channels, channels, kernel, rate, crop))
        stride = math.prod(config.upsample_rates[index + 1 :])
        taps = 2 * stride if stride > 1 else 1
        self.from_source = nn.Conv1d(1, channels, taps, stride, (taps - stride + 1) // 2) if pitched else None
        shapes = zip(config.block_kernels, config.block_dilations, strict=True)
        blocks = [ResBlock(channels, *shape, padded, block_type) for shape in shapes]
        self.stacks, self.padded, self.block_reach = nn.ModuleList(blocks), padded, max(one.reach for one in blocks)
        self.reach = (kernel if padded else kernel - rate) / 2 + self.block_reach

    def forward(self, signal: Tensor, source: Tensor | None) -> Tensor:
        signal = self.upsample(leaky_relu(signal, SLOPE))
        if self.from_source is not None:
            signal = signal + self.from_source(source)
        length = signal.shape[2] - (0 if self.padded else 2 * self.block_reach)
        first, *others = (block(signal, length) for block in self.stacks)
        return sum(others, first) / len(self.stacks)


def reach_in_frames(stages: nn.ModuleList, config: DecoderConfig, start: int = 0) -> int:
    """How far an input frame acts, through an edge convolution at each end and stages with a `reach` in samples.
    With a `start`, how far that stage's input does."""
    samples: Any = 0 if start else EDGE_KERNEL // 2
    for stage, rate in zip(stages[start:], config.upsample_rates[start:], strict=True):
        samples = samples * rate + stage.reach
    return math.ceil((samples + EDGE_KERNEL // 2) / config.hop)


class HifiGan(nn.Module):
    stages: nn.ModuleList
    to_audio: nn.Module

    def finished(self, signal: Tensor) -> Tensor:
        return self.to_audio(leaky_relu(signal, 0.01)).float()


class SineSource(nn.Module):
    """tanh(a · noisy sine + b)."""

    def __init__(self, rate: int) -> None:
        super().__init__()
        self.rate, self.drive = rate, nn.Linear(1, 1)
        # With a random gain near zero, a new decoder would ignore the pitch.
        nn.init.constant_(self.drive.weight, 5.0)
        nn.init.zeros_(self.drive.bias)

    def forward(self, f0: Tensor, start: Tensor, noise: Noise) -> Tensor:
        """Hz [batch, frames] to [batch, 1, frames · hop]."""
        held = f0.float().repeat_interleave(self.rate // FRAME_RATE, dim=1)
        sine = noisy_sine(running_phase(held, self.rate, start), held > 0, noise)
        return torch.tanh(sine * self.drive.weight + self.drive.bias)[:, None]


class HifiGanDecoder(HifiGan):
    def __init__(self, config: DecoderConfig, latent: int, speaker_width: int, pitched: bool) -> None:
        super().__init__()
        count = len(config.upsample_rates)
        self.source: nn.Module | None = SineSource(config.sample_rate) if pitched else None
        self.entry = nn.Conv1d(latent, config.channels, EDGE_KERNEL, padding="same")
        self.from_speaker = nn.Conv1d(speaker_width, config.channels, 1)
        self.stages = nn.ModuleList(Stage(config, index, pitched, padded=True) for index in range(count))
        self.to_audio = nn.Conv1d(config.channels >> count, 1, EDGE_KERNEL, padding="same", bias=False)
        self._reaches = [reach_in_frames(self.stages, config, index) for index in range(count)]

    def forward(
        self, latent: Tensor, speaker: Tensor, f0: Tensor, start: Tensor, noise: Noise, wanted: range | None = None
    ) -> Tensor:
        whole = range(latent.shape[2])
        wanted, source = wanted or whole, None if self.source is None else self.source(f0, start, noise)
        # The dearest stages are the later ones, which need the least context.
        spans = [whole[max(wanted.start - reach, 0) : wanted.stop + reach] for reach in self._reaches]
        signal = self.entry(_narrowed(latent, whole, spans[0])) + self.from_speaker(speaker)
        for stage, (span, later) in zip(self.stages, pairwise([*spans, spans[-1]]), strict=True):
            signal = _narrowed(stage(signal, None if source is None else _narrowed(source, whole, span)), span, later)
        return _narrowed(self.finished(signal).tanh(), spans[-1], wanted)[:, 0]


class UnpaddedHifiGan(HifiGan):
    def __init__(self, config: DecoderConfig, bands: int, block_type: int) -> None:
        super().__init__()
        count = len(config.upsample_rates)
        stages = nn.ModuleList(Stage(config, index, False, False, block_type) for index in range(count))
        self.entry, self.stages = weight_norm(nn.Conv1d(bands, config.channels, EDGE_KERNEL)), stages
        self.to_audio = weight_norm(nn.Conv1d(config.channels >> count, 1, EDGE_KERNEL))
        self._hop, self.margin = config.hop, reach_in_frames(stages, config)

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, bands, margin + frames + margin] to [batch, frames · hop]."""
        signal = self.entry(mel)
        for stage in self.stages:
            signal = stage(signal, None)
        return _middle(self.finished(signal), (mel.shape[2] - 2 * self.margin) * self._hop)[:, 0].tanh()
