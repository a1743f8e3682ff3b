"""The templates and panels in a real browser, on the pinned and the newest frontend, under both node renderers."""

import base64
import functools
import json
import re
import shutil
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from devkit.browser import opened_page, wait_until_ready
from menura.core.files import write_json
from support.pages import (
    add_training_options,
    needs_a_browser,
    notices,
    open_prompt,
    open_workflow,
    outputs_of,
    panel,
    plays,
    press_run,
    prompt_of,
    set_widgets,
)
from support.prompts import CONVERT, LOAD_AUDIO, PREPARE, THRIFTY, TRAIN, node, saved_sounds, shortened_sample
from support.sounds import ROOT, vowel, write
from support.standins import TINY_ENCODER, save, snapshot, tiny_rvc_voice
from support.surface import RELEASES

pytestmark = needs_a_browser

TEMPLATES = sorted((ROOT / "example_workflows").glob("*.json"))
MARKUP = "<img src=x id=injected> & co"
# ComfyUI's own scripts, under /assets, call outside while they start, which its policy then blocks. The newest page
# asks for files that a new user lacks, and after a reload logs any event that arrives before it has the plugins.
THE_PAGES_OWN = re.compile(
    r"^(Connecting to|Fetch API cannot load) .*Content Security Policy.* http://[^/]+/assets/\S+$"
    r"|status of 404 .*/api/userdata|Unknown message type menura\."
)


@pytest.fixture(scope="module", params=["pinned-canvas", "pinned-vue", "newest-canvas", "newest-vue"])
def renderer(request):
    return request.param


@pytest.fixture(scope="module")
def comfy(renderer, request):
    return request.getfixturevalue(f"{renderer.partition('-')[0]}_comfy")


@pytest.fixture(scope="module")
def page_of():
    """A server's page stays open until another's is asked for, since loading one takes long."""
    with ExitStack() as stack:

        @functools.lru_cache(maxsize=1)
        def opened(comfy):
            stack.close()
            write(comfy.base / "input/speech.wav", vowel(1))
            return stack.enter_context(opened_page(comfy.client))

        yield opened


@pytest.fixture(scope="module")
def page(comfy, renderer, page_of):
    page, is_vue = page_of(comfy), renderer.endswith("vue")
    page.evaluate("isVue => app.extensionManager.setting.set('Comfy.VueNodes.Enabled', isVue)", is_vue)
    page.wait_for_function("isVue => LiteGraph.vueNodesMode === isVue", arg=is_vue)
    return page


@pytest.fixture(autouse=True)
def no_console_error(page):
    errors = []

    def note(message):
        text = f"{message.text} {message.location['url']}"
        if message.type == "error" and not THE_PAGES_OWN.search(text):
            errors.append(text)

    page.on("console", note)
    page.on("pageerror", errors.append)
    yield errors
    page.remove_listener("console", note)
    assert errors == []


def test_every_template_is_listed_and_is_its_api_prompt(page, comfy):
    (listed,) = comfy.client.get("/workflow_templates").values()
    assert sorted(listed) == sorted(path.stem for path in (ROOT / "example_workflows/api").iterdir())
    for path in TEMPLATES:
        open_workflow(page, path)
        graph, shipped = prompt_of(page), json.loads((path.parent / "api" / path.name).read_text(encoding="utf-8"))
        assert path.with_suffix(".jpg").is_file()
        assert page.evaluate("app.graph.nodes.every(node => node.type in LiteGraph.registered_node_types)")
        assert graph.keys() == shipped.keys()
        for key, item in shipped.items():
            assert item["class_type"] == "LoadAudio" or item["inputs"].items() <= graph[key]["inputs"].items()


def test_a_workflow_saved_by_a_release_means_what_it_did(page):
    paths = [path for release in RELEASES for path in release.glob("workflows/*.json")]
    assert paths
    for path in paths:
        open_workflow(page, path)
        graph, stored = prompt_of(page), json.loads((path.parents[1] / "prompts" / path.name).read_bytes())
        assert graph.keys() == stored.keys()
        for key, item in stored.items():
            assert item["class_type"] == "LoadAudio" or item["inputs"].items() <= graph[key]["inputs"].items()


