"""Prepare Dataset's panel."""

import io
import json
import re
import shutil
import sys
import zipfile

import pytest
from playwright.sync_api import expect

from devkit.templates import template_path
from menura.core.files import write_json
from support.pages import (
    MARKUP,
    add_training_options,
    choose,
    confirm,
    doubt,
    downloaded,
    drop,
    forgive_the_start,
    needs_a_browser,
    notices,
    open_prompt,
    open_workflow,
    outputs_of,
    panel,
    plays,
    press_run,
    prompt_of,
    queueing,
    reload,
    run,
    set_widgets,
    value_of,
)
from support.prompts import PREPARE, THRIFTY, TRAIN, node, shortened_sample, succeed
from support.scenes import podcast
from support.sounds import write
from support.standins import TINY_ENCODER

pytestmark = needs_a_browser


def test_files_are_played_and_dropped_and_their_names_stay_text(page, comfy, renderer):
    folder = shortened_sample(comfy.base / f"input/marked-{renderer}", [1, 2, 3])
    name = f"{MARKUP}.ogg" if sys.platform != "win32" else "&lt; co.ogg"
    (folder / "03.ogg").rename(folder / name)
    open_prompt(page, {PREPARE: node("MenuraPrepareDataset", name=folder.name, recordings=folder.name)})
    run(page, comfy)
    row = panel(page, "PrepareDataset").locator(".menura-row", has_text=name)
    plays(row.get_by_role("button"))
    assert page.locator("#injected").count() == 0
    row.get_by_role("switch").uncheck()
    assert f"/{name}" in page.evaluate("app.graph.serialize()")["nodes"][0]["widgets_values"]
    (report,) = run(page, comfy)[PREPARE]["report"]
    assert [file["path"] for file in report["files"] if not file["used"]] == [name]
    expect(row).to_contain_text("excluded")
    doubtful = sum(bool(file["problems"]) for file in report["files"] if file["used"])
    expect(panel(page, "PrepareDataset")).to_contain_text(re.compile(rf"used\s*{doubtful}\s*with problems"))
    row.get_by_role("switch").check()
    assert prompt_of(page)[PREPARE]["inputs"]["exclude"] == ""


@pytest.mark.renderers("pinned-canvas", "newest-vue")
def test_switches_work_on_a_reopened_dataset_outlast_an_error_and_stay_with_their_person(page, comfy, renderer):
    name, shown = f"reopened-{renderer}", panel(page, "PrepareDataset")
    shortened_sample(comfy.base / "input" / name, [4, 5, 6])
    succeed(comfy, {PREPARE: node("MenuraPrepareDataset", name=name, recordings=name, exclude="06*")})

    def switch(file):
        return shown.locator(".menura-row", has_text=file).get_by_role("switch")

    def used():
        return [file["path"] for file in run(page, comfy)[PREPARE]["report"][0]["files"] if file["used"]]

    open_prompt(page, {PREPARE: node("MenuraPrepareDataset", name="my-voice", recordings="my-recordings")})
    run(page, comfy)
    choose(shown, "Use an earlier dataset…", name)
    switch("04.ogg").uncheck()
    assert used() == ["05.ogg"]
    expect(doubt(page, "PrepareDataset")).to_be_empty()
    switch("05.ogg").uncheck()
    press_run(page)
    expect(notices(page, "PrepareDataset")).to_contain_text("No recording can be used")
    page.keyboard.press("Escape")
    switch("06.ogg").check()
    assert used() == ["06.ogg"]

    set_widgets(page, PREPARE, person="B")
    expect(doubt(page, "PrepareDataset")).to_contain_text("Out of date")
    set_widgets(page, PREPARE, name="my-voice", recordings="my-recordings")
    assert len(used()) == 3
    assert [value_of(page, PREPARE, choice) for choice in ("person", "include", "exclude")] == ["", "", ""]


