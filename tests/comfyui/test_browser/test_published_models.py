"""The shipped templates from the newest page, with stand-ins that have the published files' quirks."""

import io
import json
import re
import shutil

import pytest
import torch
from playwright.sync_api import expect

from devkit.templates import FOLDER, NOTES, template_path
from menura.audio.read import decode_sound
from menura.voices.faiss_index import encode_index
from support.pages import (
    add_training_options,
    needs_a_browser,
    notices,
    open_prompt,
    open_workflow,
    outputs_of,
    panel,
    press_run,
    prompt_of,
    set_widgets,
)
from support.prompts import THRIFTY, node, shortened
from support.reference import rvc_voice
from support.sounds import SAMPLE_RECORDINGS, SAMPLE_SOURCE, rms
from support.standins import save, save_zip

pytestmark = [needs_a_browser, pytest.mark.renderers("newest-canvas")]


@pytest.fixture(scope="module", autouse=True)
def files(page, comfy, quick_voice_path):
    shortened(SAMPLE_SOURCE, comfy.base / "input/short.wav", 1)
    (comfy.base / "models/menura/voices").mkdir(parents=True, exist_ok=True)
    shutil.copy(quick_voice_path, comfy.base / "models/menura/voices/chosen.safetensors")
    page.evaluate("app.refreshComboInNodes()")


def test_a_downloaded_voice_is_dropped_and_its_result_is_saved_as_mp3(page, comfy, tmp_path):
    members = {
        "Aria_e300_s9000.pth": save(tmp_path / "v.pth", rvc_voice("synth_v2_40k_f0")).read_bytes(),
        "added_IVF5_Flat_nprobe_1_Aria_v2.index": encode_index(torch.randn(200, 768)),
        "preview.ogg": shortened(SAMPLE_RECORDINGS / "01.ogg", tmp_path / "preview.ogg", 3).read_bytes(),
    }
    open_workflow(page, template_path("convert-with-a-downloaded-voice"))
    picker = panel(page, "LoadVoice").locator("input[type=file]")
    (tmp_path / "Aria.onnx").write_bytes(b"\x08\x08\x12\x07pytorch")
    picker.set_input_files(tmp_path / "Aria.onnx")
    expect(panel(page, "LoadVoice")).to_contain_text("Aria.onnx is an ONNX model")
    picker.set_input_files(save_zip(tmp_path / "Aria.zip", members))
    expect(panel(page, "LoadVoice")).to_contain_text("1 of 1 files arrived")
    set_widgets(page, "2", audio="short.wav")
    (saved,) = outputs_of(press_run(page), page, comfy)["4"]["audio"]
    result = decode_sound(io.BytesIO(comfy.client.download("/view", **saved)), "result")
    assert saved["filename"].endswith(".mp3")
    assert (result.rate, len(result.samples)) == (44_100, 1)
    assert result.length / result.rate == pytest.approx(1, abs=0.06)
    assert rms(result.samples) > 0.01
    expect(notices(page, "LoadVoice")).to_contain_text("from preview.ogg in its zip")
    expect(notices(page, "Convert")).to_contain_text("rmvpe.pt differs from the published")
    expect(notices(page, "Convert")).to_contain_text("Pitch shifted by")


def test_rvc_is_trained_with_the_balancer_to_a_pth_that_load_voice_opens(page, comfy):
    open_workflow(page, template_path("fine-tune-rvc-with-the-balancer"))
    set_widgets(page, "1", recordings="my-recordings")
    set_widgets(page, "3", steps=1)
    add_training_options(page, "3", **THRIFTY)
    files = outputs_of(press_run(page), page, comfy)["4"]["files"]
    assert [file["filename"] for file in files] == ["my-rvc-voice.pth", "my-rvc-voice.index"]
    open_prompt(
        page,
        {"1": node("MenuraLoadVoice", voice="exports/my-rvc-voice.pth"), "2": node("MenuraVoiceInfo", voice=["1", 0])},
    )
    (voice,) = outputs_of(press_run(page), page, comfy)["1"]["voice"]
    assert (voice["rvc_version"], voice["inputs"]["tracker"]) == ("v2", "rmvpe")
    assert voice["inputs"]["content"][0]["encoder"] == "contentvec"
    # The index pools about sixteen of the dataset's 200 or so content vectors into each row.
    assert 8 <= voice["bank_rows"] <= 25


def test_check_setup_runs_each_model_and_shows_a_report_without_private_paths(page, comfy):
    open_prompt(page, {"1": node("MenuraCheckSetup")})
    output = outputs_of(press_run(page), page, comfy)["1"]
    passed = {finding["name"].split(" (")[0] for finding in output["findings"] if finding["status"] == "ok"}
    assert passed >= {"ContentVec", "FCPE", "Demucs", "Base f0G40k.pth", "Training step", "Conversion"}
    # The stand-in loads and runs, but its weights know no pitch.
    (fault,) = (finding for finding in output["findings"] if finding["status"] == "FAULT")
    assert fault["name"].startswith("RMVPE") and "in the test sentence, which has 118 Hz" in fault["text"]
    expect(notices(page, "CheckSetup")).to_contain_text("1 fault found")
    expect(notices(page, "CheckSetup")).to_contain_text(re.compile(r"Checked on \d{4}-\d\d-\d\d at \d\d:\d\d"))
    expect(notices(page, "CheckSetup")).to_contain_text("ComfyUI 0.")
    assert comfy.base.name not in output["text"][0]


@pytest.mark.parametrize("name", NOTES)
def test_a_template_can_be_queued_once_its_files_are_chosen(name, page, comfy):
    open_workflow(page, template_path(name))
    for key, item in prompt_of(page).items():
        chosen = {"LoadAudio": {"audio": "short.wav"}, "MenuraLoadVoice": {"voice": "chosen.safetensors"}}
        set_widgets(page, key, **chosen.get(item["class_type"], {}))
    prompt_id = press_run(page)
    while not comfy.client.get(f"/history/{prompt_id}"):
        comfy.client.post("/interrupt")
        page.wait_for_timeout(100)
    queued = comfy.client.get(f"/history/{prompt_id}")[prompt_id]["prompt"][2]
    assert queued.keys() == json.loads((FOLDER / f"api/{name}.json").read_bytes()).keys()
