"""What install.py does once the versions are known to be new enough."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from .core.downloads import obtain
from .core.errors import BrokenPackage, MenuraError, require
from .core.host import Host, ModelKind
from .features.encoder_files import CONTENTVEC, locate_encoder
from .features.pitch import PitchTracker
from .features.streams import ANALYSIS_RATE
from .features.words import Transcriber
from .inference.separate import WEIGHTS
from .terminal import TerminalHost
from .training.recipes.quick import ENCODER

_ESSENTIAL = ("av", "filelock", "huggingface_hub", "safetensors", "scipy.signal", "soundfile", "soxr", "transformers")
_FOR_SOME_JOBS = (
    ("librosa.effects", "librosa", "pYIN and transposing a backing"),
    ("faiss", "faiss-cpu", "exporting an RVC index"),
    ("torchaudio", "torchaudio", "separating songs and counting misheard words"),
    ("pyloudnorm", "pyloudnorm", "mixing"),
)
_DOWNLOADS: dict[str, Callable[[Host], object]] = {
    "quick": lambda host: locate_encoder(host, ENCODER),
    "rvc": lambda host: (locate_encoder(host, CONTENTVEC), PitchTracker(host, "rmvpe")),
    "scores": Transcriber,
    "separate": lambda host: obtain(host, WEIGHTS),
}


def install(models: Path, uses: Sequence[str] | None) -> int:
    """The exit status. With `uses`, it downloads their models; if that is empty, all."""
    for kind in ("voices", *get_args(ModelKind)):
        (models / kind).mkdir(parents=True, exist_ok=True)
    host = TerminalHost("cpu", models)
    host.notify(f"Menura's models go in {models}")
    for module, package, jobs in _FOR_SOME_JOBS:
        try:
            require(module, package)
        except BrokenPackage as error:
            host.notify(f"All but {jobs} will work. {error}")
    steps = [_check_essentials, *(_DOWNLOADS[use] for use in ([] if uses is None else uses or _DOWNLOADS))]
    failures = 0
    for step in steps:
        try:
            step(host)
        except MenuraError as error:
            host.notify(str(error))
            failures += 1
    host.clear_line()
    return 1 if failures else 0


def _check_essentials(host: Host) -> None:
    for module in _ESSENTIAL:
        require(module)
    PitchTracker(host, "fcpe")(np.zeros(ANALYSIS_RATE, np.float32))
