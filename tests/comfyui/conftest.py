"""Real ComfyUIs for all of these tests. Nothing of the host is mocked."""

import os
import shutil
from pathlib import Path

import pytest

from devkit.comfy_server import ComfyServer
from devkit.environment import ready_newest_frontend
from menura.core.local_host import LocalHost, default_models_folder
from menura.features.encoder_files import locate_encoder
from support.sounds import SAMPLE_SOURCE, copy_sample


def server_at(base, models, *flags):
    if not os.environ.get("COMFYUI_PATH"):
        pytest.fail("These tests need a ComfyUI. Run them with 'python tools/dev.py test', or set COMFYUI_PATH.")
    paths = {
        "menura": [base / "models/menura", *models, default_models_folder()],
        "menura_recordings": [copy_sample(base / "registered/takes", [7]).parent],
    }
    server = ComfyServer(Path(os.environ["COMFYUI_PATH"]), base, paths, ["--cpu", *flags], {"HF_HUB_OFFLINE": "1"})
    shutil.copy(Path(__file__).with_name("probe_nodes.py"), base / "custom_nodes")
    copy_sample(base / "input/my-recordings", [1, 2, 3])
    shutil.copy(SAMPLE_SOURCE, base / "input/speech.ogg")
    return server


@pytest.fixture(scope="session")
def wav2vec2():
    """The real one is downloaded once, here; the servers themselves stay offline."""
    locate_encoder(LocalHost("cpu"), "wav2vec2")


@pytest.fixture(scope="session")
def pinned_comfy(tmp_path_factory, models, wav2vec2):
    with server_at(tmp_path_factory.mktemp("comfyui"), [models]) as server:
        yield server


@pytest.fixture(scope="session")
def comfy(pinned_comfy):
    return pinned_comfy


@pytest.fixture(scope="session")
def newest_comfy(tmp_path_factory, models, stand_in_models, wav2vec2):
    """With the newest frontend, and stand-ins for the published models."""
    frontend = ("--front-end-root", str(ready_newest_frontend()))
    with server_at(tmp_path_factory.mktemp("newest"), [models, stand_in_models], *frontend) as server:
        yield server
