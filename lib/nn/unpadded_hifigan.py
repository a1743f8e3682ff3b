"""HiFi-GAN's generator without padding. Every sample comes from true context, so tiles join exactly."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import leaky_relu
from torch.nn.utils.parametrizations import weight_norm

from .hifigan import EDGE_KERNEL, SLOPE, DecoderConfig


def _middle(signal: Tensor, length: int) -> Tensor:
    return signal.narrow(2, (signal.shape[2] - length) // 2, length)


class _Stack(nn.Module):
    """Type 1 adds a dilated and then a plain convolution for each dilation; type 2 only the dilated one."""

    def __init__(self, channels: int, kernel: int, dilations: Sequence[int], block_type: int) -> None:
        super().__init__()
        paths = [(dilation, 1) if block_type == 1 else (dilation,) for dilation in dilations]
        self.reach = kernel // 2 * sum(map(sum, paths))
        self.paths = nn.ModuleList(
            nn.ModuleList(weight_norm(nn.Conv1d(channels, channels, kernel, dilation=step)) for step in path)
            for path in paths
        )

    def forward(self, signal: Tensor) -> Tensor:
        for path in self.paths:
            change = signal
            for layer in path.children():
                change = layer(leaky_relu(change, SLOPE))
            signal = _middle(signal, change.shape[2]) + change
        return signal


class _Stage(nn.Module):
    def __init__(self, config: DecoderConfig, index: int, block_type: int) -> None:
        super().__init__()
        channels = config.channels >> (index + 1)
        rate, kernel = config.upsample_rates[index], config.upsample_kernels[index]
        # A transposed convolution's padding crops: here, every output that lacks one of its inputs.
        self.upsample = weight_norm(nn.ConvTranspose1d(2 * channels, channels, kernel, rate, kernel - rate))
        shapes = zip(config.block_kernels, config.block_dilations, strict=True)
        stacks = [_Stack(channels, *shape, block_type) for shape in shapes]
        self.stacks, self._reaches = nn.ModuleList(stacks), [stack.reach for stack in stacks]
        self.lost = (kernel - rate) // 2 + max(self._reaches)

    def forward(self, signal: Tensor) -> Tensor:
        signal = self.upsample(leaky_relu(signal, SLOPE))
        length = signal.shape[2] - 2 * max(self._reaches)
        pairs = zip(self.stacks, self._reaches, strict=True)
        first, *others = (stack(_middle(signal, length + 2 * reach)) for stack, reach in pairs)
        return sum(others, first) / len(self.stacks)


class UnpaddedHifiGan(nn.Module):
    def __init__(self, config: DecoderConfig, bands: int, block_type: int) -> None:
        super().__init__()
        stages = [_Stage(config, index, block_type) for index in range(len(config.upsample_rates))]
        self.entry = weight_norm(nn.Conv1d(bands, config.channels, EDGE_KERNEL))
        self.stages = nn.ModuleList(stages)
        self.to_audio = weight_norm(nn.Conv1d(config.channels >> len(stages), 1, EDGE_KERNEL))
        lost = EDGE_KERNEL // 2
        for stage, rate in zip(stages, config.upsample_rates, strict=True):
            lost = lost * rate + stage.lost
        self._hop, self.margin = config.hop, math.ceil((lost + EDGE_KERNEL // 2) / config.hop)

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, bands, margin + frames + margin] to [batch, frames · hop]."""
        signal = self.entry(mel)
        for stage in self.stages:
            signal = stage(signal)
        audio = self.to_audio(leaky_relu(signal, 0.01))
        return _middle(audio, (mel.shape[2] - 2 * self.margin) * self._hop)[:, 0].float().tanh()
