"""Giving the page what Menura wrote: one file, or a batch as a zip. ComfyUI's /view refuses names with '..'."""

import asyncio
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aiohttp import web

from ..lib.core.files import read_json, short_digest, write_json
from .host import log, output_root, temporary_root, user_root
from .uploads import Refusal

# Anything else is only ever saved, so that no file can become a page of this server's.
_SHOWN = {".wav": "audio/wav", ".flac": "audio/flac", ".ogg": "audio/ogg", ".mp3": "audio/mpeg", ".png": "image/png"}


def _listing(report: Path) -> Path:
    return user_root() / "zips" / f"{short_digest(str(report.absolute()))}.json"


def offer_zip(report: Path, names: Iterable[str]) -> None:
    """Note which files belong to a report. Their folder may also hold other jobs' results."""
    write_json(_listing(report), {"names": [*names, report.name]})


def _members(report: Path) -> list[str]:
    if not _listing(report).is_file():
        raise Refusal(404, f"No lines are known for {report.name}. Run Convert Folder again.")
    return list(dict.fromkeys(read_json(_listing(report))["names"]))


def _located(request: web.Request) -> Path:
    """The query is that of /view."""
    query = request.query
    root = temporary_root() if query.get("type") == "temp" else output_root()
    names = query.get("subfolder", ""), query.get("filename", "")
    # Lexical, so that links which the owner placed in the folder work. On Windows this also drops trailing dots.
    path = Path(os.path.abspath(root.parent.joinpath(*names)))  # noqa: PTH100
    if not path.is_relative_to(root.absolute()) or "\0" in str(path):
        raise Refusal(400, "Only what is in Menura's own folders can be fetched.")
    if not os.path.isfile(path):  # noqa: PTH113 (it also answers for a name that is too long)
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
    if "zip" not in request.query:
        kind = None if "save" in request.query else _SHOWN.get(path.suffix.lower())
        return web.FileResponse(path, headers=_headers(path.name, kind))
    names = await asyncio.to_thread(_members, path)
    response = web.StreamResponse(headers=_headers(f"{path.parent.name}.zip", None))
    await response.prepare(request)

    def pack(sink: Any) -> None:
        with zipfile.ZipFile(sink, "w", strict_timestamps=False) as archive:
            for name in names:
                archive.write(path.parent / name, name)

    try:
        await asyncio.to_thread(pack, _Sink(response))
    except OSError as error:
        # The status has been sent. A broken connection is the one way to tell the browser that the zip is not whole.
        log.warning("Menura: the zip of %s was cut short: %s", path.parent.name, error)
        if request.transport:
            request.transport.abort()
    return response
