"""Hybrid Demucs (Défossez, 2021) at 44.1 kHz, for inference.

Two U-Nets, on the waveform and on the complex spectrogram, shrink until both have one vector for every 1,024 samples.
They share the levels below that, and their outputs are added.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

SOURCES = ("drums", "bass", "other", "vocals")
RATE = 44_100

_FFT, _HOP = 4096, 1024
_OUTER_WIDTHS = (48, 96, 192, 384)
_JOINT_WIDTH, _INNER_WIDTH = 768, 1536
_HEADS = _DECAYS = 4
_LSTM_WINDOW = 200
# The published embedding is stored at a tenth of its size, and a fifth of it is added.
_BAND_GAIN = 2.0


class _WindowedLstm(nn.Module):
    """Runs on half-overlapping windows, and takes each frame from the window in which it is most central."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, 2, batch_first=True, bidirectional=True)
        self.linear = nn.Linear(2 * width, width)

    def forward(self, signal: Tensor) -> Tensor:
        frames, hop = signal.shape[2], _LSTM_WINDOW // 2
        if frames <= _LSTM_WINDOW:
            return signal + self.linear(self.lstm(signal.mT)[0]).mT
        windows = functional.pad(signal, (0, -frames % hop + hop)).unfold(2, _LSTM_WINDOW, hop).movedim(1, 3)
        found = self.linear(self.lstm(windows.flatten(0, 1))[0]).unflatten(0, windows.shape[:2])
        places = torch.arange(frames, device=signal.device)
        window = ((places - hop // 2) // hop).clamp_min(0)
        return signal + found[:, window, places - window * hop].mT


class _LocalAttention(nn.Module):
    """Each query chooses how steeply its scores fall with distance, and does not attend to itself."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.content, self.proj = (nn.Conv1d(width, width, 1) for _ in range(4))
        self.query_decay = nn.Conv1d(width, _HEADS * _DECAYS, 1)

    def forward(self, signal: Tensor) -> Tensor:
        query, key, value, decay = (
            layer(signal).unflatten(1, (_HEADS, -1)).mT
            for layer in (self.query, self.key, self.content, self.query_decay)
        )
        places, ranks = (torch.arange(count, device=signal.device) for count in (signal.shape[2], _DECAYS))
        distance = (places[:, None] - places).abs()
        slope = (decay.sigmoid() * (ranks + 1)).sum(-1, keepdim=True) / (2 * math.sqrt(_DECAYS))
        scores = query @ key.mT / math.sqrt(key.shape[-1]) - slope * distance
        attended = scores.masked_fill(distance == 0, -100).softmax(-1) @ value
        return signal + self.proj(attended.mT.flatten(1, 2))


class _Gain(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(width))

    def forward(self, signal: Tensor) -> Tensor:
        return signal * self.scale[:, None]


def _branch(width: int, dilation: int, is_deep: bool) -> nn.Sequential:
    narrow = width // 4
    return nn.Sequential(
        *(nn.Conv1d(width, narrow, 3, padding="same", dilation=dilation), nn.GroupNorm(1, narrow), nn.GELU()),
        *([_WindowedLstm(narrow), _LocalAttention(narrow)] if is_deep else []),
        *(nn.Conv1d(narrow, 2 * width, 1), nn.GroupNorm(1, 2 * width), nn.GLU(1), _Gain(width)),
    )


def _norm(width: int, is_deep: bool) -> nn.Module:
    return nn.GroupNorm(4, width) if is_deep else nn.Identity()


class _Descent(nn.Module):
    """`shrink` strides over the time of [batch, channels, time], or the bands of [batch, channels, bands, time]."""

    def __init__(self, shrink: nn.Conv1d | nn.Conv2d) -> None:
        super().__init__()
        width, is_deep = shrink.out_channels, shrink.out_channels >= _JOINT_WIDTH
        self.shrink, self.first_norm = shrink, _norm(width, is_deep)
        self.branches = nn.ModuleList(_branch(width, dilation, is_deep) for dilation in (1, 2))
        self.gate, self.second_norm = type(shrink)(width, 2 * width, 1), _norm(2 * width, is_deep)

    def forward(self, signal: Tensor, added: Tensor | float = 0.0) -> Tensor:
        signal = functional.gelu(self.first_norm(self.shrink(signal) + added))
        # Every band is a sequence of its own.
        by_band = signal.movedim(1, -2)
        rows = by_band.flatten(0, -3)
        for branch in self.branches:
            rows = rows + branch(rows)
        return functional.glu(self.second_norm(self.gate(rows.view_as(by_band).movedim(-2, 1))), 1)


class _Enlargement(nn.Module):
    """Along the third axis, to `size`. The norm also sees the edges that are then cut off."""

    def __init__(self, enlarge: nn.ConvTranspose1d | nn.ConvTranspose2d, edge: int) -> None:
        super().__init__()
        self.enlarge, self._edge = enlarge, edge
        self.second_norm = _norm(enlarge.out_channels, enlarge.in_channels >= _JOINT_WIDTH)

    def forward(self, signal: Tensor, size: int) -> Tensor:
        return self.second_norm(self.enlarge(signal)).narrow(2, self._edge, size)


class _Ascent(_Enlargement):
    def __init__(self, enlarge: nn.ConvTranspose1d | nn.ConvTranspose2d, edge: int) -> None:
        super().__init__(enlarge, edge)
        width, kind = enlarge.in_channels, nn.Conv2d if isinstance(enlarge, nn.ConvTranspose2d) else nn.Conv1d
        self.gate, self.first_norm = kind(width, 2 * width, 3, padding=1), _norm(2 * width, width >= _JOINT_WIDTH)

    def gated(self, signal: Tensor) -> Tensor:
        return functional.glu(self.first_norm(self.gate(signal)), 1)


def _to_multiple(signal: Tensor, stride: int) -> Tensor:
    return functional.pad(signal, (0, -signal.shape[-1] % stride))


def _standardised(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    spread, centre = torch.std_mean(values, tuple(range(1, values.ndim)), keepdim=True)
    return (values - centre) / (spread + 1e-5), spread, centre


class Demucs(nn.Module):
    """The lists of ascents start at the innermost level."""

    def __init__(self) -> None:
        super().__init__()
        outputs, joint, outer = 2 * len(SOURCES), _JOINT_WIDTH, _OUTER_WIDTHS[::-1]
        self.wave_down = nn.ModuleList(_Descent(nn.Conv1d(*pair, 8, 4, 2)) for pair in pairwise((2, *_OUTER_WIDTHS)))
        self.wave_join = nn.Conv1d(outer[0], joint, 8, 4, 2)
        self.band_down = nn.ModuleList(
            _Descent(nn.Conv2d(*pair, (8, 1), (4, 1), (2, 0))) for pair in pairwise((4, *_OUTER_WIDTHS))
        )
        self.bands = nn.Embedding(_FFT // 8, _OUTER_WIDTHS[0])
        self.joint_down = _Descent(nn.Conv2d(outer[0], joint, (8, 1)))
        self.inner_down = _Descent(nn.Conv1d(joint, _INNER_WIDTH, 4, 2, 1))
        self.inner_up = _Ascent(nn.ConvTranspose1d(_INNER_WIDTH, joint, 4, 2), 1)
        self.joint_up = _Ascent(nn.ConvTranspose2d(joint, outer[0], (8, 1)), 0)
        self.wave_split = _Enlargement(nn.ConvTranspose1d(joint, outer[0], 8, 4), 2)
        self.wave_up = nn.ModuleList(
            _Ascent(nn.ConvTranspose1d(*pair, 8, 4), 2) for pair in pairwise((*outer, outputs))
        )
        self.band_up = nn.ModuleList(
            _Ascent(nn.ConvTranspose2d(*pair, (8, 1), (4, 1)), 2) for pair in pairwise((*outer, 2 * outputs))
        )

    def forward(self, song: Tensor) -> Tensor:
        """Stereo [batch, 2, samples], of a tenth of a second or more, to [batch, sources, 2, samples]."""
        length, margin = song.shape[2], (_FFT - _HOP) // 2
        window = torch.hann_window(_FFT, device=song.device)
        padded = functional.pad(song, (margin, margin + -length % _HOP), "reflect").flatten(0, 1)
        spectrum = torch.stft(padded, _FFT, _HOP, window=window, center=False, normalized=True, return_complex=True)
        image = torch.view_as_real(spectrum[:, :-1]).movedim(3, 1).reshape(len(song), 4, _FFT // 2, -1)
        (wave, wave_spread, wave_centre), (image, spread, centre) = _standardised(song), _standardised(image)
        wave, image = self._unets(wave, image)
        real, imaginary = (image * spread + centre).unflatten(1, (-1, 2)).flatten(0, 1).unbind(1)
        # With the top band and two frames at each end, all silent, as in training.
        spectrum = functional.pad(torch.complex(real, imaginary), (2, 2, 0, 1))
        spectral = torch.istft(spectrum, _FFT, _HOP, window=window, normalized=True)[:, margin : margin + length]
        return (wave * wave_spread + wave_centre + spectral.view_as(wave)).unflatten(1, (len(SOURCES), 2))

    def _unets(self, wave: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        waves, images = [wave], [image]
        for level, (in_time, in_bands) in enumerate(zip(self.wave_down, self.band_down, strict=True)):
            waves.append(in_time(_to_multiple(waves[-1], 4)))
            images.append(in_bands(images[-1]) + (0 if level else _BAND_GAIN * self.bands.weight.T[..., None]))
        joint = self.joint_down(images[-1], self.wave_join(_to_multiple(waves[-1], 4))[:, :, None])
        inner = self.inner_up.gated(self.inner_down(_to_multiple(joint[:, :, 0], 2)))
        joint = self.joint_up.gated(joint + functional.gelu(self.inner_up(inner, joint.shape[3]))[:, :, None])
        wave = self.wave_split(joint[:, :, 0], waves[-1].shape[2])
        image = self.joint_up(joint, images[-1].shape[2])
        return _ascended(wave, self.wave_up, waves), _ascended(image, self.band_up, images)


def _ascended(signal: Tensor, levels: nn.ModuleList, skips: list[Tensor]) -> Tensor:
    for level in levels:
        assert isinstance(level, _Ascent)
        signal = level.gated(functional.gelu(signal) + skips.pop())
        signal = level(signal, skips[-1].shape[2])
    return signal
