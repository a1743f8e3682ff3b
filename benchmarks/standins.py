"""The tests' stand-ins for models whose published weights the benchmarks do without."""

import shutil
from pathlib import Path

import pytest
import torch

import menura
from support import published, reference, separators
from support.standins import save

INDEX_VECTORS = 30_000


def save_rvc_voice(folder: Path) -> None:
    """RVC v2 at 40 kHz as voice.pth, with its index. The folder is also the models folder that it needs."""
    published.save_contentvec(folder)
    published.save_rmvpe(folder)
    # Where Applio looks for RMVPE.
    shutil.copytree(folder / "pitch", folder / "rvc/models/predictors")
    voice = menura.load_voice(save(folder / "original/voice.pth", reference.rvc_voice("synth_v2_40k_f0")))
    voice.index = torch.randn(INDEX_VECTORS, 768, generator=torch.Generator().manual_seed(0))
    menura.export(voice, folder / "voice.pth")


def use_spleeter(models: Path, name: str) -> None:
    """As the separator of that name."""
    separators.use_spleeter(pytest.MonkeyPatch(), models, name)