@pytest.mark.renderers("pinned-vue", "newest-canvas")
def test_a_clip_dropped_on_a_lone_clone_gets_a_loader_and_switches_follow_a_zip_into_its_folder(
    page, comfy, renderer, tmp_path
):
    name, shown = f"zipped-{renderer}", panel(page, "PrepareDataset")
    takes = shortened_sample(tmp_path / "takes", [1, 2])
    shutil.make_archive(comfy.base / "input" / f"old-{name}", "zip", takes)
    prepare = node("MenuraPrepareDataset", name=name, recordings=f"old-{name}.zip", exclude="/01.ogg", person="B")
    open_prompt(page, {PREPARE: prepare, "2": node("MenuraCloneVoice")})
    expect(shown).to_contain_text("They go to a new folder")
    drop(shown, {"more.ogg": (takes / "01.ogg").read_bytes()})
    expect(shown).to_contain_text(f"added to input/{name}")
    drop(panel(page, "CloneVoice"), {f"{name}.ogg": (takes / "02.ogg").read_bytes()})
    expect(panel(page, "CloneVoice")).to_contain_text("1 of 1 files arrived")
    assert value_of(page, value_of(page, "2", "audio")[0], "audio") == f"{name}.ogg"
    assert [value_of(page, PREPARE, one) for one in ("person", "exclude")] == ["B", f"/old-{name}.zip/01.ogg"]


def test_thousands_of_files_and_a_long_run_draw_only_a_little(page, comfy, quick_voice_path):
    files = [
        {"path": f"{number}.wav", "used": True, "problems": [], "faults": [], "seconds": 2} for number in range(5000)
    ]
    write_json(comfy.base / "output/menura/datasets/huge/report.json", {"usable_minutes": 166, "files": files})
    folder = shutil.copytree(quick_voice_path.parent, comfy.base / "output/menura/runs/huge", dirs_exist_ok=True)
    rows = ({"step": step, "seconds": step, "loss/mel": 1 + 1 / step} for step in range(25, 100_001, 25))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    open_prompt(
        page, {PREPARE: node("MenuraPrepareDataset", name="huge"), TRAIN: node("MenuraTrainVoice", name="huge")}
    )
    listing = panel(page, "PrepareDataset").locator(".menura-list")
    expect(listing).to_contain_text("0.wav")
    listing.hover()
    page.mouse.wheel(0, 200_000)
    expect(listing).to_contain_text("4999.wav")
    assert listing.locator(".menura-row").count() < 30
    expect(panel(page, "TrainVoice")).to_contain_text("100,000")
    assert 200 < panel(page, "TrainVoice").locator("path[data-name=training]").get_attribute("d").count("L") <= 300


