"""Checks the environment and makes the model folders. ComfyUI-Manager runs it after requirements.txt.

It installs nothing. Models are otherwise downloaded on first use.
"""

import argparse
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

_PLUGIN = Path(__file__).absolute().parent
_ALIAS = "menura_plugin"


def _plugin_module(name: str) -> Any:
    """By path, as ComfyUI does it: the Python of its portable build cannot import from a script's folder."""
    if _ALIAS not in sys.modules:
        spec = importlib.util.spec_from_file_location(_ALIAS, _PLUGIN / "__init__.py")
        assert spec is not None
        sys.modules[_ALIAS] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{_ALIAS}.{name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--download",
        nargs="*",
        choices=("quick", "rvc", "scores", "separate"),
        help="also download the default models: all of them, or those for the named uses",
    )
    uses = parser.parse_args().download
    comfyui = Path(os.environ.get("COMFYUI_PATH") or _PLUGIN.parent.parent)
    if not (comfyui / "folder_paths.py").is_file():
        sys.exit(f"{comfyui} is not ComfyUI. Put Menura in ComfyUI's custom_nodes, or set COMFYUI_PATH.")
    versions = _plugin_module("versions")
    try:
        versions.refuse_old_versions(comfyui)
    except versions.TooOld as error:
        sys.exit(str(error))
    # ComfyUI Desktop keeps models and plugins apart from its own code.
    base = _PLUGIN.parent.parent if _PLUGIN.parent.name == "custom_nodes" else comfyui
    sys.exit(_plugin_module("lib.installation").install(base / "models" / "menura", uses))


if __name__ == "__main__":
    main()
