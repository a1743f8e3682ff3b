"""How finely a model shapes its sound, and its losses look at it, at each sample rate."""

from typing import Any, NamedTuple

from ..audio.spectra import MelConfig


class Resolution(NamedTuple):
    envelope_bands: int
    finest_fft: int


RESOLUTIONS = {
    16_000: Resolution(80, 1024),
    24_000: Resolution(96, 1536),
    32_000: Resolution(104, 2048),
    40_000: Resolution(112, 2560),
    48_000: Resolution(120, 3072),
}


def light_discriminator(rate: int, preset: str) -> dict[str, Any]:
    """A MultiResolutionDiscriminator's arguments: windows of 16 and 32 ms. With longer ones it barely learns."""
    finest = RESOLUTIONS[rate].finest_fft
    return {"ffts": [finest // 4, finest // 2], "width": 12 if preset == "small" else 32}


def mel_resolutions(rate: int) -> list[MelConfig]:
    """Windows of 16, 32 and 64 ms."""
    finest = RESOLUTIONS[rate].finest_fft
    return [MelConfig(rate, finest // scale, finest // scale // 4, 128 // scale) for scale in (4, 2, 1)]
