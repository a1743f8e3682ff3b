"""Whether memory, threads and open files stay flat over many mixed prompts in one ComfyUI."""

import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import psutil

from devkit.comfy_server import ComfyServer
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.core.local_host import default_models_folder
from support.prompts import OPTIONS, PREPARE, TRAIN, conversion, main_job, node, succeed
from support.sounds import SAMPLE_SOURCE, copy_sample, write

from ..output import report

ROUND = 10
CONTENT_RATE = 50


def training(name: str, steps: int) -> dict:
    prompt = main_job(name, {"batch_size": 2, "sources": ""}, recipe="quick", steps=steps)
    return {key: prompt[key] for key in (PREPARE, TRAIN, OPTIONS)}


def one_round(comfy: ComfyServer, source: Sound, number: int) -> None:
    succeed(comfy, training(f"voice-{number}", 2))
    asked: list[object] = []

    def cancel(text: str) -> None:
        if text.startswith("Training") and not asked:
            asked.append(comfy.client.post("/interrupt"))

    if comfy.client.run(training("cancelled", 100_000), cancel).ending != "interrupted":
        sys.exit(f"A training was not cancelled:\n{comfy.log()[-2000:]}")
    succeed(comfy, {"1": node("LoadAudio", audio="speech.ogg"), "2": node("PreviewAudio", audio=["1", 0])})
    comfy.client.post("/free", {"unload_models": True, "free_memory": True})
    for turn in range(ROUND - 3):
        # One content frame more each time, so that no cache helps and every kernel meets a new shape.
        length = source.rate + ((ROUND - 3) * number + turn) * source.rate // CONTENT_RATE
        write(comfy.base / "input/speech.ogg", source.samples[:, :length], source.rate)
        succeed(comfy, conversion(f"runs/voice-{max(number - turn % 3, 0)}/voice.safetensors", shift=turn))


def prompts(count: int = 200) -> None:
    """The memory, threads and open files of the ComfyUI at COMFYUI_PATH, over many prompts.

    Each round of ten trains briefly, cancels a training, runs a prompt without Menura, presses Free, and converts seven
    times in three voices. Fails if the last quarter's median exceeds the second quarter's by over 5% of memory, or 2
    threads or files.
    """
    source = read_sound(SAMPLE_SOURCE)
    with tempfile.TemporaryDirectory() as folder:
        base, states = Path(folder), []
        paths = {"menura": [default_models_folder()]}
        comfy = ComfyServer(Path(os.environ["COMFYUI_PATH"]), base, paths, ["--cpu"])
        copy_sample(base / "input/my-recordings", [1, 2])
        write(base / "input/speech.ogg", source.samples, source.rate)
        with comfy:
            server = psutil.Process(comfy.process.pid)
            for number in range(count // ROUND):
                one_round(comfy, source, number)
                files = server.num_handles() if sys.platform == "win32" else server.num_fds()
                states.append({"mib": server.memory_info().rss >> 20, "threads": server.num_threads(), "files": files})
                report(prompts=ROUND * (number + 1), **states[-1])
    if not (quarter := len(states) // 4):
        sys.exit(f"To judge the growth, give a --count of {4 * ROUND} or more.")
    early, late = (
        {name: median(state[name] for state in part) for name in states[0]}
        for part in (states[quarter : 2 * quarter], states[-quarter:])
    )
    report(second_quarter=early, last_quarter=late)
    allowed = {"mib": 0.05 * early["mib"], "threads": 2, "files": 2}
    sys.exit(any(late[name] - early[name] > allowed[name] for name in allowed))
