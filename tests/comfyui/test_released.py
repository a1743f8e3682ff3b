"""A release's nodes, routes and prompts still work in the real host."""

import json
import shutil

import pytest

from support import surface
from support.prompts import LOAD_AUDIO, TRAIN, conversion, saved_sounds, succeed
from support.standins import TINY_ENCODER, break_packages


def test_nodes_are_kept(comfy):
    surface.assert_kept("nodes", surface.nodes(comfy.client.get("/object_info")))


@pytest.mark.parametrize("release", surface.RELEASES, ids=lambda folder: folder.name)
def test_a_stored_prompt_runs_and_its_routes_and_events_answer_alike(release, comfy):
    prompt = json.loads((release / "prompts/train-a-quick-voice.json").read_text(encoding="utf-8"))
    prompt[LOAD_AUDIO]["inputs"]["audio"] = "speech.ogg"
    prompt[TRAIN]["inputs"].update(name=f"release-{release.name}", steps=2, encoder=TINY_ENCODER)
    outcome, get = succeed(comfy, prompt), comfy.client.get
    first, *_, last = outcome.events["menura.training"]
    answers = {
        "recordings": get("/menura/recordings"),
        "dataset": get("/menura/dataset?name=my-voice"),
        "run": get(f"/menura/run?name=release-{release.name}"),
        "event": first | last,
        "outputs": {prompt[key]["class_type"]: outcome.outputs[key] for key in "124"},
    }
    surface.assert_kept("answers", surface.keys_of(answers))


def test_the_nodes_load_and_convert_with_broken_packages(comfy, quick_voice_path, tmp_path, monkeypatch):
    (comfy.base / "models/menura/voices").mkdir(parents=True, exist_ok=True)
    shutil.copy(quick_voice_path, comfy.base / "models/menura/voices/sturdy.safetensors")
    comfy.stop()
    with monkeypatch.context() as patched:
        patched.setenv("PYTHONPATH", break_packages(tmp_path, "numba", "rapidfuzz"))
        comfy.start()
    try:
        assert saved_sounds(comfy, succeed(comfy, conversion("sturdy.safetensors")).outputs)[0].samples.any()
        assert "pip install --upgrade numba" in comfy.client.run(conversion("sturdy.safetensors", pitch="pyin")).error
    finally:
        comfy.stop()
        comfy.start()
