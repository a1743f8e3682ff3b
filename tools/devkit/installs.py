"""Install the last commit in each of four ways into a fresh ComfyUI environment, and run the main job from it.

`python tools/dev.py installs` starts it. The environment takes about 7 GB and is removed at the end.
It has an older PyTorch and, as the newest ComfyUI, no torchaudio: that is where pip is tempted to replace PyTorch.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import soundfile

from menura.core.local_host import default_models_folder

from .comfy_server import ComfyServer
from .environment import PLUGIN, cache_folder, host_requirements

_STEPS = 10
_SOURCE = PLUGIN / "tools/sample/synthetic-source.ogg"
# ComfyUI-Manager leaves these alone.
_SKIPPED = ("torch", "torchaudio", "torchsde", "torchvision")


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


class _Trial:
    def __init__(self, folder: Path, python: Path, comfyui: Path, torch: str) -> None:
        self._folder, self._comfyui, self._torch = folder, comfyui, torch
        _run(python, "-m", "venv", folder / "env")
        self._scripts = folder / "env" / ("Scripts" if sys.platform == "win32" else "bin")
        self._python = self._scripts / "python"
        self._pip("install", f"torch=={torch}", *(line for line in host_requirements(comfyui) if line != "torchaudio"))
        self._hosts_packages = set(self._pip("freeze").splitlines())
        self._recordings = folder / "takes/my-recordings"
        shutil.copytree(
            _SOURCE.with_name("synthetic-target"), self._recordings, ignore=lambda _, names: sorted(names)[6:]
        )

    def _pip(self, *arguments: str | Path) -> str:
        return _run(self._python, "-m", "pip", *arguments, cwd=self._folder)

    def _clone(self, target: Path) -> Path:
        _run("git", "clone", "--quiet", PLUGIN.as_uri(), target)
        return target

    def clone(self) -> Path:
        """As the README says."""
        plugin = self._clone(self._folder / "cloned/custom_nodes/Stimmen v1.0 (für mich)")
        self._pip("install", "--only-binary", ":all:", "-r", plugin / "requirements.txt")
        return self._in_comfyui(plugin)

    def registry_archive(self) -> Path:
        """As ComfyUI-Manager does it, a line at a time."""
        source, plugin = self._clone(self._folder / "to-pack"), self._folder / "unpacked/custom_nodes/menura"
        ignored = _run("git", "ls-files", "--cached", "--ignored", "--exclude-from=.comfyignore", cwd=source)
        with zipfile.ZipFile(self._folder / "node.zip", "w") as archive:
            for name in set(_run("git", "ls-files", cwd=source).splitlines()) - set(ignored.splitlines()):
                archive.write(source / name, name)
        shutil.unpack_archive(self._folder / "node.zip", plugin)
        for line in (plugin / "requirements.txt").read_text(encoding="utf-8").splitlines():
            if line not in _SKIPPED:
                self._pip("install", "--only-binary", ":all:", line)
        return self._in_comfyui(plugin)

    def wheel(self) -> Path:
        self._pip("wheel", "--no-deps", "--wheel-dir", "wheels", self._clone(self._folder / "to-build"))
        return self._on_the_command_line(str(next(self._folder.glob("wheels/*.whl"))), "from-wheel")

    def git_url(self) -> Path:
        return self._on_the_command_line(f"git+{PLUGIN.as_uri()}", "from-url")

    def _in_comfyui(self, plugin: Path) -> Path:
        _run(self._python, "install.py", cwd=plugin)
        # The ComfyUI that the tests pin does not start without it.
        self._pip("install", "--no-deps", f"torchaudio=={self._torch}")
        paths = {"menura": [default_models_folder()], "menura_recordings": [self._recordings.parent]}
        server = ComfyServer(self._comfyui, plugin.parents[1], paths, ["--cpu"], python=self._python, is_installed=True)
        prompt = json.loads((plugin / "example_workflows/api/train-a-quick-voice.json").read_text(encoding="utf-8"))
        prompt["2"]["inputs"]["steps"] = _STEPS
        prompt["3"]["inputs"]["audio"] = Path(shutil.copy(_SOURCE, server.base / "input")).name
        with server:
            outcome = server.client.run(prompt)
        if outcome.ending != "success":
            sys.exit(outcome.error)
        if outcome.outputs["1"]["report"][0]["unchecked"]:
            sys.exit(outcome.notices("1"))
        saved = outcome.outputs["5"]["audio"][0]
        return server.base / "output" / saved["subfolder"] / saved["filename"]

    def _on_the_command_line(self, package: str, name: str) -> Path:
        self._pip("install", package)
        work, menura = self._folder / name, self._scripts / "menura"
        work.mkdir()
        _run(menura, "prepare", self._recordings, "dataset", cwd=work)
        _run(menura, "train", "dataset", "run", "--recipe", "quick", "--steps", str(_STEPS), cwd=work)
        _run(menura, "convert", "run/voice.safetensors", _SOURCE, "converted.wav", cwd=work)
        _run(menura, "score", "run/voice.safetensors", "--dataset", "dataset", "--sources", _SOURCE, cwd=work)
        _run(menura, "doctor", cwd=work)
        return work / "converted.wav"

    def check(self, result: Path) -> None:
        samples, rate = soundfile.read(result)
        if abs(len(samples) / rate - soundfile.info(_SOURCE).duration) > 0.001 or samples.std() < 0.01:
            sys.exit(f"{result} is silent, or not as long as its source.")
        if changed := self._hosts_packages - set(self._pip("freeze").splitlines()):
            sys.exit(f"Installing changed the host's {', '.join(sorted(changed))}.")

    def undo(self) -> None:
        """So that the next way starts from the host's packages too."""
        added = set(self._pip("freeze").splitlines()) - self._hosts_packages
        self._pip("uninstall", "--yes", *(re.split("[= ]", line)[0] for line in added))

    def versions(self) -> str:
        return _run(self._python, "-c", "import sys, torch; print('Python', sys.version.split()[0], torch.__version__)")


def main(python: Path, torch: str) -> None:
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        trial = _Trial(Path(folder), python, Path(os.environ["COMFYUI_PATH"]), torch)
        print(trial.versions(), end="", flush=True)
        for way in (trial.clone, trial.registry_archive, trial.wheel, trial.git_url):
            trial.check(way())
            trial.undo()
            print(f"{way.__name__}: the main job ran, and the host's packages are unchanged.", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
