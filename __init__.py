"""The entry point that ComfyUI loads."""

from typing import Any

WEB_DIRECTORY = "./web"


def comfy_entrypoint() -> Any:
    # Imported here, because tools such as pytest also load this file, outside any package.
    from .nodes import MenuraExtension

    return MenuraExtension()
