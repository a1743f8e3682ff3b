"""The GPU's way through a conversion, on a stand-in for the card."""

import gc
import logging
import weakref

import numpy as np
import pytest
import torch

import menura
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.core.devices import PREPARED
from menura.jobs.convert import convert_file, convert_request, convert_sound
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings
from support.gpu import GPU, is_on_gpu, stand_in_gpu
from support.sounds import SAMPLE_SOURCE, decibels_apart, vowel, write
from support.standins import save, tiny_rvc_voice

pytestmark = pytest.mark.slow
SPEECH = read_sound(SAMPLE_SOURCE)
LINE = Sound(SPEECH.samples[:, : SPEECH.rate], SPEECH.rate)
FCPE = {"pitch": "fcpe", "flow_steps": 2}


@pytest.fixture
def load(quick_voice_path, tmp_path, request):
    """Each voice afresh, since a host moves it."""

    def voice(kind):
        if kind == "rvc":
            rvc = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice()), encoder="tiny-768")
            rvc.index = torch.randn(40, 768, generator=torch.Generator().manual_seed(0))
            return rvc
        return menura.load_voice(quick_voice_path if kind == "quick" else request.getfixturevalue("stored_flow_path"))

    return voice


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr("menura.pipeline.analysis.TILE_FRAMES", 200)
    monkeypatch.setattr("menura.pipeline.synthesis._TILE_FRAMES", 100)


def converted(host, voice, sound, **settings):
    return convert(host, voice, sound, ConvertSettings(**FCPE | settings)).sound.samples


@pytest.mark.parametrize("kind", ["quick", "rvc"])
def test_it_sounds_as_on_the_cpu(kind, load, host, gpu_host, small_tiles, monkeypatch):
    monkeypatch.setattr("menura.pipeline.stages.gaussian_noise", lambda generator: torch.zeros_like)
    # Mirroring a tile to a usual length changes its context, and these toy encoders hang on all of that.
    monkeypatch.setattr("menura.features.batches.usual_length", lambda length, device, hop: length)
    sound, voice = Sound(SPEECH.samples[:, : 3 * SPEECH.rate], SPEECH.rate), load(kind)
    wanted = converted(host, voice, sound, precision="fp32")
    with stand_in_gpu():
        exact = converted(gpu_host, voice, sound, precision="fp32")
        pitch = menura.pitch(sound.samples, sound.rate, device="cpu", tracker="fcpe")
        full, half = (
            convert(gpu_host, voice, sound, ConvertSettings(precision=precision, **FCPE), pitch).sound.samples
            for precision in ("fp32", None)
        )
    assert decibels_apart(exact, wanted) > 40
    assert 30 < decibels_apart(half, full) < 100


def test_a_block_crosses_a_few_times_however_many_tiles_it_has(load, gpu_host, small_tiles, monkeypatch, tmp_path):
    def crossings(seconds, is_wide=False):
        mono = np.resize(vowel(0.5), seconds * 16_000)
        source = write(tmp_path / f"{seconds}.wav", [mono, np.roll(mono, 9)] if is_wide else mono)
        gpu.reset()
        convert_file(
            convert_request(gpu_host, voice, FCPE | {"precision": "fp32"}), source, tmp_path / f"{seconds}.flac"
        )
        return gpu.uploads.total(), gpu.read_backs.total()

    voice = load("quick")
    with stand_in_gpu() as gpu:
        crossings(1)
        assert crossings(2) == crossings(8) == (2, 4)
        assert crossings(3, is_wide=True) == (3, 5)
        monkeypatch.setattr("menura.runtime.shapes._GPU_BLOCK_FRAMES", 400)
        monkeypatch.setattr("menura.jobs.convert._LONGEST_IN_MEMORY_SECONDS", 4)
        two, four = crossings(7), crossings(15)
    assert four[0] - two[0] <= 2 * 5 and four[1] - two[1] <= 2 * 5


@pytest.mark.parametrize("kind", ["quick", "rvc", "flow"])
def test_a_replayed_line_equals_the_eager_one_through_changes(kind, load, gpu_host, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "menura")
    first, second = load(kind), load(kind)
    with torch.no_grad():
        next(second.network.parameters()).mul_(0.5)
    other_line = Sound(SPEECH.samples[:, SPEECH.rate : 2 * SPEECH.rate - 500], SPEECH.rate)
    calls = [(first, LINE, {})] * 3 + [
        (first, other_line, {"seed": 5, "shift": 3}),
        (first, LINE, {"retrieval": 0.9, "formant": 2}),
        (second, LINE, {}),
        (first, LINE, {}),
    ]

    def results():
        for voice, sound, settings in calls:
            gpu_host.cache.clear()
            yield converted(gpu_host, voice, sound, **settings)

    with stand_in_gpu() as gpu:
        replayed = list(results())
        assert sorted(graph.replays for graph in gpu.graphs) == [3, 5, 5]
        monkeypatch.setattr("menura.runtime.shapes._MOST_GRAPHED_FRAMES", 0)
        eager = list(results())
    assert all(map(np.array_equal, replayed, eager))
    assert len({one.tobytes() for one in eager}) == 4
    assert "without a CUDA graph" not in caplog.text


def test_an_overflow_in_fp16_is_computed_again_in_fp32(load, gpu_host):
    voice = load("rvc")
    with torch.no_grad():
        voice.network.prior.from_content.weight.mul_(1e6)
    with stand_in_gpu():
        result = convert_sound(convert_request(gpu_host, voice, FCPE), LINE).sound.samples
        wanted = convert_sound(convert_request(gpu_host, voice, FCPE | {"precision": "fp32"}), LINE).sound.samples
    assert np.array_equal(result, wanted)
    assert sum("computed again in fp32" in notice for notice in gpu_host.notices) == 1


def test_a_card_that_is_unfit_for_fp16_stays_in_fp32(load, gpu_host):
    with stand_in_gpu("NVIDIA GeForce GTX 1660"):
        voice = load("quick")
        assert np.array_equal(converted(gpu_host, voice, LINE), converted(gpu_host, voice, LINE, precision="fp32"))


def test_making_room_leaves_nothing_on_the_card(load, gpu_host):
    voice = load("rvc")
    stored = {name: value.clone() for name, value in voice.state_dict().items()}
    with stand_in_gpu() as gpu:
        for _ in range(3):
            gpu_host.cache.clear()
            converted(gpu_host, voice, LINE)
        copies = [weakref.ref(prepared.network) for prepared in PREPARED.values()]
        gpu_host.make_room(0)
        gc.collect()
        assert len(gpu.graphs) == 3 and all(graph.is_reset for graph in gpu.graphs)
        assert copies and not any(copy() for copy in copies)
        assert not gpu_host.cache and not any(map(is_on_gpu, voice.state_dict().values()))
    torch.testing.assert_close(voice.state_dict(), stored, rtol=0, atol=0)


def test_the_stand_in_refuses_and_counts_as_a_card_would():
    with stand_in_gpu() as gpu:
        there = torch.ones(3).to(GPU) + torch.arange(3, device=GPU)
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(3)
        with pytest.raises(TypeError):
            there.numpy()
        assert there[there > 1].cpu().tolist() == [2, 3] and bool(there.any())
        assert (gpu.uploads.total(), gpu.read_backs.total()) == (1, 3)
