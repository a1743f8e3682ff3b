"""The template that goes from a short clip to converted speech, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from devkit.browser import opened_page, wait_until_ready
from devkit.microphone import fake_microphone
from devkit.templates import template_path
from menura.voices.load import decode_voice
from support.pages import downloaded, drop, needs_a_browser, open_template, panel, run, set_widgets
from support.prompts import saved_sounds
from support.scenes import host_says
from support.sounds import rms, write

TEMPLATE = template_path("a-voice-from-a-short-clip")
_RECORD_INSTEAD = """() => {
  const recorder = app.graph.add(Object.assign(LiteGraph.createNode("RecordAudio"), {pos: [130, 900]}));
  recorder.connect(0, app.graph.getNodeById(2), "audio");
  app.graph.remove(app.graph.getNodeById(1));
  window.recordButton = recorder.widgets.find(widget => widget.type === "audiorecord");
}"""


def with_blobs_allowed(route, comfy):
    """These servers have --disable-api-nodes, whose policy also keeps Record Audio from reading its own recording."""
    answer = comfy.client.request("/")
    policy = answer.headers["Content-Security-Policy"].replace("connect-src 'self'", "connect-src 'self' blob:")
    route.fulfill(body=answer.content, headers={"Content-Type": "text/html", "Content-Security-Policy": policy})


@needs_a_browser
def test_a_dropped_or_recorded_clip_becomes_a_voice_and_converted_speech(comfy, tmp_path):
    clip = write(tmp_path / "ann.wav", host_says(5, 48_000), 48_000)
    with opened_page(comfy.client, flags=fake_microphone(clip)) as page:
        page.context.grant_permissions(["microphone"])
        open_template(page, TEMPLATE)
        assert "permission" in json.dumps(page.evaluate("app.graph.serialize()"))
        drop(panel(page, "CloneVoice"), {"ann.wav": write(tmp_path / "short.wav", host_says(5)).read_bytes()})
        page.wait_for_function("app.graph.getNodeById(1).widgets[0].value === 'ann.wav'")
        set_widgets(page, "2", steps=2, note="Ann agreed")
        set_widgets(page, "3", audio="speech.ogg")
        (result,) = saved_sounds(comfy, run(page, comfy))
        assert result.length / result.rate == pytest.approx(2, abs=0.01) and rms(result.samples) > 0.01
        expect(panel(page, "CloneVoice")).to_contain_text("Ann agreed")
        name, data = downloaded(panel(page, "CloneVoice").locator(".menura-download"))
        (comfy.base / "output/menura/exports" / name).unlink()
        run(page, comfy)
        assert (comfy.base / "output/menura/exports" / name).read_bytes() == data
        assert decode_voice(data, name).note == "Ann agreed"

        page.route(f"http://{comfy.client.address}/", lambda route: with_blobs_allowed(route, comfy))
        page.reload()
        wait_until_ready(page)
        open_template(page, TEMPLATE)
        set_widgets(page, "2", steps=2)
        set_widgets(page, "3", audio="speech.ogg")
        page.evaluate(_RECORD_INSTEAD)
        # The host loads its WAV encoder after making the node, and gives no sign when that is done.
        page.wait_for_timeout(2_000)
        page.evaluate("recordButton.callback()")
        page.wait_for_function("recordButton.label.startsWith('Stop')")
        page.wait_for_timeout(6_000)
        page.evaluate("recordButton.callback()")
        page.wait_for_function("recordButton.label.startsWith('Start')")
        assert saved_sounds(comfy, outputs := run(page, comfy))
        assert outputs["2"]["files"][0]["filename"] == "my-clone-2.safetensors"
        assert (comfy.base / "output/menura/exports" / name).read_bytes() == data
