"""Pitch trackers. RMVPE and FCPE both score 360 pitches in each frame, and share one way of reading the scores."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn

from ..audio.sound import Samples
from ..audio.spectra import LogMel, MelConfig
from ..core.cpu_kernels import use_fast_layers
from ..core.errors import MenuraError
from ..core.files import file_sha256, short_digest
from ..core.host import Host
from ..core.precision import full_precision
from ..core.published import PackagedFile, Published, mention_if_unpinned, obtain, opening, rvc_file, wheel
from ..core.tensor_files import read_checkpoint
from ..core.weights import Renaming, restored, tensors_in
from ..models.fcpe import Fcpe
from ..models.rmvpe import Rmvpe
from .high_notes import with_high_notes
from .other_trackers import check_swift_f0, pyin, swift_f0
from .streams import ANALYSIS_HOP, ANALYSIS_RATE

# A frame is voiced if its best score is above this. FCPE's own 0.006 gives breaths and room noise a pitch.
THRESHOLDS = {"rmvpe": 0.03, "fcpe": 0.1}
_OTHERS = {"pyin": pyin, "swiftf0": swift_f0}
TRACKERS = (*THRESHOLDS, *_OTHERS)

RMVPE_MEL = MelConfig(ANALYSIS_RATE, 1024, ANALYSIS_HOP, 128, low_hz=30, htk=True, centred=True, power_floor=0)
RMVPE_CENTS = 1997.3794084376191 + 20 * torch.arange(360.0)
RMVPE_NAMES: Renaming = (
    (r"^input_norm", "unet.encoder.bn"),
    (r"^down\.(\d+)", r"unet.encoder.layers.\1.conv"),
    (r"^bottom\.(\d+)", r"unet.intermediate.layers.\1.conv"),
    (r"^up\.(\d+)\.enlarge", r"unet.decoder.layers.\1.conv1"),
    (r"^up\.(\d+)\.blocks", r"unet.decoder.layers.\1.conv2"),
    (r"\.path\.", ".conv."),
    (r"^to_maps", "cnn"),
    (r"^recurrent", "fc.0.gru"),
    (r"^to_salience", "fc.1"),
)
RMVPE_FILE = rvc_file("pitch", "rmvpe.pt", "6d62215f4306e3ca278246188607209f09af3dc77ed4232efdd069798c4ec193")

FCPE_NAMES: Renaming = (
    (r"^entry", "input_stack"),
    (r"^blocks\.(\d)\.norm", r"blocks.\1.0"),
    (r"\.expand", ".2"),
    (r"\.depthwise", ".4.conv"),
    (r"\.contract", ".6"),
    (r"^blocks\.(\d)", r"net.encoder_layers.\1.conformer.net"),
    (r"^to_salience", "output_proj"),
    (r"^cents", "cent_table"),
)
# The attention's norms, though this model has no attention, and a constant of its training.
_FCPE_UNUSED = re.compile(r"net\.encoder_layers\.\d\.norm\.|gaussian_blurred")
FCPE_FILE = PackagedFile(
    "pitch",
    "fcpe_c_v001.pt",
    "torchfcpe/assets/fcpe_c_v001.pt",
    "b9aeaeb673436eeda50ceafd632aa681aa63417e52eae4207503d180c9b10015",
    wheel(
        "pitch",
        "15/98/66da447498a2835b01cb3ae851e1333035a9fbf228e5c6f3e3c4351c06b6/torchfcpe-0.0.4-py3-none-any.whl",
        40_222_012,
        "f042c463d850d76c6f4899a0b84f0b694bb560adf05f4de951097a756d17472d",
    ),
)
_FCPE_MEL = MelConfig(ANALYSIS_RATE, 1024, ANALYSIS_HOP, 128, power_floor=1e-9)


def decode_salience(salience: Tensor, cents: Tensor, threshold: float) -> Tensor:
    """[…, 360] to Hz […]: 10 · 2^(c / 1200), with c the weighted mean of the bins within 4 of the peak.

    Frames whose peak is not above `threshold` are unvoiced, and give 0.
    """
    height, peak = salience.max(-1, keepdim=True)
    near = salience * ((torch.arange(len(cents), device=salience.device) - peak).abs() <= 4)
    f0 = 10 * 2 ** (near @ cents / near.sum(-1).clamp_min(1e-12) / 1200)
    return f0 * (height[..., 0] > threshold)


class SalienceTracker(nn.Module):
    cents: Tensor

    def __init__(self, mel: MelConfig, network: nn.Module, cents: Tensor, threshold: float) -> None:
        super().__init__()
        self.mel = LogMel(mel)
        self.network = network
        self.threshold = threshold
        self.register_buffer("cents", cents.clone(), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """[batch, samples] to Hz, [batch, at least samples // 160]."""
        salience = self.network(self.mel(audio).mT).float()
        with full_precision(audio.device):
            return decode_salience(salience, self.cents, self.threshold)


def _build_rmvpe(path: Path, pinned: bool) -> SalienceTracker:
    fault = f"{path} is not RMVPE: {{}}. Delete it, and Menura will download the right file."
    network = restored(Rmvpe, tensors_in(read_checkpoint(path, pinned)), fault, RMVPE_NAMES, pinned)
    return SalienceTracker(RMVPE_MEL, network.folded(), RMVPE_CENTS, THRESHOLDS["rmvpe"])


def _build_fcpe(path: Path, pinned: bool) -> SalienceTracker:
    fault = f"{path} is not FCPE: {{}}. Delete it, and Menura will download the right file."
    stored = tensors_in(read_checkpoint(path, pinned).get("model"))
    used = {name: tensor for name, tensor in stored.items() if not _FCPE_UNUSED.match(name)}
    network = restored(Fcpe, used, fault, FCPE_NAMES, pinned)
    use_fast_layers(network)
    return SalienceTracker(_FCPE_MEL, network, network.cents, THRESHOLDS["fcpe"])


_NETWORKS: dict[str, tuple[Published, Callable[[Path, bool], SalienceTracker]]] = {
    "rmvpe": (RMVPE_FILE, _build_rmvpe),
    "fcpe": (FCPE_FILE, _build_fcpe),
}


class PitchTracker:
    """The Extractor of pitch: [samples] to Hz, 0 where unvoiced, [samples // 160]."""

    def __init__(self, host: Host, name: str) -> None:
        self._host, self._name = host, name
        if name == "swiftf0":
            check_swift_f0()
        if name in _OTHERS:
            self.cache_name = name
            return
        if name not in _NETWORKS:
            raise MenuraError(f"There is no pitch tracker {name[:40]!r}. Choose one of: {', '.join(TRACKERS)}.")
        self._weights = obtain(host, _NETWORKS[name][0])
        self.cache_name = f"{name}-{short_digest(file_sha256(self._weights), THRESHOLDS[name])[:12]}"

    def __call__(self, audio: Samples) -> Tensor:
        f0 = torch.from_numpy(_OTHERS[self._name](audio)).float() if self._name in _OTHERS else self._decoded(audio)
        return with_high_notes(f0, audio)

    def _build(self) -> SalienceTracker:
        file, build = _NETWORKS[self._name]
        with opening(self._weights, file.sha256) as pinned:
            tracker = build(self._weights, pinned)
        mention_if_unpinned(self._host, file, self._weights)
        return tracker

    def _decoded(self, audio: Samples) -> Tensor:
        host = self._host
        label = f"the pitch tracker {self._name}"
        tracker = host.resident(self.cache_name, label, self._build)
        # FCPE's pitch hardly moves in reduced precision. For RMVPE that has not been measured.
        with torch.no_grad(), nullcontext() if self._name == "fcpe" else full_precision(host.device):
            return tracker(torch.tensor(audio[None], device=host.device))[0, : len(audio) // ANALYSIS_HOP].cpu()
