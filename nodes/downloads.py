"""Giving the page what Menura wrote: one file, or a folder as a zip. ComfyUI's /view refuses names with '..'."""

import asyncio
import os
import re
import zipfile
from pathlib import Path
from typing import Any

from aiohttp import web

from ..lib.core.paths import files_under
from .host import log, output_root, temporary_root
from .uploads import Refusal

# Anything else is only ever saved, so that no file can become a page of this server's.
_SHOWN = {".wav": "audio/wav", ".flac": "audio/flac", ".ogg": "audio/ogg", ".mp3": "audio/mpeg", ".png": "image/png"}
_BOOKKEEPING = re.compile(r"\.(lock|menura-.*|.*\.partial)")


def _located(request: web.Request) -> Path:
    """The query is that of /view."""
    query = request.query
    root = temporary_root() if query.get("type") == "temp" else output_root()
    names = query.get("subfolder", ""), query.get("filename", "")
    # Lexical, so that links which the owner placed in the folder work. On Windows this also drops trailing dots.
    path = Path(os.path.abspath(root.parent.joinpath(*names)))  # noqa: PTH100
    if not path.is_relative_to(root.absolute()) or "\0" in str(path):
        raise Refusal(400, "Only what is in Menura's own folders can be fetched.")
    if not os.path.exists(path):  # noqa: PTH110 (it also answers for a name that is too long)
        raise Refusal(404, f"{path.name[:200]} is no longer there. Run the workflow again.")
    return path


def _headers(name: str, kind: str | None) -> dict[str, str]:
    saved = {} if kind else {"Content-Disposition": _attachment(name)}
    return {"Content-Type": kind or "application/octet-stream", "X-Content-Type-Options": "nosniff", **saved}


def _attachment(name: str) -> str:
    return "attachment; filename*=UTF-8''" + "".join(f"%{byte:02X}" for byte in name.encode(errors="replace"))


class _Sink:
    """What zipfile writes to from its thread. It has no seek, so the zip is made in one pass."""

    def __init__(self, response: web.StreamResponse) -> None:
        self._response, self._loop = response, asyncio.get_running_loop()

    def write(self, data: bytes) -> int:
        asyncio.run_coroutine_threadsafe(self._response.write(bytes(data)), self._loop).result()
        return len(data)

    def flush(self) -> None:
        pass


async def download(request: web.Request) -> web.StreamResponse:
    path = _located(request)
    if not path.is_dir():
        kind = None if "save" in request.query else _SHOWN.get(path.suffix.lower())
        return web.FileResponse(path, headers=_headers(path.name, kind))
    files = await asyncio.to_thread(
        lambda: list(files_under(path, lambda entry: _BOOKKEEPING.fullmatch(entry.name) is not None))
    )
    response = web.StreamResponse(headers=_headers(f"{path.name}.zip", None))
    await response.prepare(request)

    def pack(sink: Any) -> None:
        with zipfile.ZipFile(sink, "w", strict_timestamps=False) as archive:
            for file in files:
                archive.write(file, file.relative_to(path))

    try:
        await asyncio.to_thread(pack, _Sink(response))
    except OSError as error:
        # The status has been sent. A broken connection is the one way to tell the browser that the zip is not whole.
        log.warning("Menura: the zip of %s was cut short: %s", path.name, error)
        if request.transport:
            request.transport.abort()
    return response
