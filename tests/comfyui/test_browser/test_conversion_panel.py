"""The panels of Convert, Recast and Find Speakers."""

import re

import pytest
import soxr
from playwright.sync_api import expect

from devkit.templates import template_path
from menura.audio.read import read_sound
from support.media import packets_of, video
from support.pages import (
    MARKUP,
    doubt,
    downloaded,
    drop,
    needs_a_browser,
    open_template,
    panel,
    plays,
    run,
    set_widgets,
    value_of,
)
from support.scenes import guest_says, host_says, scene
from support.sounds import decibels_apart, write

pytestmark = needs_a_browser


@pytest.mark.renderers("pinned-vue", "newest-canvas")
def test_two_people_of_a_video_are_recast_and_their_timeline_is_corrected(page, comfy, renderer, voice):
    audio, places = scene(
        host=host_says(2), more=host_says(3), guest=guest_says(1), end=guest_says(3), third=guest_says(2)
    )
    source = video(comfy.base / "input/scene.mp4", soxr.resample(audio, 16_000, 48_000))
    page.evaluate("app.refreshComboInNodes()")
    open_template(page, template_path("recast-a-video"))
    set_widgets(page, "1", file="scene.mp4")
    for loader in "34":
        set_widgets(page, loader, voice=voice)
    recast, speakers = panel(page, "Recast"), panel(page, "FindSpeakers")

    def untouched():
        result = comfy.base / "output/video" / run(page, comfy)["7"]["images"][0]["filename"]
        assert packets_of(result) == packets_of(source)
        found = soxr.resample(read_sound(result).mono(), 48_000, 16_000)
        return [name for name, place in places.items() if decibels_apart(found[place], audio[place]) > 10]

    assert untouched() == ["third"]
    expect(recast).to_contain_text(re.compile(r"B: \d+ s, becomes \S.*C: \d+ s, stays"))
    plays(recast.get_by_title("Hear person C"))

    # A third voice goes to the socket that has grown, and a table in which the guest is D keeps him as he is.
    script = """() => {
      const [recast, speakers] = [app.graph.getNodeById("5"), LiteGraph.createNode("MenuraFindSpeakers")];
      speakers.pos = [recast.pos[0] + 410, recast.pos[1] + 330];
      app.graph.add(speakers);
      app.graph.getNodeById("2").connect(0, speakers, "audio");
      app.graph.getNodeById("3").connect(0, recast, "voices.C");
      speakers.connect(0, recast, "timeline");
      return String(speakers.id);
    }"""
    finder = page.evaluate(script)
    assert untouched() == []
    plays(speakers.get_by_title("Hear this turn").first)
    name, table = downloaded(speakers.get_by_role("link"))
    rows = [row for row in table.decode("utf-8-sig").splitlines() if not row.endswith(",B")]
    guest, end = (f"{places[one].start / 16_000 - 0.4},{places[one].stop / 16_000 + 0.4}" for one in ("guest", "end"))
    drop(speakers, {f"{renderer}-{name}": "\n".join([*rows, f"{guest},{MARKUP}", f"{end},B"]).encode()})
    expect(doubt(page, "Recast")).to_contain_text("Out of date")
    assert untouched() == ["guest"]
    expect(speakers.locator(".menura-list")).to_contain_text(MARKUP)
    script = """() => {
      const recast = app.graph.getNodeById("5");
      recast.disconnectInput(recast.findInputSlot("voices.C"));
      // As the end of a drag does.
      app.extensionManager.workflow.activeWorkflow.changeTracker.checkState();
    }"""
    page.evaluate(script)
    expect(doubt(page, "Recast")).to_contain_text("Out of date")
    assert untouched() == ["guest", "third"]
    expect(doubt(page, "Recast")).to_be_empty()
    assert page.locator("#injected").count() == 0

    video(source)
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(doubt(page, "Recast")).to_contain_text("Out of date")
    set_widgets(page, "1", file="any.mp4")
    page.evaluate("app.extensionManager.workflow.activeWorkflow.changeTracker.checkState()")
    expect(page.get_by_text("this was reset: file").last).to_be_visible()
    assert value_of(page, finder, "file") == ""


@pytest.mark.renderers("pinned-canvas", "newest-vue")
def test_a_guest_is_hidden_and_the_panel_lists_all_that_is_unchanged(page, comfy, renderer, voice):
    audio, places = scene(host=host_says(2), guest=guest_says(1), more=host_says(3))
    write(comfy.base / "input/interview.wav", audio)
    page.evaluate("app.refreshComboInNodes()")
    open_template(page, template_path("hide-a-guest"))
    set_widgets(page, "1", audio="interview.wav")
    set_widgets(page, "2", voice=voice)
    shown = panel(page, "Convert")

    def untouched():
        outputs = run(page, comfy)
        result = read_sound(comfy.base / "output/audio" / outputs["4"]["audio"][0]["filename"])
        found = soxr.resample(result.mono(), result.rate, 16_000)
        same = [name for name, place in places.items() if decibels_apart(found[place], audio[place]) > 6]
        return same, outputs["3"]["conversion"][0]["scene"]["identical"]

    same, identical = untouched()
    assert "guest" not in same
    assert all(
        end < places["guest"].start / 16_000 or start > places["guest"].stop / 16_000 for start, end in identical
    )
    plays(shown.get_by_title("Hear person B"))
    shown.get_by_role("button", name="Passages").click()
    listed = shown.locator("p", has_text="The same as in the source")
    expect(listed).to_be_visible()
    assert listed.inner_text().count(" to ") == len(identical) > 0
    set_widgets(page, "3", anonymous=False)
    shown.get_by_title("Convert person A").click()
    assert untouched() == (["guest"], None)
    expect(doubt(page, "Convert")).to_be_empty()

    set_widgets(page, "3", person="B")
    expect(doubt(page, "Convert")).to_contain_text("Out of date")
    set_widgets(page, "1", audio="speech.wav")
    page.evaluate("app.extensionManager.workflow.activeWorkflow.changeTracker.checkState()")
    expect(shown.get_by_title("Convert person A")).to_have_attribute("aria-pressed", "true")
    assert value_of(page, "3", "person") == "A"
