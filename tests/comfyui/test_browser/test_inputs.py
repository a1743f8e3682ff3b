"""Which of a node's inputs the page shows."""

import re
import shutil

from playwright.sync_api import expect

from support.pages import needs_a_browser, open_prompt, prompt_of, run, set_widgets
from support.prompts import node

pytestmark = needs_a_browser


def test_rare_inputs_are_folded_and_automatic_says_so(page, renderer):
    open_prompt(page, {"1": node("MenuraConvert", protect=0.2)})
    before, convert = prompt_of(page), "app.graph.getNodeById('1')"
    if renderer.endswith("vue"):
        shown = page.locator("[data-node-id='1']")
        expect(shown).to_contain_text("retrieval: automatic")
        expect(shown).not_to_contain_text(re.compile("protect|More settings"))
        shown.get_by_text("Show advanced inputs").click()
        expect(shown).to_contain_text("protect")
    else:
        labels = f"{convert}.widgets.filter(one => !one.hidden && !one.element).map(one => one.label ?? one.name)"
        page.wait_for_function(f"{labels}.includes('More settings (1 changed)…')")
        assert len(page.evaluate(labels)) <= 7 and "retrieval: automatic" in page.evaluate(labels)
        page.evaluate(f"{convert}.widgets.find(one => one.name === 'more').callback()")
        assert "protect" in page.evaluate(labels)
    assert prompt_of(page) == before


def test_a_node_shows_only_what_its_voice_can_use_or_what_was_changed(page, comfy, renderer, voice, stored_flow_path):
    watched = {"retrieval", "speaker", "flow_steps", "guidance_rescale"}
    flow = shutil.copy(stored_flow_path, comfy.base / "models/menura/voices/shown-flow.safetensors").name
    prompt = {
        "1": node("MenuraLoadVoice", voice=voice, index="none"),
        "2": node("MenuraConvert", voice=["1", 0], guidance_rescale=0.5),
        "3": node("MenuraVoiceInfo", voice=["1", 0]),
    }
    open_prompt(page, prompt)
    before = prompt_of(page)["2"]
    if renderer.endswith("vue"):
        page.locator("[data-node-id='2']").get_by_text("Show advanced inputs").click()
        text = """document.querySelector("[data-node-id='2'] .lg-node-widgets").innerText"""
    else:
        page.evaluate("app.graph.getNodeById('2').widgets.find(one => one.name === 'more').callback()")
        text = "app.graph.getNodeById('2').widgets.filter(one => !one.hidden).map(one => one.name).join()"

    def shows(*names):
        script = f"([watched, names]) => watched.every(name => {text}.includes(name) === names.includes(name))"
        page.wait_for_function(script, arg=[sorted(watched), names])

    run(page, comfy)
    shows("guidance_rescale")
    set_widgets(page, "1", voice=flow, index="auto")
    run(page, comfy)
    shows("retrieval", "flow_steps", "guidance_rescale")
    assert prompt_of(page)["2"] == before
