"""A route that makes folders named ignores-case behave as on Windows and macOS, for the calls that uploads make."""

import io
import os
from pathlib import Path

from aiohttp import web
from server import PromptServer

_FOLDER = "ignores-case"
_CALLS = [(os, "stat"), (os, "lstat"), (os, "replace"), (os, "mkdir"), (os, "listdir"), (io, "open")]
_REAL = {name: getattr(module, name) for module, name in _CALLS}


def _on_disk(path):
    if not isinstance(path, str | Path) or _FOLDER not in (parts := Path(path).parts):
        return path
    inside = parts.index(_FOLDER) + 1
    found = Path(*parts[:inside])
    for part in parts[inside:]:
        try:
            names = {name.casefold(): name for name in _REAL["listdir"](found)}
        except OSError:
            names = {}
        found /= names.get(part.casefold(), part)
    return found


def _ignoring_case(call):
    return lambda *values, **options: call(*map(_on_disk, values), **options)


@PromptServer.instance.routes.post("/test/ignore-case")
async def ignore_case(request):
    is_on = (await request.json())["on"]
    for module, name in _CALLS:
        setattr(module, name, _ignoring_case(_REAL[name]) if is_on else _REAL[name])
    return web.Response()
