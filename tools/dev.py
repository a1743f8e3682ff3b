"""Try Menura, or test it, on a machine that has only Python 3.11 or newer.

Each command makes or reuses an environment in your cache folder. It uses the ComfyUI at COMFYUI_PATH,
or else downloads a pinned copy.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("Menura needs Python 3.11 or newer. Run this with a newer Python.")

from devkit.environment import PLUGIN, SetupError, copy_plugin, ready_comfyui, ready_newest_pyav, ready_python


def lint(python: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        # mypy needs the plugin's folder to have a name that Python could import, and a clone's may not.
        alias = Path(scratch, "menura_plugin")
        copy_plugin(alias)
        commands: list[list[str | Path]] = [
            ["ruff", "check", "."],
            ["ruff", "format", "--check", "."],
            ["mypy", alias],
        ]
        return max(subprocess.call([python, "-m", *command], cwd=PLUGIN) for command in commands)


def test_pyav(base: Path, further: list[str]) -> int:
    """The tests of reading and writing files that need no PyTorch. An attribute that PyAV deprecates fails them."""
    files = [f"tests/audio/test_{name}.py" for name in ("damage", "like", "markers", "videos")]
    options = ["--noconftest", "-p", "devkit.audio_only", "-W", "error::DeprecationWarning", "-n", "logical"]
    command: list[str | Path] = [
        ready_newest_pyav(base),
        "-P",
        "-m",
        "pytest",
        *options,
        "--maxprocesses=4",
        *files,
        *further,
    ]
    return subprocess.call(command, cwd=PLUGIN)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="clone a voice in a real ComfyUI and convert a file with it")
    demo.add_argument("--recordings", type=Path, help="a folder, zip or file of one person's speech; 30 s are used")
    demo.add_argument("--source", type=Path, help="the audio to convert")
    test = commands.add_parser("test", help="run the tests; further arguments go to pytest", allow_abbrev=False)
    tier = test.add_mutually_exclusive_group()
    tier.add_argument("--quick", action="store_true", help="leave out the tests marked slow")
    tier.add_argument("--release", action="store_true", help="add each frontend and renderer, and the toy GPU run")
    pyav = commands.add_parser("test-pyav", help="run the tests of audio and video files on the newest PyAV")
    pyav.add_argument("--python", type=Path, default=sys.executable, help="the Python to test with")
    commands.add_parser("lint", help="run ruff and mypy")
    commands.add_parser("templates", help="lay out the workflow templates again; needs Chromium")
    installs = commands.add_parser("installs", help="install the last commit in four ways, and run the main job")
    installs.add_argument("--python", type=Path, default=sys.executable, help="the Python to install it under")
    installs.add_argument("--torch", default="2.10.0", help="the version of PyTorch that the host has")
    commands.add_parser("python", help="run the environment's Python with the further arguments")
    given, further = parser.parse_known_args()
    if further and given.command in ("demo", "lint", "templates", "installs"):
        parser.error(f"unrecognized arguments: {' '.join(further)}")
    try:
        if given.command == "test-pyav":
            return test_pyav(given.python, further)
        comfyui = ready_comfyui()
        python = ready_python(comfyui)
    except SetupError as error:
        sys.exit(str(error))
    os.environ["COMFYUI_PATH"] = str(comfyui)
    if given.command == "lint":
        return lint(python)
    if given.command == "test":
        chosen = ["-n", "logical", "--maxprocesses=4"]
        if given.quick:
            chosen += ["-m", "not slow"]
        if given.release:
            chosen.append("--release")
        # Containers often set this, and then each process that a test starts compiles ComfyUI and Menura again.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        # Without -P this folder would be on the path, and our nodes/ would hide ComfyUI's nodes.py.
        return subprocess.call([python, "-P", "-m", "pytest", *chosen, *further], cwd=PLUGIN)
    if given.command == "python":
        return subprocess.call([python, *further])
    if given.command == "templates":
        return subprocess.call([python, "-m", "devkit.templates"], cwd=PLUGIN / "tools")
    if given.command == "installs":
        host = [given.python.absolute(), given.torch]
        return subprocess.call([python, "-m", "devkit.installs", *host], cwd=PLUGIN / "tools")
    sample = PLUGIN / "tools" / "sample"
    inputs = [given.recordings or sample / "synthetic-target", given.source or sample / "synthetic-source.ogg"]
    return subprocess.call([python, "-m", "devkit.demo", *(path.absolute() for path in inputs)], cwd=PLUGIN / "tools")


if __name__ == "__main__":
    sys.exit(main())
