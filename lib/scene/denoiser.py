"""Taking out noise with UL-UNAS, which clears it from between the harmonics too."""

import numpy as np
import torch
from torch import Tensor

from ..audio.level import SILENT_PEAK, speech_rms
from ..audio.sound import Samples
from ..core.devices import full_precision, inferring
from ..core.files import file_sha256
from ..core.host import Host
from ..core.published import ModelMissing, WebFile, mention_if_unpinned, obtain, opening
from ..core.tensor_files import read_checkpoint
from ..core.weights import Renaming, load_network, tensors_in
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


class Denoiser:
    def __init__(self, host: Host) -> None:
        self._host, self._weights = host, obtain(host, DENOISER_FILE)
        self.cache_name = f"ul-unas-{file_sha256(self._weights)[:12]}"

    def __call__(self, channels: Samples, weights: Samples, floor: float) -> Samples:
        """[channels, samples] at 16 kHz, all under one mask of at least `floor`. `weights` mix them to mono."""
        host, window, mono = self._host, torch.hann_window(FFT), weights @ channels
        network = host.resident(self.cache_name, "the denoiser", self._build)

        def spectrum_of(samples: Samples) -> Tensor:
            audio = torch.tensor(samples, dtype=torch.float32)
            return torch.stft(audio, FFT, HOP, window=window, pad_mode="constant", return_complex=True)

        # The last samples would lie under the very end of a window.
        padded = ((0, 0), (0, HOP))
        magnitudes = spectrum_of(np.pad(mono, padded[1])).abs() * (_RMS / max(speech_rms(mono, RATE), SILENT_PEAK))
        with inferring(), full_precision(host.device):
            mask = network(magnitudes.T.to(host.device)).T.cpu().clamp_min(floor)
        masked = spectrum_of(np.pad(channels, padded)) * mask
        return torch.istft(masked, FFT, HOP, window=window, length=len(mono)).numpy()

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
        return Denoiser(host)
    except ModelMissing as error:
        host.notify(f"Without the denoiser, {otherwise}. {error}")
        return None
