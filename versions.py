"""The oldest Python, ComfyUI and PyTorch that Menura works with. This file itself must load on older ones."""

import re
import sys
from importlib import metadata
from pathlib import Path

PYTHON, COMFYUI, TORCH = "3.11", "0.30.0", "2.6"


class TooOld(Exception):
    pass


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _comfyui_version(folder: Path) -> str:
    """Empty for those from before 2025, which have no such file."""
    path = folder / "comfyui_version.py"
    found = path.is_file() and re.search(r"__version__\D+([\d.]+)", path.read_text(encoding="utf-8"))
    return found[1] if found else ""


def _torch_version() -> str:
    return next((package.version for package in metadata.distributions(name="torch")), "")


def refuse_old_versions(comfyui: "Path | None") -> None:
    for name, needed, found, cure in (
        ("Python", PYTHON, sys.version.split()[0], "Run ComfyUI with a newer Python"),
        ("ComfyUI", COMFYUI, _comfyui_version(comfyui) if comfyui else COMFYUI, "Update ComfyUI"),
        ("PyTorch", TORCH, _torch_version(), "Use the Python that runs ComfyUI, and update its PyTorch"),
    ):
        if _numbers(found) < _numbers(needed):
            raise TooOld(f"Menura needs {name} {needed} or newer, but found {found or 'no version'}. {cure}.")
