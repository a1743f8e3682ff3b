"""RefineGAN (Xu, Zhao and Guo, 2022) as Applio has it from version 3.3: a U-Net that refines a sine at the pitch.

The sine is encoded down to the frame rate, where the latent joins it. Each upsampling stage takes the encoder's
signal at its own rate as a skip connection.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from .excitation import noisy_sine, running_phase
from .hifigan import EDGE_KERNEL, DecoderConfig, ResBlock, reach_in_frames
from .synthesizer import Noise

_SLOPE = 0.2
# The anti-aliasing filter, which is resampy's "kaiser_best": the sinc's zeros on each side, its cutoff relative to
# the new Nyquist frequency, and the Kaiser window's β.
_ZEROS, _CUTOFF, _BETA = 64, 0.9475937167399596, 14.769656459379492


def _convolution(inputs: int, outputs: int, bias: bool = True) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, EDGE_KERNEL, padding="same", bias=bias)


def _leaky(signal: Tensor) -> Tensor:
    return functional.leaky_relu(signal, _SLOPE)


class _Decimation(nn.Module):
    """Low-pass filters each channel, and keeps every `factor`-th sample."""

    taps: Tensor

    def __init__(self, factor: int) -> None:
        super().__init__()
        cutoff = _CUTOFF / factor
        self.factor, self.reach = factor, math.floor(_ZEROS / cutoff)
        times = np.arange(-self.reach, self.reach + 1) * cutoff
        taps = cutoff * np.sinc(times) * np.i0(_BETA * np.sqrt(1 - (times / _ZEROS) ** 2)) / np.i0(_BETA)
        self.register_buffer("taps", torch.from_numpy(taps).float(), persistent=False)

    def forward(self, signal: Tensor) -> Tensor:
        channels = signal.shape[1]
        return functional.conv1d(signal, self.taps.expand(channels, 1, -1), None, self.factor, self.reach, 1, channels)


class _NoisyBlock(nn.Module):
    """A residual block with noise added before and after it, at a learned gain for each channel."""

    def __init__(self, channels: int, block: ResBlock) -> None:
        super().__init__()
        self.gain_before, self.gain_after = (nn.Parameter(torch.full((channels,), 1e-4)) for _ in range(2))
        self.block = block

    def forward(self, signal: Tensor, before: Tensor, after: Tensor) -> Tensor:
        signal = _leaky(torch.addcmul(signal, before.to(signal), self.gain_before[:, None].to(signal)))
        signal = self.block(signal, signal.shape[2])
        return _leaky(torch.addcmul(signal, after.to(signal), self.gain_after[:, None].to(signal)))


class _Stage(nn.Module):
    """Interpolate, take in the skip connection while halving the channels, then average the noisy blocks."""

    def __init__(self, config: DecoderConfig, index: int) -> None:
        super().__init__()
        self.rate, channels = config.upsample_rates[index], config.channels >> (index + 1)
        self.merge = _convolution(2 * channels + channels // 2, channels)
        shapes = zip(config.block_kernels, config.block_dilations, strict=True)
        blocks = [ResBlock(channels, *shape, padded=True, slope=_SLOPE) for shape in shapes]
        self.blocks = nn.ModuleList(_NoisyBlock(channels, block) for block in blocks)
        self.reach = self.rate + EDGE_KERNEL // 2 + max(block.reach for block in blocks)

    def forward(self, signal: Tensor, skip: Tensor, part: slice, noise: Noise) -> Tensor:
        """`signal` covers only the `part` of `skip`'s samples."""
        signal = functional.interpolate(_leaky(signal), scale_factor=self.rate, mode="linear")
        signal = self.merge(torch.cat([signal, skip[:, :, part]], dim=1))
        # Separate draws would come to 20 million values a second. White noise is independent of its own shifts,
        # so one draw serves, shifted for each use.
        drawn, uses = noise(signal.new_empty(*signal.shape[:2], skip.shape[2])).to(signal), 2 * len(self.blocks)
        shifted = (drawn.roll(use * skip.shape[2] // uses, 2)[:, :, part] for use in range(uses))
        first, *others = (block(signal, next(shifted), next(shifted)) for block in self.blocks)
        return sum(others, first) / len(self.blocks)


class RefineGan(nn.Module):
    """It has no transposed convolutions, so `config.upsample_kernels` play no part."""

    def __init__(self, config: DecoderConfig, latent: int, speaker_width: int, pitched: bool) -> None:
        super().__init__()
        count, half = len(config.upsample_rates), config.channels // 2
        widths = [half >> level for level in range(count, 0, -1)]
        self.drive = nn.Linear(1, 1, bias=False)
        self.from_source = weight_norm(_convolution(1, widths[0]))
        self.decimations = nn.ModuleList(map(_Decimation, reversed(config.upsample_rates)))
        self.encoder = nn.ModuleList(weight_norm(_convolution(width, 2 * width)) for width in widths)
        self.entry = weight_norm(_convolution(latent, half))
        self.from_speaker = nn.Conv1d(speaker_width, half, 1)
        self.stages = nn.ModuleList(_Stage(config, index) for index in range(count))
        self.to_audio = weight_norm(_convolution(config.channels >> count, 1, bias=False))
        self._rate, self._hop, self._reach = config.sample_rate, config.hop, reach_in_frames(self.stages, config)

    def _encode(self, f0: Tensor, start: Tensor, noise: Noise) -> list[Tensor]:
        """The sine at each rate, from the audio's down to the frames'.

        At a frame's centre, the interpolated pitch has run through as many cycles as the held pitch that `start`
        is summed from, so tiles agree in phase.
        """
        f0 = functional.interpolate(f0.float()[:, None], f0.shape[1] * self._hop, mode="linear")
        sine = noisy_sine(running_phase(f0[:, 0] / self._rate, 1, start)[:, None], f0 > 0, noise)
        signal, skips = self.from_source(torch.tanh(sine * self.drive.weight)), []
        for decimate, layer in zip(self.decimations, self.encoder, strict=True):
            skips.append(_leaky(signal))
            signal = layer(decimate(skips[-1]))
        return [*skips, signal]

    def forward(
        self, latent: Tensor, speaker: Tensor, f0: Tensor, start: Tensor, noise: Noise, wanted: range | None = None
    ) -> Tensor:
        frames, hop = latent.shape[2], self._hop
        wanted = wanted or range(frames)
        first, last = max(wanted.start - self._reach, 0), wanted.stop + self._reach
        # The encoder is cheap, and its filters reach 80 frames, so it takes them all.
        *skips, encoded = self._encode(f0, start, noise)
        signal = self.entry(latent[:, :, first:last]) + self.from_speaker(speaker)
        signal = torch.cat([signal, encoded[:, :, first:last]], dim=1)
        for stage, skip in zip(self.stages, reversed(skips), strict=True):
            per_frame = skip.shape[2] // frames
            signal = stage(signal, skip, slice(first * per_frame, last * per_frame), noise)
        audio = self.to_audio(_leaky(signal)).float().tanh()
        return audio[:, 0, (wanted.start - first) * hop : (wanted.stop - first) * hop]
