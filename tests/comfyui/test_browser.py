"""The shipped workflow in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.prompts import CONVERT, LOAD_AUDIO, TRAIN, main_job, saved_sounds
from support.sounds import ROOT, vowel, write
from support.standins import save, snapshot, tiny_rvc_voice

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium or Chrome on the PATH")

PATIENCE = 180_000


@pytest.fixture(scope="module")
def page(comfy):
    write(comfy.base / "input/speech.wav", vowel(1))
    comfy.client.post("/api/settings", {"Comfy.TutorialCompleted": True})
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.set_default_timeout(PATIENCE)
        page.goto(f"http://{comfy.client.address}")
        page.wait_for_function("window.LiteGraph?.registered_node_types.MenuraConvert && window.app?.vueAppReady")
        page.evaluate(
            "app.api.addEventListener('execution_success', event => window.finished = event.detail.prompt_id)"
        )
        yield page
        browser.close()


def open_workflow(page, path):
    page.evaluate("window.earlier = app.graph.nodes[0]")
    page.locator("#comfy-file-input").set_input_files(path)
    page.wait_for_function("app.graph.nodes[0] !== window.earlier && app.graph.getNodeById(5)?.type.includes('Audio')")


def set_widgets(page, node, **values):
    script = "([id, values]) => app.graph.getNodeById(id).widgets.forEach(w => w.value = values[w.name] ?? w.value)"
    page.evaluate(script, [node, values])


def prompt_of(page):
    return page.evaluate("async () => (await app.graphToPrompt()).output")


def press_run(page):
    page.evaluate("window.finished = null")
    page.get_by_test_id("queue-button").click()


def outputs_when_done(page, comfy):
    prompt_id = page.wait_for_function("window.finished").json_value()
    while not (history := comfy.client.get(f"/history/{prompt_id}")):
        page.wait_for_timeout(50)
    return history[prompt_id]["outputs"]


def test_the_shipped_workflow_trains_converts_and_reopens_without_training_again(page, comfy, tmp_path):
    open_workflow(page, ROOT / "example_workflows/train-and-convert.json")
    graph, shipped = prompt_of(page), main_job("my-voice")
    shipped[LOAD_AUDIO]["inputs"]["audio"] = "speech.wav"
    assert graph.keys() == shipped.keys()
    assert all(node["inputs"].items() <= graph[key]["inputs"].items() for key, node in shipped.items())

    set_widgets(page, TRAIN, steps=30)
    queued = prompt_of(page)
    press_run(page)
    expect(page.get_by_text("Training quick: step")).to_be_visible(timeout=PATIENCE)
    (result,) = saved_sounds(comfy, outputs_when_done(page, comfy))
    assert (result.rate, result.length) == (24_000, 24_000)
    expect(page.get_by_text("Run 'my-voice' is trained: 30 steps")).to_be_visible()
    assert prompt_of(page) == queued

    run = snapshot(comfy.base / "output/menura/runs")
    (tmp_path / "saved.json").write_text(json.dumps(page.evaluate("app.graph.serialize()")))
    open_workflow(page, tmp_path / "saved.json")
    assert prompt_of(page) == queued
    set_widgets(page, CONVERT, shift=2)
    press_run(page)
    assert outputs_when_done(page, comfy)[CONVERT]["text"] == ["Pitch shifted by +2 semitones."]
    assert snapshot(comfy.base / "output/menura/runs") == run


def test_a_strangers_text_stays_text(page, comfy):
    note = "<b id='injected'>bold</b> & [[a link|http://127.0.0.1/]]"
    save(comfy.base / "models/menura/voices/noted.pth", tiny_rvc_voice() | {"info": note})
    prompt = {
        "1": {"class_type": "MenuraLoadVoice", "inputs": {"voice": "noted.pth"}},
        "2": {"class_type": "MenuraVoiceInfo", "inputs": {"voice": ["1", 0]}},
    }
    page.evaluate("async prompt => { await app.refreshComboInNodes(); await app.loadApiJson(prompt, 'info') }", prompt)
    press_run(page)
    outputs_when_done(page, comfy)
    expect(page.get_by_text("Kind: RVC v2")).to_contain_text(note)
    assert page.locator("#injected").count() == 0
