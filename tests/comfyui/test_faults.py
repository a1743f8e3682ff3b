"""What a user sees in ComfyUI when something is wrong."""

import re

import pytest
import soundfile

from devkit.comfy_client import PromptRefused
from menura.audio.read import read_sound
from menura.audio.write import encode_sound
from support.prompts import PREPARE, conversion, main_job, node, succeed
from support.sounds import ROOT, SAMPLE_SOURCE
from support.standins import TINY_ENCODER, save, snapshot, tiny_rvc_voice


def message(comfy, prompt):
    """The error of a prompt that fails, which must leave every file as it was."""
    before = snapshot(comfy.base / "output"), snapshot(comfy.base / "models")
    try:
        outcome = comfy.client.run(prompt)
        assert outcome.ending == "error"
        text = outcome.error
    except PromptRefused as refusal:
        text = str(refusal)
    assert (snapshot(comfy.base / "output"), snapshot(comfy.base / "models")) == before
    return text


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"recordings": "empty"}, "There are no files in .*empty. Put the recordings in it"),
        ({"recordings": "broken"}, "take.wav is not audio that can be read.* Export it again"),
        ({"recordings": "nowhere"}, "There is no folder, zip or file 'nowhere'.* Put the recordings in"),
        ({}, "No recordings were given"),
        ({"recordings": "../models"}, "leads outside .* extra_model_paths.yaml as 'menura_recordings'"),
        ({"recordings": str(ROOT / "tools/sample")}, "leads outside"),
        ({"recordings": "my-recordings", "name": "../up"}, "The name '../up' contains '/'. Use a plain name"),
        ({"recordings": "my-recordings", "name": "CON"}, "reserved by Windows"),
        ({"recordings": "my-recordings", "held_out": 3}, "held_out"),
    ],
)
def test_preparing(inputs, words, comfy):
    for name in ("empty", "broken"):
        (comfy.base / "input" / name).mkdir(exist_ok=True)
    (comfy.base / "input/broken/take.wav").write_text("not a recording")
    assert re.search(words, message(comfy, {"1": node("MenuraPrepareDataset", **{"name": "faulty"} | inputs)}))


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"encoder": "someone/absent"}, "is not on this machine.* install.py --encoder someone/absent"),
        ({"encoder": "whisper"}, "is missing and could not be downloaded: .* and save it as .*menura.encoders"),
        ({"encoder": "wav2vek"}, "There is no encoder 'wav2vek'. Set 'encoder' to"),
        ({"encoder": str(ROOT)}, "leads outside .* extra_model_paths.yaml as 'menura'"),
        ({"encoder": "../../input"}, "leads outside"),
        ({"encoder": TINY_ENCODER, "recipe": "rvc", "options": {"sample_rate": "16000"}}, "Set 'sample_rate' to"),
        ({"recipe": "fast"}, "'fast' not in"),
    ],
)
def test_training(inputs, words, comfy):
    prompt = main_job("faulty", **inputs)
    succeed(comfy, {PREPARE: prompt[PREPARE]})
    assert re.search(words, message(comfy, prompt))


@pytest.mark.parametrize(
    ("voice", "loading", "words"),
    [
        (
            "absent.pth",
            {},
            "There is no file 'absent.pth' among the voices. Choose one from the list.* looks in .*voices",
        ),
        ("../../comfyui.log", {}, "leads outside"),
        ("stranger.pth", {"index": "../../comfyui.log"}, "leads outside"),
        ("stranger.pth", {}, "leads outside"),
        ("page.pth", {}, "page.pth is a web page"),
    ],
)
def test_loading(voice, loading, words, comfy):
    folder = comfy.base / "models/menura/voices"
    save(folder / "stranger.pth", tiny_rvc_voice() | {"embedder_model": str(ROOT)})
    (folder / "page.pth").write_text("<html>Not found</html>")
    assert re.search(words, message(comfy, conversion(voice, loading, pitch="fcpe")))


def test_a_registered_folder_and_a_pasted_path_are_allowed(comfy):
    for recordings in ("takes", f'"{comfy.base / "registered/takes"}"'):
        outcome = succeed(comfy, {"1": node("MenuraPrepareDataset", name="registered", recordings=recordings)})
        assert "from 1 recording." in outcome.notices("1")


def test_what_load_audio_reads_wrongly_is_read_again(comfy):
    sound = read_sound(SAMPLE_SOURCE)
    data = encode_sound(sound, ".ogg")
    (comfy.base / "input/holed.ogg").write_bytes(data[: len(data) // 3] + data[len(data) // 2 :])
    soundfile.write(comfy.base / "input/big.wav", sound.samples.T, sound.rate, endian="BIG")
    soundfile.write(comfy.base / "input/little.wav", sound.samples.T, sound.rate)
    said, heard = {}, {}
    for name in ("holed.ogg", "big.wav", "little.wav"):
        prompt = {
            "1": node("LoadAudio", audio=name),
            "2": node("MenuraExtractPitch", audio=["1", 0], tracker="fcpe"),
            "3": node("MenuraSavePitch", pitch_track=["2", 0], name=name.replace(".", "-")),
        }
        outcome = succeed(comfy, prompt)
        said[name], heard[name] = (
            outcome.notices("2"),
            comfy.client.download("/view", **outcome.outputs["3"]["files"][0]),
        )
    assert "holed.ogg is damaged: it has lost" in said["holed.ogg"] and "damaged" not in said["little.wav"]
    assert len(heard["holed.ogg"].splitlines()) == pytest.approx(len(heard["little.wav"].splitlines()), abs=2)
    assert heard["big.wav"] == heard["little.wav"]
