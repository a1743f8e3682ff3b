"""Atomic writes, content digests and versioned JSON."""

import functools
import hashlib
import json
import os
import platform
import re
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from itertools import chain, count
from pathlib import Path
from typing import Any, BinaryIO

from .errors import MenuraError, one_line, require

# Called with the finished temporary file, just before it is renamed into place.
Record = Callable[[Path], None]

_WINDOWS_MAX_PATH = 260
_MACHINE = hashlib.sha256(platform.node().encode(errors="replace")).hexdigest()[:4]
_DRAFT = re.compile(r"\.(?:([0-9a-f]{4})-(\d{1,9})-[0-9a-f]{8}|[0-9a-f]+)\.partial")
_ABANDONED_SECONDS = 3600


@contextmanager
def replacing(path: Path, record: Record | None = None) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only if the block ends well."""
    draft = path.with_name(f".{_MACHINE}-{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_drafts_once(path.parent)
        try:
            with draft.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if record:
                record(draft)
            put_in_place(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        reason = error.strerror or one_line(error)
        raise MenuraError(f"Could not write {path} ({reason}). {_cure(path, draft)}") from error


def _cure(*paths: Path) -> str:
    if sys.platform == "win32" and max(len(str(path.absolute())) for path in paths) >= _WINDOWS_MAX_PATH:
        return "The path may be too long for Windows. Use shorter names, or switch on Windows' LongPathsEnabled."
    return (
        "Check that the disk has room, that the folder may be written to and that no other program has the file open."
    )


def put_in_place(draft: Path, path: Path) -> None:
    """On Windows a virus scanner often holds a new file for a moment."""
    for pause in (0.1, 0.5, 2.0):
        try:
            draft.replace(path)
            return
        except PermissionError:
            time.sleep(pause)
    draft.replace(path)


def remove_drafts(folder: Path, below: bool = False) -> None:
    """Clear what killed processes left half written; with `below`, in the whole tree."""
    for draft in (folder.rglob if below else folder.glob)(".*.partial"):
        # It may be finished meanwhile, or be another user's.
        with suppress(FileNotFoundError, PermissionError):
            if (found := _DRAFT.fullmatch(draft.name)) and not _is_being_written(draft, found[1], found[2]):
                draft.unlink()


_remove_drafts_once = functools.lru_cache(maxsize=4096)(remove_drafts)


def _is_being_written(draft: Path, machine: str | None, process: str | None) -> bool:
    if process is None or time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
        return False
    return machine != _MACHINE or require("psutil").pid_exists(int(process))


def write_bytes(path: Path, data: bytes, record: Record | None = None) -> None:
    with replacing(path, record) as stream:
        stream.write(data)


def numbered_names(path: Path) -> Iterator[Path]:
    """a.csv, a-2.csv, a-3.csv and so on."""
    return chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))


def is_free_for(path: Path, data: bytes) -> bool:
    """Whether writing `data` there would lose nothing."""
    return not path.exists() or (path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data)


def write_unless_taken(path: Path, data: bytes) -> Path:
    """A different file of that name stays, and this one gets a number."""
    free = next(place for place in numbered_names(path) if is_free_for(place, data))
    write_bytes(free, data)
    return free


def write_json(path: Path, value: object) -> None:
    write_bytes(path, json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    cure = "Restore it from a copy, or use another name."
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise MenuraError(f"{path} is missing or damaged ({one_line(error)}). {cure}") from error
    if not isinstance(value, dict):
        raise MenuraError(f"{path} does not hold a JSON object. {cure}")
    return value


def check_format(stored: dict[str, Any], newest: int, what: object) -> None:
    version = stored.get("format")
    if not isinstance(version, int):
        raise MenuraError(f"{what} names no format version, so Menura did not write it. Choose another.")
    if version > newest:
        raise MenuraError(f"{what} was written by a newer Menura (format {version}). Update Menura to open it.")


def short_digest(*parts: object) -> str:
    """An 80-bit name for bytes, JSON values or dataclasses: short, because Windows limits the length of paths."""
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=_set_fields).encode()
        digest.update(data)
    return digest.hexdigest()[:20]


def _set_fields(value: Any) -> dict[str, Any]:
    """Without those at their defaults, so that a stored digest still holds when a later version adds a field."""
    return {item.name: getattr(value, item.name) for item in fields(value) if getattr(value, item.name) != item.default}


def file_stamp(path: Path) -> tuple[str, int, int, int]:
    """Changes whenever the file does, without reading it."""
    status = path.stat()
    return str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_sha256(path: Path) -> str:
    return _stamped_sha256(file_stamp(path))


@functools.lru_cache(maxsize=256)
def _stamped_sha256(stamp: tuple[str, int, int, int]) -> str:
    with Path(stamp[0]).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The system drops the lock if this one dies."""
    import filelock

    was_there = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout as error:
        raise MenuraError(f"Another process is writing {folder}. Wait for it, or use another name.") from error
    try:
        yield
    finally:
        lock.release()
        if not was_there:
            with suppress(OSError):  # A job that was refused leaves no empty folder.
                if all(entry.name == ".lock" for entry in folder.iterdir()):
                    (folder / ".lock").unlink(missing_ok=True)
                    folder.rmdir()
