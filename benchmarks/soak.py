"""Do memory, threads and open files stay flat over many mixed prompts in one ComfyUI?

usage: python tools/dev.py python benchmarks/soak.py [PROMPTS]

Each round of ten trains briefly, cancels a training, runs a prompt without Menura, presses Free, and converts
seven times in three voices. The models are the default ones. Prints the server's state after each round, and
exits with 1 if the last quarter's median exceeds the second quarter's by over 5% of memory, or 2 threads or files.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import psutil

from menura.audio.read import read_sound
from menura.core.local_host import default_models_folder

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("tests", "tools")]

from devkit.comfy_server import ComfyServer
from support.prompts import OPTIONS, PREPARE, TRAIN, conversion, main_job, node, succeed
from support.sounds import SAMPLE_SOURCE, copy_sample, write

ROUND = 10
CONTENT_RATE = 50
SOURCE = read_sound(SAMPLE_SOURCE)


def training(name: str, steps: int) -> dict:
    prompt = main_job(name, {"batch_size": 2}, recipe="quick", steps=steps)
    return {key: prompt[key] for key in (PREPARE, TRAIN, OPTIONS)}


def one_round(comfy: ComfyServer, number: int) -> None:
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
        length = SOURCE.rate + ((ROUND - 3) * number + turn) * SOURCE.rate // CONTENT_RATE
        write(comfy.base / "input/speech.ogg", SOURCE.samples[:, :length], SOURCE.rate)
        succeed(comfy, conversion(f"runs/voice-{max(number - turn % 3, 0)}/voice.safetensors", shift=turn))


def main(prompts: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        base, states = Path(folder), []
        paths = {"menura": [default_models_folder()]}
        comfy = ComfyServer(Path(os.environ["COMFYUI_PATH"]), base, paths, ["--cpu"])
        copy_sample(base / "input/my-recordings", [1, 2])
        write(base / "input/speech.ogg", SOURCE.samples, SOURCE.rate)
        with comfy:
            server = psutil.Process(comfy.process.pid)
            for number in range(prompts // ROUND):
                one_round(comfy, number)
                files = server.num_handles() if sys.platform == "win32" else server.num_fds()
                states.append({"mib": server.memory_info().rss >> 20, "threads": server.num_threads(), "files": files})
                print(json.dumps({"prompts": ROUND * (number + 1), **states[-1]}), flush=True)
    quarter = len(states) // 4
    early, late = (
        {name: median(state[name] for state in part) for name in states[0]}
        for part in (states[quarter : 2 * quarter], states[-quarter:])
    )
    print(json.dumps({"second quarter": early, "last quarter": late}))
    allowed = {"mib": 0.05 * early["mib"], "threads": 2, "files": 2}
    sys.exit(any(late[name] - early[name] > allowed[name] for name in allowed))


if __name__ == "__main__":
    count = "".join(sys.argv[1:]) or "200"
    main(int(count)) if count.isdigit() else sys.exit(__doc__)
