"""Pitch trackers. RMVPE and FCPE both score 360 pitches in each frame, and share one way of reading the scores."""

import importlib.util
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from ..audio.sound import Samples
from ..audio.spectra import LogMel, MelConfig
from ..core.cpu_kernels import use_fast_layers
from ..core.downloads import mention_if_unpinned, obtain, rvc_file
from ..core.errors import MenuraError, require
from ..core.files import file_sha256, short_digest
from ..core.host import Host
from ..core.precision import full_precision
from ..core.tensor_files import read_checkpoint
from ..core.weights import Renaming, private_randomness, restored, tensors_in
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
_RMVPE_FILE = rvc_file("pitch", "rmvpe.pt", "6d62215f4306e3ca278246188607209f09af3dc77ed4232efdd069798c4ec193")

_FCPE_ALIAS = "menura_torchfcpe"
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


def _build_rmvpe(host: Host, path: Path) -> SalienceTracker:
    fault = f"{path} is not RMVPE: {{}}. Delete it, and Menura will download the right file."
    network = restored(Rmvpe, tensors_in(read_checkpoint(path)), fault, RMVPE_NAMES)
    mention_if_unpinned(host, _RMVPE_FILE, path)
    return SalienceTracker(RMVPE_MEL, network.folded(), RMVPE_CENTS, THRESHOLDS["rmvpe"])


def _fcpe_weights() -> Path:
    package = importlib.util.find_spec("torchfcpe")
    path = Path(package.origin).parent / "assets/fcpe_c_v001.pt" if package and package.origin else None
    if path is None or not path.is_file():
        raise MenuraError(
            "The pitch tracker FCPE is missing. Install it with the Python that runs Menura: "
            "python -m pip install torchfcpe"
        )
    return path


def _build_fcpe(host: Host, path: Path) -> SalienceTracker:
    """Only the package's network is used: its wrapper prints, and reads values back from the device."""
    # Under another name, the package's __init__ does not run. It needs torchaudio and numba, and it shrinks
    # oneDNN's kernel cache for the whole process.
    package = sys.modules.setdefault(_FCPE_ALIAS, ModuleType(_FCPE_ALIAS))
    package.__path__ = [str(path.parents[1])]
    models = require(f"{_FCPE_ALIAS}.models", "torchfcpe")
    with private_randomness():
        network = models.CFNaiveMelPE(128, 360, use_fa_norm=True, conv_only=True)
    network.load_state_dict(read_checkpoint(path)["model"])
    use_fast_layers(network)
    return SalienceTracker(_FCPE_MEL, network.eval().requires_grad_(False), network.cent_table, THRESHOLDS["fcpe"])


class PitchTracker:
    """The Extractor of pitch: [samples] to Hz, 0 where unvoiced, [samples // 160]."""

    def __init__(self, host: Host, name: str) -> None:
        self._host, self._name = host, name
        self._build: Callable[[Host, Path], SalienceTracker]
        if name == "swiftf0":
            check_swift_f0()
        if name in _OTHERS:
            self.cache_name = name
            return
        if name == "rmvpe":
            self._weights, self._build = obtain(host, _RMVPE_FILE), _build_rmvpe
        elif name == "fcpe":
            self._weights, self._build = _fcpe_weights(), _build_fcpe
        else:
            raise MenuraError(f"There is no pitch tracker {name[:40]!r}. Choose one of: {', '.join(TRACKERS)}.")
        self.cache_name = f"{name}-{short_digest(file_sha256(self._weights), THRESHOLDS[name])[:12]}"

    def __call__(self, audio: Samples) -> Tensor:
        f0 = torch.from_numpy(_OTHERS[self._name](audio)).float() if self._name in _OTHERS else self._decoded(audio)
        return with_high_notes(f0, audio)

    def _decoded(self, audio: Samples) -> Tensor:
        host = self._host
        label = f"the pitch tracker {self._name}"
        tracker = host.resident(self.cache_name, label, lambda: self._build(host, self._weights))
        # FCPE's pitch hardly moves in reduced precision. For RMVPE that has not been measured.
        with torch.no_grad(), nullcontext() if self._name == "fcpe" else full_precision(host.device):
            return tracker(torch.tensor(audio[None], device=host.device))[0, : len(audio) // ANALYSIS_HOP].cpu()
