"""API prompts, starting from the shipped one."""

import io
import json
import re

from menura.audio.read import decode_sound, read_sound

from .sounds import ROOT, SAMPLE_RECORDINGS, write

PREPARE, TRAIN, LOAD_AUDIO, CONVERT, SAVE, OPTIONS = "123456"
# Training Options for a short run. A run converts the first of its 'sources' before it starts and when it ends.
THRIFTY = {"batch_size": 1, "sources": "brief"}


def shortened(source, target, seconds):
    sound = read_sound(source)
    return write(target, sound.samples[:, : seconds * sound.rate], sound.rate)


def shortened_sample(folder, numbers):
    """The start of some of the sample's recordings."""
    for name in (f"{number:02d}.ogg" for number in numbers):
        shortened(SAMPLE_RECORDINGS / name, folder / name, 3)
    return folder


def node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs}


def main_job(name, options=None, **training):
    prompt = json.loads((ROOT / "example_workflows/api/train-a-quick-voice.json").read_text(encoding="utf-8"))
    prompt[LOAD_AUDIO]["inputs"]["audio"] = "speech.ogg"
    prompt[TRAIN]["inputs"].update(name=name, **training)
    # In the place of Export Voice.
    prompt[OPTIONS] = node("MenuraTrainingOptions", **THRIFTY | (options or {}))
    prompt[TRAIN]["inputs"]["options"] = [OPTIONS, 0]
    return prompt


def conversion(voice, loading=None, **converting):
    """The main job with Load Voice in the place of training."""
    prompt = main_job("unused")
    del prompt[PREPARE], prompt[OPTIONS]
    prompt[TRAIN] = node("MenuraLoadVoice", voice=voice, **loading or {})
    prompt[CONVERT]["inputs"].update(converting)
    return prompt


def succeed(comfy, prompt, **options):
    outcome = comfy.client.run(prompt, **options)
    assert outcome.ending == "success", f"{outcome.error}\n{comfy.log()[-3000:]}"
    return outcome


def loads(comfy):
    return re.findall("Menura: loaded (.*)", comfy.log())


def run_folder(comfy, name):
    return comfy.base / "output/menura/runs" / name


def saved_sounds(comfy, outputs):
    return [
        decode_sound(io.BytesIO(comfy.client.download("/view", **file)), "result") for file in outputs[SAVE]["audio"]
    ]
