"""Whether our RoFormers give what pymss-core's and audio-separator's do."""

import importlib
import json
import shutil
import sys
import tempfile
import time
import zlib
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
import yaml

from menura.runtime.prepare import speed_up
from menura.separators.configs import described

from .. import ROOT
from ..output import report

REFERENCE = ROOT / "tests/reference"
TOLERANCE = 1e-4
SMALL = {
    "dim": 8,
    "depth": 3,
    "time_transformer_depth": 1,
    "heads": 2,
    "dim_head": 6,
    "stft_n_fft": 256,
    "stft_hop_length": 60,
}
PINNED = {
    "mel_band": SMALL | {"num_bands": 5, "stereo": True, "stft_win_length": 256, "mask_estimator_depth": 2},
    "band_split": SMALL | {"freqs_per_bands": (9, 40, 80), "stereo": True, "stft_win_length": 200, "num_stems": 2},
    "mono": SMALL | {"num_bands": 4, "stft_win_length": 256, "skip_connection": True, "mlp_expansion_factor": 2},
}


def pymss(model: dict) -> torch.nn.Module:
    networks = importlib.import_module("pymss_core.modules.bs_roformer")
    if "num_bands" in model:
        return networks.MelBandRoformer(**model, mlp_hidden_layers=model.get("mask_estimator_depth", 1)).eval()
    return networks.BSRoformer(**model).eval()


def audio_separator(model: dict, packages: Path) -> torch.nn.Module:
    # Importing its `separator` package would need all that it depends on.
    bare = sys.modules["audio_separator.separator"] = ModuleType("audio_separator.separator")
    bare.__path__ = [str(packages / "audio_separator/separator")]
    home = "audio_separator.separator.uvr_lib_v5.roformer"
    if "num_bands" in model:
        return importlib.import_module(f"{home}.mel_band_roformer").MelBandRoformer(**model).eval()
    return importlib.import_module(f"{home}.bs_roformer").BSRoformer(**model).eval()


def seed(network: torch.nn.Module) -> list[dict]:
    """Draws its weights as tests/support/reference.py does, and returns the manifest's rows."""
    rows = []
    for name, tensor in network.state_dict().items():
        if name.endswith("rotary_embed.freqs"):
            continue
        mean, std = float(name.endswith("gamma")), round(tensor.shape[1] ** -0.5 if tensor.ndim == 2 else 0.2, 4)
        drawn = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(tensor.shape)
        tensor.copy_(torch.from_numpy(mean + std * drawn))
        rows.append({"name": name, "shape": list(tensor.shape), "mean": mean, "std": std, "dtype": "float32"})
    return rows


def noise(channels: int, samples: int) -> torch.Tensor:
    return 0.1 * torch.randn(1, channels, samples, generator=torch.Generator().manual_seed(0))


def error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return float((ours - theirs).norm() / theirs.norm())


def compare(config: Path, packages: Path, folder: Path) -> dict:
    model = yaml.load(config.read_text(encoding="utf-8"), yaml.FullLoader)["model"]
    peer, sound, checkpoint = pymss(model), noise(2, 66_150), folder / "model.ckpt"
    seed(peer)
    torch.save(weights := peer.state_dict(), checkpoint)
    started = time.process_time()
    expected = peer(sound)
    found = {"config": config.name, "tensors": len(weights), "bytes": checkpoint.stat().st_size}
    found["pymss_core_seconds"] = round(time.process_time() - started, 1)
    peer = audio_separator(model, packages)
    peer.load_state_dict(weights, assign=True)
    with_dc = peer(sound)
    separator = described(checkpoint, Path(shutil.copy(config, folder)))
    ours = separator.architecture.load(checkpoint, False)
    speed_up(ours, is_frozen=True)
    started = time.process_time()
    errors = {"pymss_core": error(ours(sound), expected)}
    found |= {"job": separator.job, "seconds": round(time.process_time() - started, 1)}
    # audio-separator keeps the lowest bin, whatever the config says.
    ours.config = replace(ours.config, zeroes_dc=False)
    return found | {"errors": errors | {"audio_separator": error(ours(sound), with_dc)}}


@torch.no_grad()
def pin(packages: Path) -> None:
    """Write the tests' small reference vectors of RoFormers, from pymss-core. PACKAGES is as for `roformers`."""
    sys.path.append(str(packages))
    for name, model in PINNED.items():
        peer, sound = pymss(model), noise(2 if model.get("stereo") else 1, 700)
        manifest = {"model": model, "tensors": seed(peer)}
        (REFERENCE / f"manifests/roformer_{name}.json").write_text(json.dumps(manifest, separators=(",", ":")) + "\n")
        np.savez_compressed(REFERENCE / f"vectors/roformer_{name}.npz", mixture=sound, stems=peer(sound))


@torch.no_grad()
def roformers(packages: Path, configs: list[Path]) -> None:
    """Our RoFormers' relative error against two other implementations, on 1.5 s of noise. Fails over 1e-4.

    CONFIGS are community YAML files, such as RVC WebUI's in assets/pymss_weights. A peer builds each network at full
    size on seeded weights and saves it, and Menura opens that file as it would a user's.

    \b
    pip install --no-deps --target PACKAGES pymss-core audio-separator 'rotary-embedding-torch<0.7' beartype einops
    """
    sys.path.append(str(packages))
    errors = []
    for config in configs:
        with tempfile.TemporaryDirectory() as folder:
            found = compare(config, packages, Path(folder))
        report(**found)
        errors += found["errors"].values()
    sys.exit(not all(error <= TOLERANCE for error in errors))
