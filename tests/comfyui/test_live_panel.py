"""Live Voice's panel, with Chromium's fake microphone."""

import io
import os
import re
import shutil
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
import soundfile
from playwright.sync_api import expect

import menura
from devkit.browser import opened_page
from devkit.microphone import TAP, fake_microphone, heard_and_played, lag_seconds
from devkit.templates import template_path
from menura.audio.read import decode_sound
from menura.core.files import write_bytes
from support.pages import (
    downloaded,
    needs_a_browser,
    open_template,
    panel,
    reload,
    run,
    set_widgets,
    switch_to,
    value_of,
)
from support.sounds import silence, vowel, write

pytestmark = needs_a_browser
BLOCK = 200


@contextmanager
def paused(comfy):
    process = psutil.Process(comfy.process.pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_the_fake_microphone_comes_back_shifted_and_in_time(comfy, live_voices, tmp_path):
    shutil.rmtree(comfy.base / "output/menura/live", ignore_errors=True)
    notes = [part for gap in (0.3, 0.5, 0.7) for part in (vowel(0.9 - gap, 48_000, 150), silence(gap, 48_000))]
    flags = fake_microphone(write(tmp_path / "microphone.wav", np.concatenate(notes), 48_000))
    with opened_page(comfy.client, flags=flags) as page:
        errors, live = [], panel(page, "Live")
        page.on("pageerror", errors.append)
        page.evaluate(TAP)
        open_template(page, template_path("speak-live"))
        start = live.get_by_role("button", name="Start")
        expect(start).to_be_disabled()
        set_widgets(page, "1", voice="live-one.safetensors")
        # The other tests keep this machine busy.
        set_widgets(page, "2", shift=12, block=BLOCK)
        run(page, comfy)
        page.context.grant_permissions([])
        start.click()
        expect(live).to_contain_text("The microphone was refused")
        page.context.grant_permissions(["microphone"])
        start.click()
        expect(live).to_contain_text("Speaking as live-one")
        live.get_by_role("button", name="Record").click()

        def listen(seconds):
            heard, played, rate = heard_and_played(page, seconds)
            f0 = menura.pitch(played, rate).f0
            return np.median(f0[f0 > 0]), lag_seconds(heard, played, rate)

        hertz, lag = listen(4)
        # At most the two blocks that may wait, and the one that is being converted, come on top.
        assert hertz == pytest.approx(300, rel=0.03) and 0.25 <= lag < 0.25 + 3 * BLOCK / 1000
        expect(live.locator(".menura-facts > div").first).to_contain_text(" ms")
        set_widgets(page, "2", shift=7, block=400)
        set_widgets(page, "1", voice="live-two.safetensors")
        run(page, comfy)
        expect(live).to_contain_text("Speaking as live-two. For the new 'block', stop")
        assert listen(2)[0] == pytest.approx(225, rel=0.03)
        page.evaluate("window.tapped.track.dispatchEvent(new Event('ended'))")
        expect(live).to_contain_text("The microphone has gone")
        name, data = downloaded(live.locator(".menura-download"))
        assert name.endswith(".flac") and decode_sound(io.BytesIO(data), name).length > 4 * 48_000

        # As on a remote page without HTTPS.
        page.evaluate("Object.defineProperty(window, 'isSecureContext', {value: false})")
        page.evaluate("Object.defineProperty(navigator, 'mediaDevices', {value: undefined})")
        open_template(page, template_path("speak-live"))
        expect(live).to_contain_text("without HTTPS")
        assert errors == []


def press_arrow(page, name, direction):
    """Of one of Live Voice's numbers, on the canvas."""
    script = """([name, direction]) => {
      const node = app.graph.getNodeById("2"), widget = node.widgets.find(one => one.name === name);
      const x = direction > 0 ? node.size[0] - 25 : 25;
      return app.canvasPosToClientPos([node.pos[0] + x, node.pos[1] + widget.y + 10]);
    }"""
    page.mouse.click(*page.evaluate(script, [name, direction]))


# On a system whose rate is 44.1 kHz.
_AS_FIREFOX = """() => {
  window.AudioContext = class extends AudioContext {
    constructor(options) { super({sampleRate: 44100, ...options}) }
    createMediaStreamSource(media) {
      if (this.sampleRate !== 44100) throw new DOMException("Different sample rate", "NotSupportedError");
      return super.createMediaStreamSource(media);
    }
  };
}"""
_LINK_SHIFT = """() => {
  const number = LiteGraph.createNode("PrimitiveFloat");
  number.pos = [-2000, 0];
  app.graph.add(number);
  number.connect(0, app.graph.getNodeById("2"), "shift");
  return number.id;
}"""


def test_the_panel_tells_the_truth_whatever_happens_during_a_take(comfy, live_voices, tmp_path):
    folder = comfy.base / "output/menura/live"
    shutil.rmtree(folder, ignore_errors=True)
    # A browser keeps a file the longer, the older it is.
    worker = comfy.base / "custom_nodes/ComfyUI-Menura/web/parts/live-worker.mjs"
    os.utime(worker, (1e9, 1e9))
    # The server remembers the renderer of earlier tests, and the arrows are the canvas's.
    comfy.client.post("/api/settings", {"Comfy.VueNodes.Enabled": False})
    flags = fake_microphone(write(tmp_path / "microphone.wav", vowel(2, 48_000, 120), 48_000))
    with opened_page(comfy.client, flags=flags) as page:
        errors, live = [], panel(page, "Live")
        page.on("pageerror", errors.append)
        links, shift = live.locator(".menura-download"), live.locator(".menura-facts b").nth(2)
        start, stop, record, end = (
            live.get_by_role("button", name=re.compile(name)) for name in ("Start", "Stop", "Record", "End")
        )

        def begin_a_take():
            start.click()
            record.click()
            expect(end).to_be_visible()
            first = page.evaluate("tapped.parts.length")
            page.wait_for_function(f"tapped.parts.length > {first + 4}")

        page.context.grant_permissions(["microphone"])
        page.evaluate(TAP)
        open_template(page, template_path("speak-live"))
        set_widgets(page, "1", voice="live-one.safetensors")
        run(page, comfy)
        live.get_by_label("Input", exact=True).select_option(label="Fake Audio Input 2")
        live.get_by_label("Output", exact=True).select_option(label="Fake Audio Output 2")
        cable = live.get_by_label("Output", exact=True).input_value()
        expect(start).to_be_enabled()
        press_arrow(page, "block", 1)
        assert value_of(page, "2", "block") == 120
        set_widgets(page, "2", block=400)

        # A folder that cannot be written.
        write_bytes(folder, b"")
        start.click()
        record.click()
        expect(live).to_contain_text("Nothing can be recorded")
        expect(record).to_have_attribute("aria-pressed", "false")
        folder.unlink()
        record.click()

        # The arrow goes on from the automatic shift, and an undo keeps the stream and the take.
        expect(shift).to_have_text(re.compile(r"\+([2-9]|1\d)\."))
        press_arrow(page, "shift", 1)
        higher = value_of(page, "2", "shift")
        assert higher > 2
        expect(shift).to_have_text(f"+{higher:.1f}")
        set_widgets(page, "2", shift=-3)
        page.evaluate("app.extensionManager.workflow.activeWorkflow.changeTracker.checkState()")
        expect(shift).to_have_text("-3.0")
        page.evaluate("app.extensionManager.command.execute('Comfy.Undo')")
        expect(shift).to_have_text(f"+{higher:.1f}")
        expect(end).to_be_visible()

        number = page.evaluate(_LINK_SHIFT)
        for value in (-5, -7):
            set_widgets(page, number, value=value)
            run(page, comfy)
            expect(shift).to_have_text(f"{value}.0")

        with paused(comfy):
            expect(live).to_contain_text("ComfyUI is not answering")
        expect(live).to_contain_text("Speaking as")
        end.click()
        expect(links).to_have_count(1)
        stop.click()

        begin_a_take()
        page.evaluate("app.extensionManager.command.execute('Comfy.NewBlankWorkflow')")
        expect(page.get_by_text("The stream has ended")).to_be_visible()
        assert page.evaluate("tapped.track.readyState") == "ended"
        switch_to(page, "speak-live")
        expect(live).to_contain_text("The stream ended when")
        expect(links).to_have_count(2)

        # A reload, after an update, and with the microphone refused.
        begin_a_take()
        source = worker.read_text("utf-8")
        worker.write_text(source.replace("was lost", "is lost"), "utf-8")
        page.context.grant_permissions([])
        try:
            reload(page)
            expect(live).to_contain_text("The stream ended when")
            expect(links).to_have_count(3)
            page.context.grant_permissions(["microphone"])
            page.evaluate(TAP)
            page.evaluate(_AS_FIREFOX)
            begin_a_take()
        finally:
            worker.write_text(source, "utf-8")
        assert page.evaluate("[tapped.track.label, tapped.tap.context.sinkId]") == ["Fake Audio Input 2", cable]

        comfy.restart()
        expect(live).to_contain_text("The connection to ComfyUI is lost")
        expect(live).to_contain_text("Run the workflow")
        expect(links).to_have_count(4)
        samples, rate = soundfile.read(io.BytesIO(downloaded(links.first)[1]))
        assert rate == 44_100 and samples.any()
        run(page, comfy)
        start.click()
        expect(live).to_contain_text("Speaking as")

        # The cable is unplugged.
        page.evaluate("void (navigator.mediaDevices.enumerateDevices = async () => [])")
        page.evaluate("navigator.mediaDevices.dispatchEvent(new Event('devicechange'))")
        expect(live).to_contain_text("That output is no longer there")
        assert errors == []
