"""The entry point that ComfyUI loads."""

import sys
from pathlib import Path
from typing import Any

WEB_DIRECTORY = "./web"

# Imports are late and conditional, because tools such as pytest also load this file, outside any package.
# The check cannot wait for the entry point, which an old ComfyUI never calls.
if "folder_paths" in sys.modules:
    from .versions import refuse_old_versions

    refuse_old_versions(Path(str(sys.modules["folder_paths"].__file__)).parent)


def comfy_entrypoint() -> Any:
    from .nodes import MenuraExtension

    return MenuraExtension()
