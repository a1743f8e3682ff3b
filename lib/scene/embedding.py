"""Speaker embeddings for telling people apart, from CAM++.

It never trains a voice or picks a checkpoint, so it can also judge one.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..audio.sound import Samples
from ..core.devices import full_precision, inferring, to_device
from ..core.errors import require
from ..core.host import Host
from ..core.published import ModelMissing, WebFile, obtain, opening
from ..core.tensor_files import read_checkpoint
from ..core.weights import load_network, tensors_in
from ..nn.campplus import BANDS, PUBLISHED_NAMES, CamPlusPlus
from .frames import RATE

CAMPPLUS_FILE = WebFile(
    "encoders",
    "campplus_cn_en_common.pt",
    "https://modelscope.cn/api/v1/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/repo"
    "?Revision=v1.0.0&FilePath=campplus_cn_en_common.pt",
    28_044_640,
    "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199",
)
# Kaldi's filter bank.
_WINDOW = 400
_HOP = 160
_FFT = 512
_PRE_EMPHASIS = 0.97
_LOWEST_HZ = 20
# Povey's window is Hann's to this power.
_WINDOW_POWER = 0.85
# So that the floor under the logarithm is as far under a quiet clip as under a loud one.
_RMS = 0.05
# A clip is repeated up to a multiple of this, so that the network meets few shapes.
_LENGTH_STEP = 50
_BATCH = 32
# CAM++ takes bands less their means. A syllable's own means are mostly its vowel, so those of the speech around it
# count as so many frames.
_CONTEXT_FRAMES = 100


def missing_embedder(host: Host) -> str | None:
    """Why people cannot be told apart, for a job that can go on without. None if they can."""
    try:
        obtain(host, CAMPPLUS_FILE, optional=True)
    except ModelMissing as error:
        return str(error)
    return None


class SpeakerEmbedder:
    def __init__(self, host: Host) -> None:
        try:
            self._host, self._weights = host, obtain(host, CAMPPLUS_FILE)
        except ModelMissing as error:
            raise ModelMissing(f"People cannot be told apart without the model CAM++. {error}") from error
        triangles = require("transformers.audio_utils").mel_filter_bank(
            _FFT // 2 + 1, BANDS, _LOWEST_HZ, RATE / 2, RATE, mel_scale="kaldi", triangularize_in_mel_space=True
        )
        self._filters = torch.from_numpy(triangles).float()
        self._window = torch.hann_window(_WINDOW, periodic=False) ** _WINDOW_POWER

    def __call__(self, clips: Sequence[Samples]) -> NDArray[np.float32]:
        """Mono clips at 16 kHz, from about a minute of one recording, to unit vectors, [clips, 192]."""
        spectra = list(map(self.log_bands, clips))
        context = torch.cat(spectra).mean(0)
        inputs = [_as_input(bands, context) for bands in spectra]
        network = self._host.resident("campplus", "the speaker model CAM++", self._build)
        # By length, and all to the device at once.
        order, found = np.argsort(list(map(len, inputs)), kind="stable"), list[Tensor]()
        rows = to_device(torch.cat([inputs[number] for number in order]), self._host.device)
        counts = sorted(Counter(map(len, inputs)).items())
        with inferring(), full_precision(self._host.device):
            for (length, count), alike in zip(counts, rows.split([length * n for length, n in counts]), strict=True):
                found += map(network, alike.view(count, length, BANDS).split(_BATCH))
        return torch.cat(found).cpu().numpy()[order.argsort()]

    def log_bands(self, clip: Samples) -> Tensor:
        """[frames, 80]"""
        samples = torch.from_numpy(np.pad(clip, (0, max(_WINDOW - len(clip), 0))))
        frames = (samples * _RMS / samples.std().clamp_min(1e-9)).unfold(0, _WINDOW, _HOP)
        frames = frames - frames.mean(1, keepdim=True)
        frames = frames - _PRE_EMPHASIS * torch.cat([frames[:, :1], frames[:, :-1]], 1)
        power = torch.fft.rfft(frames * self._window, _FFT).abs().square()
        return (power @ self._filters).clamp_min(torch.finfo().eps).log()

    def _build(self) -> CamPlusPlus:
        fault = f"{self._weights} is not CAM++: {{}}. Delete it, and Menura will download the right file."
        with opening(self._weights, CAMPPLUS_FILE.sha256) as pinned:
            tensors = tensors_in(read_checkpoint(self._weights, pinned), PUBLISHED_NAMES)
            return load_network(CamPlusPlus, tensors, fault, pinned=pinned)


def _as_input(bands: Tensor, context: Tensor) -> Tensor:
    means = (bands.sum(0) + _CONTEXT_FRAMES * context) / (len(bands) + _CONTEXT_FRAMES)
    length = math.ceil(len(bands) / _LENGTH_STEP) * _LENGTH_STEP
    return (bands - means)[torch.arange(length) % len(bands)]
