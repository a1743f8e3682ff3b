"""Real ComfyUIs for all of these tests. Nothing of the host is mocked."""

import os
import shutil
from pathlib import Path

import pytest

import menura
from devkit.comfy_server import ComfyServer
from devkit.environment import ready_newest_frontend
from menura.core.files import write_json
from support import sizes
from support.prompts import shortened, shortened_sample
from support.real_models import copy_wav2vec2
from support.separators import give_spleeter
from support.sounds import SAMPLE_SOURCE


def server_at(base, models, *flags):
    if not os.environ.get("COMFYUI_PATH"):
        pytest.fail("These tests need a ComfyUI. Run them with 'python tools/dev.py test', or set COMFYUI_PATH.")
    paths = {
        "menura": [base / "models/menura", *models],
        "menura_recordings": [shortened_sample(base / "registered/takes", [7]).parent],
    }
    server = ComfyServer(Path(os.environ["COMFYUI_PATH"]), base, paths, ["--cpu", *flags], {"HF_HUB_OFFLINE": "1"})
    shutil.copy(sizes.__file__, shutil.copytree(Path(__file__).with_name("probes"), base / "custom_nodes/probes"))
    shortened_sample(base / "input/my-recordings", [1, 2, 3])
    shortened(SAMPLE_SOURCE, base / "input/speech.ogg", 2)
    shortened(SAMPLE_SOURCE, base / "input/brief/speech.ogg", 1)
    # Drawing frames that nobody watches would take much of the browser's time.
    settings = {"LiteGraph.Canvas.MaximumFps": 10, "Comfy.Appearance.DisableAnimations": True}
    write_json(base / "user/default/comfy.settings.json", settings)
    return server


@pytest.fixture(scope="session")
def wav2vec2(tmp_path_factory):
    """A models folder with the real one alone: the servers stay offline, and must not see the developer's others."""
    return copy_wav2vec2(tmp_path_factory.mktemp("real"))


@pytest.fixture(scope="session")
def pinned_server(tmp_path_factory, models, wav2vec2):
    """Not started yet."""
    server = server_at(tmp_path_factory.mktemp("comfyui"), [models, wav2vec2])
    yield server
    server.stop()


@pytest.fixture(scope="module")
def pinned_comfy(pinned_server):
    if not pinned_server.is_running:
        pinned_server.start()
    return pinned_server


@pytest.fixture(scope="module")
def comfy(pinned_comfy):
    return pinned_comfy


@pytest.fixture(scope="module")
def spleeter_comfy(tmp_path_factory, models, wav2vec2):
    """With Spleeter's real weights as the default separator."""
    server = server_at(tmp_path_factory.mktemp("songs"), [models, wav2vec2])
    give_spleeter(server.base)
    with server:
        yield server


@pytest.fixture(scope="session")
def newest_comfy(tmp_path_factory, models, stand_in_models, wav2vec2):
    """With the newest frontend, and stand-ins for the published models."""
    frontend = ("--front-end-root", str(ready_newest_frontend()))
    with server_at(tmp_path_factory.mktemp("newest"), [models, stand_in_models, wav2vec2], *frontend) as server:
        yield server


@pytest.fixture(scope="module")
def live_voices(comfy, quick_voice_path):
    for name in ("live-one", "live-two"):
        menura.export(menura.load_voice(quick_voice_path), comfy.base / f"models/menura/voices/{name}.safetensors")
    yield
    shutil.rmtree(comfy.base / "output/menura/live", ignore_errors=True)
