"""Discriminators: VITS's and HiFi-GAN's on the waveform, and light ones on its spectrogram."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm, weight_norm

from ..audio.spectra import scaled_log_magnitudes
from .resolution_discriminator import RESOLUTIONS, ResolutionDiscriminator

# Every layer's output for one discriminator; the last is its score.
FeatureMaps = list[Tensor]


@dataclass(frozen=True)
class DiscriminatorConfig:
    periods: Sequence[int] = (2, 3, 5, 7, 11, 17, 23, 37)
    period_channels: Sequence[int] = (32, 128, 512, 1024, 1024)
    scale_channels: Sequence[int] = (16, 64, 256, 1024, 1024, 1024)
    resolution_channels: int = 0


class _Discriminator(nn.Module):
    def __init__(self, layers: Sequence[nn.Module], score: nn.Module, normed: Callable = weight_norm) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(normed, layers))
        self.score = normed(score)

    def feature_maps(self, signal: Tensor) -> FeatureMaps:
        outputs = [signal]
        for layer in self.layers:
            outputs.append(functional.leaky_relu(layer(outputs[-1]), 0.1))
        return [*outputs[1:], self.score(outputs[-1])]


class _Ensemble(nn.Module):
    def __init__(self, *members: nn.Module) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, audio: Tensor) -> list[FeatureMaps]:
        """`audio` is [batch, samples]."""
        return [member(audio) for member in self.members]


class ScaleDiscriminator(_Discriminator):
    def __init__(self, channels: Sequence[int]) -> None:
        strided = [
            nn.Conv1d(narrow, wide, 41, stride=4, padding=20, groups=narrow // 4)
            for narrow, wide in pairwise(channels[:-1])
        ]
        first = nn.Conv1d(1, channels[0], 15, padding=7)
        last = nn.Conv1d(channels[-2], channels[-1], 5, padding=2)
        super().__init__([first, *strided, last], nn.Conv1d(channels[-1], 1, 3, padding=1))

    def forward(self, audio: Tensor) -> FeatureMaps:
        return self.feature_maps(audio[:, None])


class PeriodDiscriminator(_Discriminator):
    """Folds the signal into `period` columns and convolves down each."""

    def __init__(self, period: int, channels: Sequence[int]) -> None:
        strides = [3] * (len(channels) - 1) + [1]
        layers = [
            nn.Conv2d(narrow, wide, (5, 1), (stride, 1), (2, 0))
            for (narrow, wide), stride in zip(pairwise([1, *channels]), strides, strict=True)
        ]
        super().__init__(layers, nn.Conv2d(channels[-1], 1, (3, 1), padding=(1, 0)))
        self.period = period

    def forward(self, audio: Tensor) -> FeatureMaps:
        whole_rows = functional.pad(audio[:, None], (0, -audio.shape[1] % self.period), mode="reflect")
        return self.feature_maps(whole_rows.unflatten(2, (-1, self.period)))


class MultiPeriodDiscriminator(_Ensemble):
    def __init__(self, config: DiscriminatorConfig) -> None:
        periodic = [PeriodDiscriminator(period, config.period_channels) for period in config.periods]
        super().__init__(ScaleDiscriminator(config.scale_channels), *periodic)
        if width := config.resolution_channels:
            self.members.extend(ResolutionDiscriminator(*resolution, width) for resolution in RESOLUTIONS)


class PooledScaleDiscriminator(_Discriminator):
    """HiFi-GAN's, on the signal halved in rate `halvings` times. Its widest layer has 8 · `width`."""

    def __init__(self, halvings: int, width: int) -> None:
        channels = pairwise([1, *(width * times for times in (1, 1, 2, 4, 8, 8, 8))])
        shapes = zip(
            channels, (15, 41, 41, 41, 41, 41, 5), (1, 2, 2, 4, 4, 1, 1), (1, 4, 16, 16, 16, 16, 1), strict=True
        )
        layers = [nn.Conv1d(*sizes, taps, stride, taps // 2, groups=groups) for sizes, taps, stride, groups in shapes]
        super().__init__(layers, nn.Conv1d(8 * width, 1, 3, padding=1), weight_norm if halvings else spectral_norm)
        self.halvings = halvings

    def forward(self, audio: Tensor) -> FeatureMaps:
        signal = audio[:, None]
        for _ in range(self.halvings):
            signal = functional.avg_pool1d(signal, 4, 2, padding=2)
        return self.feature_maps(signal)


class HifiGanDiscriminator(_Ensemble):
    def __init__(self, period_channels: Sequence[int], scale_width: int) -> None:
        periodic = [PeriodDiscriminator(period, period_channels) for period in (2, 3, 5, 7, 11)]
        super().__init__(*periodic, *(PooledScaleDiscriminator(halvings, scale_width) for halvings in range(3)))


class SpectrogramDiscriminator(_Discriminator):
    """Looks at a log spectrogram as a picture. It is cheap enough for a CPU, and sharing its filters over
    frequency lets it learn within a few hundred steps."""

    def __init__(self, fft: int, width: int) -> None:
        layers = [
            nn.Conv2d(1, width, (3, 5), stride=(1, 2), padding=(1, 2)),
            nn.Conv2d(width, width, 3, stride=2, padding=1),
            nn.Conv2d(width, 2 * width, 3, stride=2, padding=1),
        ]
        super().__init__(layers, nn.Conv2d(2 * width, 1, 3, padding=1))
        self.fft = fft

    def forward(self, audio: Tensor) -> FeatureMaps:
        picture = scaled_log_magnitudes(audio, self.fft, self.fft // 2).mT[:, None]
        return self.feature_maps(picture.contiguous(memory_format=torch.channels_last))


class MultiResolutionDiscriminator(_Ensemble):
    def __init__(self, ffts: Sequence[int], width: int) -> None:
        super().__init__(*(SpectrogramDiscriminator(fft, width) for fft in ffts))
