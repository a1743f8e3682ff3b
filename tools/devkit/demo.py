"""The demo: run the shipped workflow in a real ComfyUI. `python tools/dev.py demo` starts it."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import torch

from menura.core.files import short_digest
from menura.core.local_host import default_models_folder

from .comfy_client import PromptRefused
from .comfy_server import ComfyServer
from .environment import PLUGIN, cache_folder

_MINUTES = 3
_PRINT_SECONDS = 10


class _Printer:
    """Shows a node's progress now and then."""

    def __init__(self) -> None:
        self._printed_at = 0.0

    def __call__(self, text: str) -> None:
        if text and time.monotonic() - self._printed_at >= _PRINT_SECONDS:
            self._printed_at = time.monotonic()
            print(f"  {text.splitlines()[0]}", flush=True)


def main(recordings: Path, source: Path) -> None:
    if not recordings.exists() or not source.is_file():
        sys.exit(f"There is no {source if recordings.exists() else recordings}. Check the path.")
    if recordings.is_relative_to(PLUGIN / "tools" / "sample"):
        print("The default recordings are synthetic speech, made with Piper. Pass --recordings to use real ones.")
    paths = {"menura": [default_models_folder()], "menura_recordings": [recordings.resolve().parent]}
    flags = [] if torch.cuda.is_available() else ["--cpu"]
    server = ComfyServer(Path(os.environ["COMFYUI_PATH"]), cache_folder() / "demo", paths, flags)
    shutil.copyfile(source, server.base / "input" / f"source{source.suffix}")

    prompt = json.loads((PLUGIN / "example_workflows/api/train-a-quick-voice.json").read_text(encoding="utf-8"))
    nodes = {node["class_type"]: key for key, node in prompt.items()}
    # Named after the recordings, so that the same ones resume and another person's start afresh.
    name = f"demo-{short_digest(str(recordings))[:6]}"
    prompt[nodes["MenuraPrepareDataset"]]["inputs"].update(name=name, recordings=str(recordings.resolve()))
    prompt[nodes["MenuraTrainVoice"]]["inputs"].update(name=name, recipe="quick", minutes=_MINUTES)
    prompt[nodes["LoadAudio"]]["inputs"]["audio"] = f"source{source.suffix}"

    print(f"Starting ComfyUI; its log is {server.log_path}", flush=True)
    with server:
        print(f"Running the workflow on http://{server.client.address}", flush=True)
        try:
            outcome = server.client.run(prompt, _Printer())
        except PromptRefused as refusal:
            sys.exit(f"ComfyUI refused the workflow: {refusal}")
    if outcome.ending != "success":
        sys.exit(outcome.error or "The workflow was cancelled.")
    for kind in ("MenuraPrepareDataset", "MenuraTrainVoice", "MenuraConvert"):
        print(outcome.notices(nodes[kind]))
    saved = outcome.outputs[nodes["SaveAudioAdvanced"]]["audio"][0]
    print(f"The converted file is {server.base / 'output' / saved['subfolder'] / saved['filename']}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
