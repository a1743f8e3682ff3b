"""What shows only in a ComfyUI that has just started. This file runs first, so it costs one more start, not three."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from menura.audio.read import read_sound
from support.prompts import TRAIN, conversion, loads, main_job, run_folder, saved_sounds, succeed
from support.sounds import rms
from support.standins import TINY_ENCODER, break_packages, snapshot


@pytest.fixture(scope="module")
def first_life(pinned_server, quick_voice_path, tmp_path_factory):
    """A server with broken packages converts, trains and is stopped. The next start is a normal one."""
    comfy, life = pinned_server, SimpleNamespace()
    (comfy.base / "models/menura/voices").mkdir(parents=True, exist_ok=True)
    shutil.copy(quick_voice_path, comfy.base / "models/menura/voices/given.safetensors")
    comfy.stop()
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("PYTHONPATH", break_packages(tmp_path_factory.mktemp("broken"), "numba", "rapidfuzz"))
        comfy.start()
    try:
        (life.converted,) = saved_sounds(comfy, succeed(comfy, conversion("given.safetensors")).outputs)
        life.prompt = main_job("after", {"batch_size": 4}, encoder=TINY_ENCODER, steps=40)
        life.trained = succeed(comfy, life.prompt)
        (life.result,), life.loads = saved_sounds(comfy, life.trained.outputs), loads(comfy)
        life.run = snapshot(run_folder(comfy, "after"))
        life.pyin = comfy.client.run(conversion("given.safetensors", pitch="pyin"))
    finally:
        comfy.stop()
    return life


def test_the_nodes_load_and_convert_with_broken_packages(first_life, pinned_server):
    result, source = first_life.converted, read_sound(pinned_server.base / "input/speech.ogg")
    assert result.length / result.rate == pytest.approx(2, abs=0.01)
    assert 0.5 < rms(result.samples) / rms(source.samples) < 2
    assert "pip install --upgrade numba" in first_life.pyin.error


def test_converting_first_does_not_spoil_training_afterwards(first_life, pinned_server):
    rows = list(map(json.loads, (run_folder(pinned_server, "after") / "metrics.jsonl").read_text().splitlines()))
    assert rows[-1]["val/loss"] < rows[0]["val/loss"]
    assert "Recipe quick" in first_life.trained.notices(TRAIN)
    assert first_life.loads.count(f"the encoder {TINY_ENCODER}") == 1
    assert first_life.loads.count("the pitch tracker fcpe") == 1


def test_a_finished_run_returns_at_once_after_a_restart(first_life, comfy):
    second = succeed(comfy, first_life.prompt)
    assert "already trained, to step 40" in second.notices(TRAIN)
    assert not [text for _, text in second.texts if text.startswith(("Training", "Trying"))]
    assert snapshot(run_folder(comfy, "after")) == first_life.run
    assert np.array_equal(saved_sounds(comfy, second.outputs)[0].samples, first_life.result.samples)