def test_drops_add_replace_and_remove_and_two_people_stay_apart(page, comfy, renderer, tmp_path):
    alice, bob = f"alice-{renderer}", f"bob-{renderer}"
    takes = {path.name: path.read_bytes() for path in shortened_sample(tmp_path / "takes", [1, 2, 3, 4]).iterdir()}
    shown = panel(page, "PrepareDataset")

    def used():
        return sorted(file["path"] for file in run(page, comfy)[PREPARE]["report"][0]["files"])

    open_prompt(page, {PREPARE: node("MenuraPrepareDataset", name=alice)})
    drop(shown, {"1.ogg": takes["01.ogg"], "what?.ogg": takes["02.ogg"]})
    expect(shown).to_contain_text(f"what?.ogg is stored as {alice}/what_-")
    # Run is pressed while this one is held up.
    held = []
    page.route("**/menura/upload?*", lambda route: held.append(route), times=1)
    shown.locator("input[webkitdirectory]").set_input_files(shortened_sample(tmp_path / "more", [5]))
    expect(shown).to_contain_text("Sending 1 of 1")
    with queueing(page) as answer:
        page.get_by_test_id("queue-button").click()
        expect(page.get_by_text("will run when the upload is done").last).to_be_visible()
        held[0].continue_()
    (report,) = outputs_of(answer.value.json()["prompt_id"], page, comfy)[PREPARE]["report"]
    assert sorted(file["path"][:5] for file in report["files"]) == ["1.ogg", "more/", "what_"]

    play = shown.locator(".menura-row", has_text="1.ogg").get_by_role("button")
    address = play.get_attribute("data-address")
    drop(shown, {"1.ogg": takes["03.ogg"]})
    confirm(page)
    expect(doubt(page, "PrepareDataset")).to_contain_text("Out of date")
    assert (comfy.base / "input" / alice / "1.ogg").read_bytes() == takes["03.ogg"]
    choose(shown, "Remove…", f"{alice}/more/05.ogg")
    confirm(page)
    expect(shown).to_contain_text("was removed")
    assert len(used()) == 2
    expect(play).not_to_have_attribute("data-address", address)

    set_widgets(page, PREPARE, name=bob)
    expect(shown).to_contain_text(f"is the dataset {alice}'s")
    drop(shown, {"4.ogg": takes["04.ogg"], "2.ogg": takes["02.ogg"]})
    expect(shown).to_contain_text(f"added to input/{bob}")
    expect(doubt(page, "PrepareDataset")).to_contain_text("Out of date")
    assert used() == ["2.ogg", "4.ogg"]
    assert len(list((comfy.base / "input" / alice).glob("*.ogg"))) == 2

    choose(shown, "Use an earlier dataset…", alice)
    expect(shown).to_contain_text(f"would replace the dataset '{alice}'")
    assert "is used as it is" in run(page, comfy)[PREPARE]["text"][0]
    expect(shown.locator(".menura-list")).to_contain_text("1.ogg")


@pytest.mark.renderers("pinned-canvas", "newest-vue")
def test_a_voice_from_a_podcast_of_the_person_who_is_chosen(page, comfy, renderer, tmp_path, no_console_error):
    open_workflow(page, template_path("a-voice-from-a-podcast"))
    dataset, name = panel(page, "PrepareDataset"), f"guest-{renderer}"
    set_widgets(page, "1", name=name)
    set_widgets(page, "2", name=name, steps=2, encoder=TINY_ENCODER)
    add_training_options(page, "2", **THRIFTY)
    drop(dataset, {"episode.flac": write(tmp_path / "episode.flac", podcast()[0]).read_bytes()})
    expect(dataset).to_contain_text("arrived")
    assert list(run(page, comfy)) == ["1"]
    expect(notices(page, "PrepareDataset")).to_contain_text("Nobody is chosen yet")
    expect(notices(page, "PrepareDataset")).not_to_contain_text("is kept")
    expect(dataset.get_by_title("Keep person A")).to_have_attribute("aria-pressed", "false")
    expect(dataset.locator(".menura-timeline :is([data-name=A], [data-name=B], [data-name=music])")).to_have_count(3)
    expect(notices(page, "PrepareDataset")).to_contain_text("Cut out: person B")
    plays(dataset.get_by_title("Hear person B"))
    dataset.get_by_title("Keep person B").click()
    reload(page)
    forgive_the_start(no_console_error)
    expect(dataset.get_by_title("Keep person B")).to_have_attribute("aria-pressed", "true")
    choose(dataset, "Use an earlier dataset…", name)
    expect(dataset.get_by_title("Keep person B")).to_have_attribute("aria-pressed", "false")
    dataset.get_by_title("Keep person B").click()
    outputs = run(page, comfy)
    assert [one["kept"] for one in outputs["1"]["report"][0]["people"]] == [False, True]
    expect(dataset.get_by_title("Keep person B")).to_have_attribute("aria-pressed", "true")
    assert zipfile.is_zipfile(io.BytesIO(downloaded(panel(page, "ExportVoice").locator(".menura-download").first)[1]))
    set_widgets(page, "1", name=f"another-{name}")
    expect(page.get_by_text("has another name now").last).to_be_visible()
    assert value_of(page, "1", "person") == ""
    expect(dataset.get_by_title("Keep person B")).to_be_disabled()
