"""One real ComfyUI for all of these tests. Nothing of the host is mocked."""

import os
import shutil
from pathlib import Path

import pytest

from devkit.comfy_server import ComfyServer
from menura.core.local_host import LocalHost, default_models_folder
from menura.features.encoder_files import locate_encoder
from support.sounds import SAMPLE_SOURCE, copy_sample


@pytest.fixture(scope="session")
def comfy(tmp_path_factory, models):
    if not os.environ.get("COMFYUI_PATH"):
        pytest.fail("These tests need a ComfyUI. Run them with 'python tools/dev.py test', or set COMFYUI_PATH.")
    # The real wav2vec 2.0 is downloaded once, here; the server itself stays offline.
    locate_encoder(LocalHost("cpu"), "wav2vec2")
    base = tmp_path_factory.mktemp("comfyui")
    paths = {
        "menura": [base / "models/menura", models, default_models_folder()],
        "menura_recordings": [copy_sample(base / "registered/takes", [7]).parent],
    }
    server = ComfyServer(Path(os.environ["COMFYUI_PATH"]), base, paths, ["--cpu"], {"HF_HUB_OFFLINE": "1"})
    shutil.copy(Path(__file__).with_name("probe_nodes.py"), base / "custom_nodes")
    copy_sample(base / "input/my-recordings", [1, 2, 3])
    shutil.copy(SAMPLE_SOURCE, base / "input/speech.ogg")
    with server:
        yield server
