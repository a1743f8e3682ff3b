"""Running RVC WebUI's and Applio's own code, from a checkout that you supply."""

import importlib.machinery
import importlib.util
import os
import sys
from enum import StrEnum
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from menura.core.devices import fastest_precision
from menura.core.errors import require
from menura.core.local_host import LocalHost
from menura.features.content_networks import used_weights
from menura.features.encoder_files import CONTENTVEC_V2, locate_encoder

# The peers import these at the top of their files, but nothing that is measured uses them.
UNUSED_PACKAGES = ("ffmpeg", "matplotlib", "noisereduce", "parselmouth", "pedalboard", "torchcrepe", "wget")
# What both choose for themselves in fp32, and what RVC WebUI chooses in fp16.
FULL = {"is_half": False, "x_pad": 1, "x_query": 6, "x_center": 38, "x_max": 41}
HALF = {"is_half": True, "x_pad": 3, "x_query": 10, "x_center": 60, "x_max": 65}


class Peer(StrEnum):
    webui = "webui"
    applio = "applio"


def given_peers(webui: Path | None, applio: Path | None) -> dict[Peer, Path]:
    checkouts = {Peer.webui: webui, Peer.applio: applio}
    return {peer: path.resolve() for peer, path in checkouts.items() if path}


def enter(checkout: Path) -> None:
    """For the rest of this process."""
    for package in UNUSED_PACKAGES:
        if importlib.util.find_spec(package) is None:
            sys.modules[package] = mock.MagicMock(__spec__=importlib.machinery.ModuleSpec(package, None))
    if isinstance(sys.modules.get("matplotlib"), mock.MagicMock):
        sys.modules["matplotlib.pyplot"] = mock.MagicMock()
    sys.path.insert(0, str(checkout))
    os.chdir(checkout)


def config_of(peer: Peer, device: str = "cpu") -> SimpleNamespace:
    has_half = device.startswith("cuda") and fastest_precision(torch.device(device)) != "fp32"
    return SimpleNamespace(device=device, **(HALF if has_half and peer == Peer.webui else FULL))


def open_voice(peer: Peer, path: Path, device: str = "cpu") -> Any:
    """The network, from that program's own loader."""
    if peer == Peer.webui:
        folder = str(path.parent)
        os.environ.update(weight_root=folder, index_root=folder, outside_index_root=folder)
        loader = importlib.import_module("infer.vc.modules").VC(config_of(peer, device))
        loader.get_vc(path.name)
    else:
        loader = importlib.import_module("rvc.infer.infer").VoiceConverter()
        loader.load_model(str(path))
        loader.setup_network()
    return loader.net_g.to(device)


def hubert_for(peer: Peer, models: Path, device: str = "cpu") -> Any:
    """Both peers load HuBERT as Transformers' own model, so they are handed one. Enter the checkout first."""
    transformers = require("transformers")
    files = locate_encoder(LocalHost("cpu", models), CONTENTVEC_V2.encoder)
    hubert = transformers.HubertModel(transformers.HubertConfig(mask_time_prob=0.0))
    hubert.load_state_dict(used_weights(files, CONTENTVEC_V2, pinned=False))
    if peer == Peer.webui:
        importlib.import_module("infer.hubert").hubert_audio_requires_normalization = lambda: False
    if config_of(peer, device).is_half:
        hubert.half()
    return hubert.eval().requires_grad_(False).to(device)
