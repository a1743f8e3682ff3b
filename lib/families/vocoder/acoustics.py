"""Sound as a vocoder takes it, and as the models before a vocoder predict it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...audio.sound import FRAME_RATE
from ...audio.spectra import MelConfig
from ...core.settings import Config

PROSODY_CHANNELS = 2
# Speech strays about a third of an octave from its median.
_PER_OCTAVE = 3
_OCTAVES_AT_MOST = 3


def mel_config(rate: int, bands: int) -> MelConfig:
    """Windows of 40 ms every 10 ms, over the whole band."""
    return MelConfig(rate, 4 * rate // FRAME_RATE, rate // FRAME_RATE, bands)


@dataclass(frozen=True)
class Acoustics:
    """mel [batch, frames, bands] is a log-mel; f0 in Hz, never 0, and voiced, 1 or 0, are [batch, frames]."""

    mel: Tensor
    f0: Tensor
    voiced: Tensor

    def between(self, start: int, stop: int) -> "Acoustics":
        return Acoustics(self.mel[:, start:stop], self.f0[:, start:stop], self.voiced[:, start:stop])

    def to(self, device: torch.device) -> "Acoustics":
        return Acoustics(self.mel.to(device), self.f0.to(device), self.voiced.to(device))


@dataclass(frozen=True)
class AcousticScale(Config):
    """A dataset's mean of each band, the spread around those, and its median pitch in Hz."""

    mel: MelConfig
    centre: Sequence[float]
    spread: float
    pitch: int

    def __post_init__(self) -> None:
        if len(self.centre) != self.mel.bands or not (self.spread > 0 and self.pitch > 0):
            raise ValueError("its scale does not fit its mel bands")

    @property
    def channels(self) -> int:
        return self.mel.bands + PROSODY_CHANNELS


class AcousticCoder(nn.Module):
    """Acoustics as one tensor [batch, frames, bands + 2] of about unit spread, with pitch and voicing last."""

    centre: Tensor

    def __init__(self, scale: AcousticScale) -> None:
        super().__init__()
        self.scale = scale
        self.register_buffer("centre", torch.tensor(scale.centre, device="cpu").float(), persistent=False)

    def prosody(self, f0: Tensor, voiced: Tensor) -> Tensor:
        return torch.stack([_PER_OCTAVE * torch.log2(f0 / self.scale.pitch), 2 * voiced - 1], dim=-1)

    def pack(self, sound: Acoustics) -> Tensor:
        return torch.cat([(sound.mel - self.centre) / self.scale.spread, self.prosody(sound.f0, sound.voiced)], dim=-1)

    def unpack(self, packed: Tensor) -> Acoustics:
        packed = packed.float()
        octaves = (packed[..., -2] / _PER_OCTAVE).clamp(-_OCTAVES_AT_MOST, _OCTAVES_AT_MOST)
        mel = packed[..., :-PROSODY_CHANNELS] * self.scale.spread + self.centre
        return Acoustics(mel, self.scale.pitch * 2**octaves, (packed[..., -1] > 0).float())
