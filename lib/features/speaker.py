"""Who is speaking, as a unit vector: Resemblyzer's encoder, if its weights are installed."""

import importlib.util
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..audio.level import speech_rms
from ..audio.sound import Samples
from ..audio.spectra import LogMel, MelConfig
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.precision import full_precision
from ..core.tensor_files import read_checkpoint
from ..core.weights import restored, tensors_in
from .streams import ANALYSIS_HOP, ANALYSIS_RATE

HOW_TO_INSTALL = (
    "Install the extra 'judges' with the Python that runs Menura. Only its weights are used, so this is enough: "
    "python -m pip install --no-deps resemblyzer"
)

_MEL = MelConfig(ANALYSIS_RATE, 400, ANALYSIS_HOP, 40, centred=True, power_floor=0)
_WINDOW_FRAMES = 160
# The level that the encoder was trained at. It hears power, not its logarithm.
_RMS = 0.04


def speaker_weights() -> Path | None:
    """The package is not imported, because that needs a compiled voice detector that is of no use here."""
    package = importlib.util.find_spec("resemblyzer")
    path = Path(package.origin).with_name("pretrained.pt") if package and package.origin else None
    return path if path and path.is_file() else None


class _Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_MEL.bands, 256, num_layers=3, batch_first=True)
        self.linear = nn.Linear(256, 256)

    def forward(self, windows: Tensor) -> Tensor:
        """Mel power [windows, frames, bands] to one unit vector [256]."""
        each = functional.normalize(self.linear(self.lstm(windows)[0][:, -1]).relu())
        return functional.normalize(each.mean(0), dim=0)


class SpeakerEncoder:
    """Mono 16 kHz audio to a unit vector [256] on the CPU. The cosine of two says how alike they sound."""

    def __init__(self, host: Host) -> None:
        weights = speaker_weights()
        if weights is None:
            raise MenuraError(f"Speakers cannot be compared without Resemblyzer. {HOW_TO_INSTALL}")
        self._host, self._weights, self._mel = host, weights, LogMel(_MEL)

    def __call__(self, audio: Samples) -> Tensor:
        levelled = torch.from_numpy(audio) * _RMS / max(speech_rms(audio, ANALYSIS_RATE), 1e-9)
        network = self._host.resident("speaker-encoder", "the speaker encoder", self._build)
        with torch.no_grad(), full_precision(self._host.device):
            power = self._mel.filters @ self._mel.magnitudes(levelled[None])[0].square()
            size = min(_WINDOW_FRAMES, power.shape[1])
            windows = power.unfold(1, size, size // 2).permute(1, 2, 0)
            return network(windows.contiguous().to(self._host.device)).cpu()

    def _build(self) -> _Network:
        stored = tensors_in(read_checkpoint(self._weights).get("model_state"))
        used = {name: tensor for name, tensor in stored.items() if not name.startswith("similarity_")}
        return restored(_Network, used, f"{self._weights} is damaged: {{}}. Install resemblyzer again.")
