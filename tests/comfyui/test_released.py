"""A release's nodes, routes and prompts still work in the real host."""

import json

import pytest

from support import surface
from support.prompts import LOAD_AUDIO, TRAIN, succeed
from support.standins import TINY_ENCODER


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
