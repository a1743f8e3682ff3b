"""The demo: run the shipped workflow in a real ComfyUI. `python tools/dev.py demo` starts it."""

import json
import os
import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from menura.audio.filters import resample
from menura.audio.level import limit_peak
from menura.audio.read import SOUND_SUFFIXES, beginning
from menura.audio.sound import Sound
from menura.audio.write import write_sound
from menura.core.errors import MenuraError
from menura.core.local_host import default_models_folder
from menura.core.progress import ignore_progress
from menura.dataset.sources import sources_at

from .comfy_client import PromptRefused
from .comfy_server import ComfyServer
from .environment import PLUGIN, cache_folder

_CLIP_SECONDS, _CLIP_RATE, _PRINT_SECONDS = 30, 48_000, 10


class _Printer:
    """Shows a node's progress now and then."""

    def __init__(self) -> None:
        self._printed_at = 0.0

    def __call__(self, text: str) -> None:
        if text and time.monotonic() - self._printed_at >= _PRINT_SECONDS:
            self._printed_at = time.monotonic()
            print(f"  {text.splitlines()[0]}", flush=True)


def _clip_of(recordings: Path) -> Sound:
    """Their first 30 s."""
    clip = np.zeros(0, np.float32)
    with ExitStack() as open_files:
        for source in sources_at(recordings, open_files, print):
            if Path(source.path).suffix.lower() in SOUND_SUFFIXES and len(clip) < _CLIP_SECONDS * _CLIP_RATE:
                sound = beginning(source.blocks(ignore_progress), _CLIP_SECONDS)
                clip = np.concatenate([clip, resample(sound.mono(), sound.rate, _CLIP_RATE)])
    if not len(clip):
        raise MenuraError(f"There are no recordings in {recordings}. Check the path.")
    return Sound(limit_peak(clip[None, : _CLIP_SECONDS * _CLIP_RATE]), _CLIP_RATE)


def main(recordings: Path, source: Path) -> None:
    if not recordings.exists() or not source.is_file():
        sys.exit(f"There is no {source if recordings.exists() else recordings}. Check the path.")
    if recordings.is_relative_to(PLUGIN / "tools" / "sample"):
        print("The default recordings are synthetic speech, made with Piper. Pass --recordings to use real ones.")
    flags = [] if torch.cuda.is_available() else ["--cpu"]
    server = ComfyServer(
        Path(os.environ["COMFYUI_PATH"]), cache_folder() / "demo", {"menura": [default_models_folder()]}, flags
    )
    try:
        write_sound(server.base / "input/clip.wav", _clip_of(recordings))
    except MenuraError as error:
        sys.exit(str(error))
    shutil.copyfile(source, server.base / "input" / f"source{source.suffix}")
    prompt = json.loads((PLUGIN / "example_workflows/api/a-voice-from-a-short-clip.json").read_text(encoding="utf-8"))
    nodes = {node["class_type"]: key for key, node in prompt.items()}
    prompt[prompt[nodes["MenuraConvert"]]["inputs"]["audio"][0]]["inputs"]["audio"] = f"source{source.suffix}"

    print(f"Starting ComfyUI; its log is {server.log_path}", flush=True)
    with server:
        print(f"Running the workflow on http://{server.client.address}", flush=True)
        try:
            outcome = server.client.run(prompt, _Printer())
        except PromptRefused as refusal:
            sys.exit(f"ComfyUI refused the workflow: {refusal}")
    if outcome.ending != "success":
        sys.exit(outcome.error or "The workflow was cancelled.")
    for kind in ("MenuraCloneVoice", "MenuraConvert"):
        print(outcome.notices(nodes[kind]))
    saved = outcome.outputs[nodes["SaveAudioAdvanced"]]["audio"][0]
    print(f"The converted file is {server.base / 'output' / saved['subfolder'] / saved['filename']}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
