"""Receiving a file from the page, as a stream and without ComfyUI's limit of 100 MB."""

import asyncio
import hashlib
import shutil
from pathlib import Path, PurePosixPath

from aiohttp import web

from ..lib.audio.read import SOUND_SUFFIXES
from ..lib.core.errors import MenuraError
from ..lib.core.files import file_sha256, replacing
from ..lib.core.paths import checked_name
from ..lib.core.tensor_files import ONNX
from ..lib.voices.load import VOICE_SUFFIXES
from ..lib.voices.pairing import INDEX_SUFFIX
from .host import model_roots, recording_roots

MAX_BYTES = 4 * 2**30
_SPARE_BYTES = 2**29
_CHUNK_BYTES = 2**20
_MAX_DEPTH, _LONGEST_NAME = 8, 200
SUFFIXES = {"recordings": (*SOUND_SUFFIXES, ".zip", ".csv", ".tsv", ".txt"), "voices": (*VOICE_SUFFIXES, INDEX_SUFFIX)}
REFUSED_VOICES = {".onnx": ONNX}


class Refusal(MenuraError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _AlreadyThere(Exception):
    pass


def _place(kind: str, path: str) -> tuple[Path, str]:
    if kind not in SUFFIXES:
        raise MenuraError(f"There is no kind of upload {kind[:40]!r}. Choose one of: {', '.join(SUFFIXES)}.")
    parts = [checked_name(part, _LONGEST_NAME) for part in path.replace("\\", "/").split("/")]
    if len(parts) > _MAX_DEPTH:
        raise MenuraError(f"{path[:200]} is more than {_MAX_DEPTH} folders deep. Upload it as a zip.")
    suffix = PurePosixPath(parts[-1]).suffix.lower()
    if kind == "voices" and suffix in REFUSED_VOICES:
        raise Refusal(415, f"{parts[-1]} is {REFUSED_VOICES[suffix]}.")
    if suffix not in SUFFIXES[kind]:
        raise Refusal(415, f"{parts[-1]} is not among the files taken as {kind}: {' '.join(SUFFIXES[kind])}")
    root = recording_roots()[0] if kind == "recordings" else model_roots()[0] / "voices"
    return root, "/".join(parts)


async def upload(request: web.Request) -> dict[str, object]:
    """The body is the file. Sending one that is already there changes nothing; a different one is refused."""
    root, name = _place(request.query.get("kind", ""), request.query.get("path", ""))
    target, digest, size = root / name, hashlib.sha256(), 0
    too_large = Refusal(413, f"{name} is over the limit of {MAX_BYTES >> 30} GiB. Copy it into {root} yourself.")
    if (request.content_length or 0) > MAX_BYTES:
        raise too_large
    root.mkdir(parents=True, exist_ok=True)
    room = shutil.disk_usage(root).free - _SPARE_BYTES
    try:
        with replacing(target) as stream:
            async for chunk in request.content.iter_chunked(_CHUNK_BYTES):
                size += len(chunk)
                if size > min(MAX_BYTES, room):
                    raise (
                        too_large if size > MAX_BYTES else Refusal(507, f"The disk has no room for {name}. Free some.")
                    )
                digest.update(chunk)
                await asyncio.to_thread(stream.write, chunk)
            # Nothing is awaited between a negative answer and the rename, so two uploads cannot both get one.
            if target.exists():
                if target.is_file() and await asyncio.to_thread(file_sha256, target) == digest.hexdigest():
                    raise _AlreadyThere
                raise Refusal(409, f"A different {name} is already there, and was kept. Rename yours and try again.")
    except _AlreadyThere:
        return {"name": name, "bytes": size, "new": False}
    return {"name": name, "bytes": size, "new": True}
