"""The shape of the code base."""

import ast
import re
import subprocess
import sys
import tomllib

import pytest

from support.sounds import ROOT

LAYERS = [
    "core",
    "audio",
    "models",
    "features",
    "losses",
    "dataset",
    "voices",
    "inference",
    "evaluation",
    "training",
    "doctor",
]
COMFYUI = {"comfy", "folder_paths", "server"}


def imports(path):
    """(number of leading dots, first name) of each import."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.partition(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, (node.module or "").partition(".")[0]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    files = list((ROOT / "lib" / layer).rglob("*.py"))
    assert files
    for path in files:
        depth = len(path.relative_to(ROOT / "lib").parts)
        reached = {name for dots, name in imports(path) if dots >= depth}
        assert reached <= set(LAYERS[: LAYERS.index(layer)]), path


def test_comfyui_is_reached_through_one_door_and_the_plugin_only_relatively():
    for path in [*ROOT.glob("lib/**/*.py"), *ROOT.glob("nodes/*.py")]:
        forbidden = {"menura", "lib", "nodes"}
        forbidden |= set() if path == ROOT / "nodes/host.py" else COMFYUI
        forbidden |= set() if path.parent == ROOT / "nodes" else {"comfy_api"}
        assert not forbidden & {name for dots, name in imports(path) if dots == 0}, path


def test_every_package_is_installed_and_has_a_layer():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    found = [
        ".".join(["menura", *path.parent.relative_to(ROOT / "lib").parts]) for path in ROOT.glob("lib/**/__init__.py")
    ]
    assert sorted(listed) == sorted(found)
    assert {name.split(".")[1] for name in found if "." in name} == set(LAYERS)


def test_fragile_libraries_are_not_loaded_with_the_engine():
    code = "import sys, menura.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    fragile = {
        "librosa",
        "numba",
        "faiss",
        "torchaudio",
        "transformers",
        "torchfcpe",
        "soundfile",
        "soxr",
        "av",
        "pydantic",
    }
    assert "menura.training.train" in loaded
    assert not fragile & set(loaded)


def test_what_ships_has_nothing_that_the_registrys_scanner_flags():
    flagged = re.compile(r"os\.environ|getenv|\brequests\b|urllib|httpx|subprocess|os\.system|(?<!\.)\b(eval|exec)\(")
    for path in [*ROOT.glob("*.py"), *ROOT.glob("lib/**/*.py"), *ROOT.glob("nodes/*.py"), *ROOT.glob("web/**/*.js")]:
        assert not flagged.search(path.read_text(encoding="utf-8")), path
