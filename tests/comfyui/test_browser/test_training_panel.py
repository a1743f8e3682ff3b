"""The panels of Train Voice and Rank Checkpoints."""

import json
import re

import pytest
from playwright.sync_api import expect

import menura
from devkit.browser import wait_until_ready
from devkit.templates import template_path
from support.pages import (
    add_training_options,
    choose,
    doubt,
    downloaded,
    forgive_the_start,
    needs_a_browser,
    open_prompt,
    open_workflow,
    outputs_of,
    panel,
    plays,
    press_run,
    prompt_of,
    run,
    set_widgets,
    value_of,
)
from support.prompts import CONVERT, LOAD_AUDIO, PREPARE, THRIFTY, TRAIN, node, saved_sounds, shortened_sample
from support.standins import TINY_ENCODER, snapshot

pytestmark = needs_a_browser


@pytest.mark.renderers("pinned-canvas", "newest-vue")
def test_from_recordings_to_a_voice_without_leaving_the_page(page, comfy, renderer, tmp_path, no_console_error):
    recordings, name = shortened_sample(tmp_path / f"takes-{renderer}", [4, 5, 6]), f"voice-{renderer}"
    open_workflow(page, template_path("train-a-quick-voice"))
    panel(page, "PrepareDataset").locator("input[webkitdirectory]").set_input_files(recordings)
    expect(panel(page, "PrepareDataset")).to_contain_text("3 of 3 files arrived")
    assert prompt_of(page)[PREPARE]["inputs"]["recordings"] == recordings.name
    set_widgets(page, PREPARE, name=name)
    set_widgets(page, LOAD_AUDIO, audio="speech.wav")
    set_widgets(page, TRAIN, name=name, minutes=30, encoder=TINY_ENCODER)
    add_training_options(page, TRAIN, **THRIFTY)
    queued, prompt_id = prompt_of(page), press_run(page)

    training = panel(page, "TrainVoice")
    curve = training.locator("path[data-name=training]")
    expect(curve).to_have_attribute("d", re.compile("M"))
    expect(curve).to_have_attribute("d", re.compile("L"))
    comfy.client.post("/test/pause", {"seconds": 0.5}).raise_for_status()
    try:
        page.reload()
        wait_until_ready(page)
        expect(curve).to_have_attribute("d", re.compile("L"))
    finally:
        comfy.client.post("/test/pause", {"seconds": 0})
    forgive_the_start(no_console_error)
    training.get_by_role("button", name="Finish now").click()
    (result,) = saved_sounds(comfy, outputs_of(prompt_id, page, comfy))
    assert (result.rate, result.length) == (24_000, 24_000)
    expect(training).to_contain_text("finished")
    expect(training.locator(".menura-mark")).to_be_visible()
    training.get_by_role("button", name="Samples").click()
    plays(training.get_by_role("button", name="held-out"))
    assert training.locator("img").first.evaluate("image => image.naturalWidth") > 0

    before = snapshot(comfy.base / "output/menura/runs")
    (tmp_path / "saved.json").write_text(json.dumps(page.evaluate("app.graph.serialize()")))
    open_workflow(page, tmp_path / "saved.json")
    assert prompt_of(page) == queued
    comfy.client.post("/free", {"free_memory": True})
    set_widgets(page, CONVERT, shift=2)
    assert "already trained" in run(page, comfy)[TRAIN]["text"][0]
    assert snapshot(comfy.base / "output/menura/runs") == before
    expect(panel(page, "Convert")).to_contain_text("+2 semitones")
    plays(panel(page, "Convert").get_by_role("button", name="Output"))


@pytest.mark.renderers("pinned-canvas", "newest-vue")
@pytest.mark.usefixtures("judges")
def test_a_run_is_stopped_resumed_told_from_its_twin_and_picked_from_by_ear(page, comfy, renderer, tmp_path):
    name, training, ranking = f"twin-{renderer}", panel(page, "TrainVoice"), panel(page, "RankCheckpoints")
    options = node("MenuraTrainingOptions", **THRIFTY, save_every=1)
    prompt = {
        "1": node("MenuraTrainVoice", dataset=["5", 0], options=["6", 0], name=name, recipe="quick", steps=30_000),
        "2": node("MenuraRankCheckpoints", run=["1", 1], sources="brief"),
        "3": node("MenuraExportVoice", voice=["2", 0], name=name),
        "4": node("MenuraLoadVoice"),
        "5": node("MenuraPrepareDataset", name="my-voice", recordings="my-recordings"),
        "6": options,
    }
    open_prompt(page, prompt)
    set_widgets(page, "1", encoder=TINY_ENCODER)
    comfy.client.post("/test/pause", {"seconds": 0.05}).raise_for_status()
    press_run(page)
    expect(training.locator("path[data-name=held-out]")).to_have_attribute("d", re.compile("L"))
    expect(training).to_contain_text("running again resumes")
    training.get_by_role("button", name="Stop").click()
    expect(training).to_contain_text("stopped")
    queued = press_run(page)
    training.get_by_role("button", name="Finish now").click()
    comfy.client.post("/test/pause", {"seconds": 0})
    outputs = outputs_of(queued, page, comfy)
    assert "resum" in " ".join(outputs["1"]["text"]).lower()

    expect(ranking).to_contain_text("Listen, and pick one")
    assert ranking.locator("table").count() == 0
    assert not re.search(r"\d", " ".join(outputs["2"]["text"]))
    plays(ranking.get_by_role("button", name="B", exact=True))
    ranking.get_by_role("button", name="Pick B").click()
    step = value_of(page, "2", "pick")
    expect(ranking.locator(".menura-winner td").first).to_have_text("B")
    assert f"step {step}, your pick" in run(page, comfy)["2"]["text"][-1]
    expect(doubt(page, "ExportVoice")).to_be_empty()
    file, data = downloaded(panel(page, "ExportVoice").get_by_role("link").first)
    (tmp_path / file).write_bytes(data)
    assert "likeness" in menura.load_voice(tmp_path / file).info.scores.lower()
    listed = "name => app.graph.getNodeById('4').widgets[0].options.values.filter(one => one.includes(name))"
    assert {one.partition("/")[0] for one in page.evaluate(listed, name)} == {"runs", "exports"}

    training.get_by_role("button", name="Samples").click()
    assert downloaded(training.get_by_role("link").first)[1].startswith(b"RIFF")
    set_widgets(page, "6", seed=1)
    page.wait_for_function("app.graph.getNodeById('2').widgets.find(one => one.name === 'pick').value === 0")
    page.evaluate("['2', '3'].forEach(id => app.graph.remove(app.graph.getNodeById(id)))")
    set_widgets(page, "1", steps=2)
    run(page, comfy)
    expect(training).to_contain_text(f"{name}.2 ·")
    set_widgets(page, "6", seed=0)
    set_widgets(page, "1", steps=30_000)
    expect(training).to_contain_text(f"{name} ·")
    expect(doubt(page, "TrainVoice")).to_be_empty()
    choose(training, "Runs…", f"{name}.2")
    assert value_of(page, "1", "name") == f"{name}.2"
