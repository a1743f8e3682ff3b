"""API prompts, starting from the shipped one."""

import io
import json

from menura.audio.read import decode_sound

from .sounds import ROOT

PREPARE, TRAIN, LOAD_AUDIO, CONVERT, SAVE, OPTIONS = "123456"


def node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs}


def main_job(name, options=None, **training):
    prompt = json.loads((ROOT / "example_workflows/api/train-a-quick-voice.json").read_text(encoding="utf-8"))
    prompt[LOAD_AUDIO]["inputs"]["audio"] = "speech.ogg"
    prompt[TRAIN]["inputs"].update(name=name, **training)
    if options:
        prompt[OPTIONS] = node("MenuraTrainingOptions", **options)
        prompt[TRAIN]["inputs"]["options"] = [OPTIONS, 0]
    return prompt


def conversion(voice, loading=None, **converting):
    """The main job with Load Voice in the place of training."""
    prompt = main_job("unused")
    del prompt[PREPARE]
    prompt[TRAIN] = node("MenuraLoadVoice", voice=voice, **loading or {})
    prompt[CONVERT]["inputs"].update(converting)
    return prompt


def succeed(comfy, prompt, **options):
    outcome = comfy.client.run(prompt, **options)
    assert outcome.ending == "success", f"{outcome.error}\n{comfy.log()[-3000:]}"
    return outcome


def saved_sounds(comfy, outputs):
    return [
        decode_sound(io.BytesIO(comfy.client.download("/view", **file)), "result") for file in outputs[SAVE]["audio"]
    ]
