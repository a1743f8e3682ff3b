"""The entry point that ComfyUI loads."""

import sys
from typing import Any

WEB_DIRECTORY = "./web"


def comfy_entrypoint() -> Any:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise RuntimeError("Menura needs Python 3.11 or newer. Run ComfyUI with a newer Python.")
    # Imported here, because tools such as pytest also load this file, outside any package.
    from .nodes import MenuraExtension

    return MenuraExtension()
