"""Taking out noise with UL-UNAS, which clears it from between the harmonics too."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..audio.level import SILENT_PEAK, speech_rms
from ..audio.sound import Samples
from ..core.devices import full_precision, inferring, moved_together
from ..core.files import file_sha256
from ..core.host import Host
from ..core.published import ModelMissing, WebFile, mention_if_unpinned, obtain, opening
from ..core.tensor_files import read_checkpoint
from ..core.weights import Renaming, load_network, tensors_in
from ..features.filters import moving_mean
from ..nn.ul_unas import FFT, HOP, UlUnas
from .frames import RATE

DENOISER_FILE = WebFile(
    "separators",
    "ul-unas.tar",
    "https://raw.githubusercontent.com/Xiaobin-Rong/ul-unas/00f7c700da43d38347f30a6ccebd86fcbc798e07/checkpoints/"
    "model_trained_on_dns3.tar",
    2_284_926,
    "9a0656bf8e88d36865792d3065fed9bc33d5ab85e11ae3a1ae085b928fdb49a8",
)
NAMES: Renaming = (
    (r"^pool", "erb.erb_fc"),
    (r"^unpool", "erb.ierb_fc"),
    (r"^down", "encoder.en_convs"),
    (r"^up", "decoder.de_convs"),
    *((rf"^middle\.{number}\.", f"dpgrnn.{number // 2}.{'inter' if number % 2 else 'intra'}_") for number in range(4)),
    (r"_rnn(\d)", r"_rnn.rnn\1"),
    *(
        (rf"(full|depthwise)\.{part}\.", rf"\1.{place}.")
        for place, part in enumerate(("conv", "norm", "activation", "gate"), 1)
    ),
    (r"\.conv\.", ".0."),
    (r"\.norm\.", ".1."),
    (r"\.(activation|gate)\.", ".2."),
    ("full", "ops"),
    ("depthwise", "dconv"),
    ("mix", "pconv"),
    ("widen", "pconv1"),
    ("project", "pconv2"),
    ("in_time", "ta_gru"),
    ("to_channels", "ta_fc"),
    ("in_bands", "fa.gru"),
    ("to_bands", "fa.fc"),
    ("scale$", "affine_weight"),
    ("offset$", "affine_bias"),
    ("slope$", "slope_weight"),
)
# The network hears absolute levels, and this is a usual one.
_RMS = 0.05
_MASKED = "the built-in mask turns noise down, and leaves much more of it"
# In bins. Every recording of a voice fills these two bands, even a telephone's.
_LOW_BAND = slice(13, 32)
_MIDDLE_BAND = slice(48, 88)
# A bin under the low band is empty at this level, relative to that band.
_EMPTY_BOTTOM_DB = -22
# Any other bin is empty at this level, relative to the middle band.
_EMPTY_TOP_DB = -35
_TOP_FILL_DB = -8
_SMOOTHED_FRAMES = 15


def _spectrum_of(audio: Tensor) -> Tensor:
    # Padded, or the last samples would lie under the very end of a window.
    padded, window = functional.pad(audio, (0, HOP)), torch.hann_window(FFT, device=audio.device)
    return torch.stft(padded, FFT, HOP, window=window, pad_mode="constant", return_complex=True)


def denoised(channels: Tensor, mask: Tensor) -> Tensor:
    """[channels, samples], all under one mask."""
    window = torch.hann_window(FFT, device=channels.device)
    return torch.istft(_spectrum_of(channels) * mask, FFT, HOP, window=window, length=channels.shape[1])


def _with_empty_bands_filled(magnitudes: Tensor, noise: Tensor) -> Tensor:
    """[bins, frames]. UL-UNAS masks everything, the voice too, once a band is empty, as in a telephone call. So it is
    shown `noise` there, which rises and falls with a band that is not empty. A constant floor is not enough."""
    levels = 20 * (magnitudes + 1e-9).log10()
    smoothed = moving_mean(levels, _SMOOTHED_FRAMES)
    is_bottom = torch.arange(len(levels), device=levels.device)[:, None] < _LOW_BAND.start
    limits = torch.where(
        is_bottom, smoothed[_LOW_BAND].mean(0) + _EMPTY_BOTTOM_DB, smoothed[_MIDDLE_BAND].mean(0) + _EMPTY_TOP_DB
    )
    fill_db = torch.where(is_bottom, levels[_LOW_BAND].mean(0), levels[_MIDDLE_BAND].mean(0) + _TOP_FILL_DB)
    fill = 10 ** (fill_db / 10) * noise[: levels.numel()].view(levels.shape)
    return (magnitudes.square() + fill * (smoothed < limits)).sqrt()


class Denoiser:
    def __init__(self, host: Host) -> None:
        self._host, self._weights = host, obtain(host, DENOISER_FILE)
        self.cache_name = f"ul-unas-{file_sha256(self._weights)[:12]}"

    def masks(self, tiles: Sequence[Samples]) -> list[Tensor]:
        """For each tile of mono audio at 16 kHz, [bins, frames] on the device. `denoised` applies it."""
        host = self._host
        network = host.resident(self.cache_name, "the denoiser", self._build)
        levelled = [mono * (_RMS / max(speech_rms(mono, RATE), SILENT_PEAK)) for mono in tiles]
        # The power in a bin of noise has an exponential distribution.
        powers = np.random.default_rng(0).exponential(size=(FFT // 2 + 1) * (max(map(len, tiles)) // HOP + 2))
        noise, *audio = moved_together([torch.from_numpy(one).float() for one in (powers, *levelled)], host.device)
        with inferring(), full_precision(host.device):
            return [network(_with_empty_bands_filled(_spectrum_of(mono).abs(), noise).T).T for mono in audio]

    def _build(self) -> UlUnas:
        fault = f"{self._weights} is not UL-UNAS: {{}}. Delete it, and Menura will download the right file."
        with opening(self._weights, DENOISER_FILE.sha256) as pinned:
            stored = tensors_in(read_checkpoint(self._weights, pinned).get("model"))
            network = load_network(UlUnas, stored, fault, NAMES, pinned)
        mention_if_unpinned(self._host, DENOISER_FILE, self._weights)
        return network


def find_denoiser(host: Host, otherwise: str = _MASKED) -> Denoiser | None:
    """None if it cannot be downloaded, with a notice of what happens `otherwise`."""
    try:
        obtain(host, DENOISER_FILE, optional=True)
        return Denoiser(host)
    except ModelMissing as error:
        host.notify(f"Without the denoiser, {otherwise}. {error}")
        return None
