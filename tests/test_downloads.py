"""Downloads, against a server of our own on loopback."""

import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from menura import MenuraError
from menura.core.downloads import HubFile, obtain
from menura.core.errors import Cancelled
from menura.core.tensor_files import read_checkpoint
from menura.features.content import ContentEncoder
from menura.features.encoder_files import default_stream
from support.sounds import vowel
from support.standins import TINY_ENCODER, RecordingHost, save, snapshot

CONTENT = bytes(range(256)) * 12_000
FILE = HubFile("pitch", "model.pt", "someone/models", "a/model.pt", "abc123", hashlib.sha256(CONTENT).hexdigest())
ROUTE = "/someone/models/resolve/abc123/a/model.pt"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            self.send_error(404 if self.path.startswith("/someone/") else 401)
            return
        data = self.server.files[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(self.server.declared or len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *details):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.requests, server.declared = {ROUTE: CONTENT}, [], None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        yield server
        server.shutdown()


def test_a_model_is_downloaded_once_with_its_size_and_progress(hub, tmp_path):
    host = RecordingHost(tmp_path)
    assert obtain(host, FILE) == obtain(host, FILE) == tmp_path / "pitch/model.pt"
    assert snapshot(tmp_path) == {tmp_path / "pitch/model.pt": CONTENT}
    assert hub.requests == [ROUTE]
    assert any("1 of 3 MB" in text and "left" in text for text in host.reports)


@pytest.mark.parametrize(
    ("file", "declared", "words"),
    [
        (replace(FILE, sha256="0" * 64), None, "expected SHA-256"),
        (replace(FILE, sha256=None), len(CONTENT) + 1, "broke off"),
        (FILE, 2**40, "over the limit"),
    ],
)
def test_a_failed_download_says_what_to_get_and_leaves_no_file(file, declared, words, hub, tmp_path):
    hub.declared = declared
    with pytest.raises(MenuraError, match=f"{words}.*Download http://127.0.0.1.* and save it as .*model.pt"):
        obtain(RecordingHost(tmp_path), file)
    assert not snapshot(tmp_path)


def test_a_file_that_is_not_there_is_named(hub, tmp_path):
    with pytest.raises(MenuraError, match=r"there is nothing at .*gone.pt. Check the model's name"):
        obtain(RecordingHost(tmp_path), replace(FILE, path="gone.pt"))


def test_a_cancelled_download_leaves_no_file(hub, tmp_path):
    with pytest.raises(Cancelled):
        obtain(RecordingHost(tmp_path, cancel_at="1 of 3 MB"), FILE)
    assert not snapshot(tmp_path)


def test_a_server_that_is_gone_is_named(hub, tmp_path):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(MenuraError, match="could not be reached"):
        obtain(RecordingHost(tmp_path), FILE)


@pytest.mark.parametrize("switch", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_mode_asks_no_server(switch, hub, tmp_path, monkeypatch):
    monkeypatch.setenv(switch, "1")
    with pytest.raises(MenuraError, match=switch):
        obtain(RecordingHost(tmp_path), FILE)
    assert not hub.requests


def test_a_misspelled_repository_is_answered_with_401_as_on_the_hub(hub, tmp_path):
    with pytest.raises(MenuraError, match="misspelled, or the model is private"):
        default_stream(RecordingHost(tmp_path), "somone/tiny")


@pytest.mark.parametrize("name", ["a--b/c", "a/b.", "a-/b", "a/b.git"])
def test_a_name_that_the_hub_forbids_is_no_encoder(name, tmp_path):
    with pytest.raises(MenuraError, match="There is no encoder"):
        default_stream(RecordingHost(tmp_path), name)


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_an_encoder_comes_by_its_hub_id(weights, hub, models, tmp_path):
    folder = shutil.copytree(models / "encoders" / TINY_ENCODER, tmp_path / "published")
    save(folder / "pytorch_model.bin", read_checkpoint(folder / "model.safetensors"))
    for name in ("config.json", weights):
        hub.files[f"/someone/tiny/resolve/main/{name}"] = (folder / name).read_bytes()
    host = RecordingHost(tmp_path)
    assert ContentEncoder(host, default_stream(host, "someone/tiny"))(vowel(1)).shape == (50, 32)
    assert len(hub.requests) == len(set(hub.requests))
