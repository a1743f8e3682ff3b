import shutil
from dataclasses import replace
from unittest import mock

import pytest
from huggingface_hub import constants
from hypothesis import HealthCheck, settings

import menura
from devkit.environment import ready_speaker_model
from menura import MenuraError
from menura.core import published as published_models
from menura.core.local_host import LocalHost
from menura.dataset.prepare import prepare
from menura.dataset.settings import PrepareSettings
from menura.features.phones import check_installed
from menura.features.words import Transcriber
from menura.scene import embedding
from menura.training.settings import Request
from menura.training.train import train
from support import published, sounds
from support.gpu import GPU
from support.real_models import copy_wav2vec2
from support.runs import TINY
from support.sharing import sharing_networks
from support.shrinking import shrinking, speech_clip
from support.standins import TINY_ENCODER, RecordingHost, save_tiny_encoder
from support.surface import RELEASED

STORED = RELEASED / "50a956e"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shortcuts():
    # No test cuts the power, and waiting for the disk after each file adds up.
    with sharing_networks(), mock.patch("os.fsync", lambda file: None):
        yield


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """No test downloads by accident."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def without_packaged_weights(monkeypatch):
    """Call it with a PackagedFile, for a normal install in which that has not been downloaded."""
    find = published_models._kept_elsewhere

    def hide(*files):
        monkeypatch.setattr(published_models, "_kept_elsewhere", lambda file: None if file in files else find(file))

    return hide


@pytest.fixture
def without_speaker_model(monkeypatch):
    """As on a machine that cannot download CAM++."""
    monkeypatch.setattr(embedding, "CAMPPLUS_FILE", replace(embedding.CAMPPLUS_FILE, name="campplus-absent.pt"))


@pytest.fixture(scope="session")
def judges(models):
    """The real Whisper, downloaded once into the user's cache."""
    cache, name = LocalHost("cpu"), "openai--whisper-base"
    try:
        Transcriber(cache)
    except MenuraError as error:
        pytest.skip(str(error))
    return shutil.copytree(cache.model_folder("encoders") / name, models / "encoders" / name)


@pytest.fixture
def shrunk():
    with shrinking():
        yield


@pytest.fixture
def run(host, dataset, tmp_path):
    def start(name="run", host=host, dataset=dataset, sources=(), **chosen):
        return train(host, dataset, tmp_path / name, Request.of(TINY | chosen), sources or [speech_clip()])

    return start


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_tiny_encoder(folder / "encoders" / TINY_ENCODER)
    save_tiny_encoder(folder / "encoders" / "tiny-768", width=768, layers=12)
    shutil.copy(ready_speaker_model(), folder / "encoders")
    return folder


@pytest.fixture(scope="session")
def stand_in_models(tmp_path_factory):
    """ContentVec, RMVPE, the 40k bases and Demucs as they are published, with synthetic weights."""
    folder = tmp_path_factory.mktemp("stand-ins")
    for save in (published.save_contentvec, published.save_rmvpe, published.save_bases, published.save_demucs):
        save(folder)
    return folder


@pytest.fixture
def host(models):
    return RecordingHost(models)


@pytest.fixture
def gpu_host(models):
    """For use inside `stand_in_gpu`."""
    host = RecordingHost(models)
    host.device, host.training_precision = GPU, "bf16"
    return host


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("dataset")
    recordings = sounds.copy_sample(folder / "recordings", range(1, 5))
    return prepare(RecordingHost(models), recordings, (), folder / "prepared", PrepareSettings())


@pytest.fixture(scope="session")
def quick_voice_path(tmp_path_factory, models, dataset):
    chosen = Request.of({"recipe": "quick", "encoder": TINY_ENCODER, "steps": 40, "batch_size": 4})
    return train(RecordingHost(models), dataset, tmp_path_factory.mktemp("runs") / "quick", chosen)


@pytest.fixture(scope="session")
def vocoder_path(tmp_path_factory, models, dataset):
    chosen = Request.of({"recipe": "vocoder", "sample_rate": "16000", "steps": 20, "batch_size": 2})
    return train(RecordingHost(models), dataset, tmp_path_factory.mktemp("runs") / "vocoder", chosen)


@pytest.fixture(scope="session")
def flow_voice_path(tmp_path_factory, models, dataset, vocoder_path):
    chosen = Request.of(
        {"recipe": "flow", "encoder": TINY_ENCODER, "vocoder": str(vocoder_path), "steps": 30, "batch_size": 4}
    )
    return train(RecordingHost(models), dataset, tmp_path_factory.mktemp("runs") / "flow", chosen, [speech_clip()])


@pytest.fixture(scope="session")
def stored_vocoder_path():
    """Far smaller than `vocoder_path`, for tests that need no learning."""
    return STORED / "runs/vocoder/model.safetensors"


@pytest.fixture(scope="session")
def stored_flow_path(tmp_path_factory, models):
    """Likewise. Its encoder is not today's of that name, so the copy knows it by another."""
    shutil.copytree(STORED / "models/encoders/tiny", models / "encoders/stored-tiny")
    voice = menura.load_voice(STORED / "runs/flow", encoder="stored-tiny")
    return menura.export(voice, tmp_path_factory.mktemp("stored-flow") / "voice.safetensors")[0]


@pytest.fixture(scope="session")
def espeak():
    try:
        check_installed()
    except MenuraError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def aligner(models, espeak):
    try:
        copy_wav2vec2(models)
    except MenuraError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def spoken_dataset(tmp_path_factory, models, aligner):
    folder = tmp_path_factory.mktemp("spoken")
    recordings = sounds.copy_sample(folder / "recordings", range(1, 5))
    sounds.write_sidecars(recordings)
    return prepare(RecordingHost(models), recordings, (), folder / "prepared", PrepareSettings(held_out=0.25))