def test_from_recordings_to_a_voice_without_leaving_the_page(page, comfy, renderer, tmp_path, no_console_error):
    recordings, name = shortened_sample(tmp_path / f"takes-{renderer}", [4, 5, 6]), f"voice-{renderer}"
    open_workflow(page, ROOT / "example_workflows/train-a-quick-voice.json")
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
    # ComfyUI's own requests while it starts are not ours to judge.
    no_console_error[:] = [error for error in no_console_error if "menura" in str(error).lower()]
    training.get_by_role("button", name="Finish now").click()
    (result,) = saved_sounds(comfy, outputs_of(prompt_id, page, comfy))
    assert (result.rate, result.length) == (24_000, 24_000)
    expect(training).to_contain_text("finished")
    expect(training.locator(".menura-mark")).to_be_visible()
    training.get_by_role("button", name="Samples").click()
    plays(training.get_by_role("button", name="held-out"))
    assert training.locator("img").first.evaluate("image => image.naturalWidth") > 0

    run = snapshot(comfy.base / "output/menura/runs")
    (tmp_path / "saved.json").write_text(json.dumps(page.evaluate("app.graph.serialize()")))
    open_workflow(page, tmp_path / "saved.json")
    assert prompt_of(page) == queued
    comfy.client.post("/free", {"free_memory": True})
    set_widgets(page, CONVERT, shift=2)
    assert "already trained" in outputs_of(press_run(page), page, comfy)[TRAIN]["text"][0]
    assert snapshot(comfy.base / "output/menura/runs") == run
    expect(panel(page, "Convert")).to_contain_text("+2 semitones")
    plays(panel(page, "Convert").get_by_role("button", name="B output"))


def test_files_are_played_and_dropped_and_their_names_stay_text(page, comfy, renderer):
    folder = shortened_sample(comfy.base / f"input/marked-{renderer}", [1, 2, 3])
    name = f"{MARKUP}.ogg" if sys.platform != "win32" else "&lt; co.ogg"
    (folder / "03.ogg").rename(folder / name)
    open_prompt(page, {PREPARE: node("MenuraPrepareDataset", name=folder.name, recordings=folder.name)})
    outputs_of(press_run(page), page, comfy)
    row = panel(page, "PrepareDataset").locator(".menura-row", has_text=name)
    plays(row.get_by_role("button"))
    assert page.locator("#injected").count() == 0
    row.get_by_role("switch").uncheck()
    assert f"/{name}" in page.evaluate("app.graph.serialize()")["nodes"][0]["widgets_values"]
    (report,) = outputs_of(press_run(page), page, comfy)[PREPARE]["report"]
    assert [file["path"] for file in report["files"] if not file["used"]] == [name]
    expect(row).to_contain_text("excluded")
    row.get_by_role("switch").check()
    assert prompt_of(page)[PREPARE]["inputs"]["exclude"] == ""


def test_thousands_of_files_and_a_long_run_draw_only_a_little(page, comfy, quick_voice_path):
    files = [
        {"path": f"{number}.wav", "used": True, "problems": [], "faults": [], "seconds": 2} for number in range(5000)
    ]
    write_json(comfy.base / "output/menura/datasets/huge/report.json", {"usable_minutes": 166, "files": files})
    run = shutil.copytree(quick_voice_path.parent, comfy.base / "output/menura/runs/huge", dirs_exist_ok=True)
    rows = ({"step": step, "seconds": step, "loss/mel": 1 + 1 / step} for step in range(25, 100_001, 25))
    (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    open_prompt(
        page, {PREPARE: node("MenuraPrepareDataset", name="huge"), TRAIN: node("MenuraTrainVoice", name="huge")}
    )
    listing = panel(page, "PrepareDataset").locator(".menura-list")
    expect(listing).to_contain_text("0.wav")
    listing.evaluate("list => list.scrollTop = list.scrollHeight")
    expect(listing).to_contain_text("4999.wav")
    assert listing.locator(".menura-row").count() < 30
    expect(panel(page, "TrainVoice")).to_contain_text("100,000")
    assert 200 < panel(page, "TrainVoice").locator("path[data-name=training]").get_attribute("d").count("L") <= 300


def test_a_dropped_voice_is_chosen_at_once_and_its_strangers_text_stays_text(page, comfy, renderer, tmp_path):
    note, name = f"{MARKUP} [[a link|http://127.0.0.1/]]", f"noted-{renderer}.pth"
    data = save(tmp_path / name, tiny_rvc_voice() | {"info": note}).read_bytes()
    open_prompt(page, {"1": node("MenuraLoadVoice"), "2": node("MenuraVoiceInfo", voice=["1", 0])})
    script = """([name, text]) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([Uint8Array.from(atob(text), letter => letter.charCodeAt(0))], name));
      return transfer;
    }"""
    transfer = page.evaluate_handle(script, [name, base64.b64encode(data).decode()])
    panel(page, "LoadVoice").locator(".menura-panel").dispatch_event("drop", {"dataTransfer": transfer})
    expect(panel(page, "LoadVoice")).to_contain_text("1 of 1 files arrived")
    assert prompt_of(page)["1"]["inputs"]["voice"] == name
    outputs_of(press_run(page), page, comfy)
    expect(panel(page, "LoadVoice")).to_contain_text(note)
    # The page has by now cleared its own progress text.
    expect(notices(page, "VoiceInfo")).to_be_visible()
    expect(notices(page, "VoiceInfo")).to_contain_text(note)
    expect(notices(page, "LoadVoice")).to_contain_text("converts without retrieval")
    assert page.locator("#injected, a[href^='http://127.0.0.1/']").count() == 0
