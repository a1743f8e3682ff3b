"""Listing the recordings in a folder tree, a zip or one file, or given in memory."""

import functools
import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from ..audio.read import decode_sound, read_sound
from ..audio.sound import Sound
from ..core.archives import Archive
from ..core.errors import MenuraError
from ..core.files import file_sha256, short_digest
from ..core.paths import files_under
from ..core.progress import Advance, ignore_progress


@dataclass(frozen=True)
class Source:
    """One input, not read yet. Each of the functions may raise MenuraError or OSError."""

    path: str
    digest: Callable[[], str]
    sound: Callable[[Advance], Sound]
    data: Callable[[], bytes]


def sources_at(location: Path, open_files: ExitStack, ignore: Path | None = None) -> list[Source]:
    """Everything at `location`, zips opened, except the folder `ignore`. Paths are relative to it."""
    if location.is_file():
        if _is_zip(location):
            return list(_members(open_files.enter_context(Archive(location)), prefix=""))
        return [_file(location, location.name)]
    if not location.is_dir():
        raise MenuraError(f"There is no folder, zip or file {location}. Check the path.")
    sources: list[Source] = []
    ignored = ignore and ignore.resolve()
    try:
        files = list(files_under(location, skip=lambda path: path.is_dir() and path.resolve() == ignored))
    except OSError as error:
        raise MenuraError(f"The folder {error.filename} cannot be read. Check its permissions.") from error
    for file in files:
        name = file.relative_to(location).as_posix()
        try:
            if not file.is_file():
                raise MenuraError(f"{file.name} is a broken link or not an ordinary file. Remove it.")
            if _is_zip(file):
                sources += _members(open_files.enter_context(Archive(file)), prefix=f"{name}/")
            else:
                sources.append(_file(file, name))
        except MenuraError as error:
            sources.append(_failed(name, error))
    return sources


def listen_to(location: Path, path: str, seconds: int) -> Sound:
    """The start of the recording that a report calls `path`."""
    with ExitStack() as open_files:
        found = next((source for source in sources_at(location, open_files) if source.path == path), None)
        if found is None:
            raise MenuraError(f"{path[:200]} is no longer among the recordings. Prepare the dataset again.")
        sound = found.sound(ignore_progress)
    return Sound(sound.mono()[None, : seconds * sound.rate], sound.rate)


def sources_from(sounds: Sequence[Sound]) -> list[Source]:
    def source(name: str, sound: Sound) -> Source:
        def checked(advance: Advance) -> Sound:
            sound.check(name)
            return sound

        data = sound.samples.tobytes
        return Source(name, lambda: short_digest(data(), sound.samples.shape, sound.rate), checked, data)

    return [source(f"audio input {number}", sound) for number, sound in enumerate(sounds, 1)]


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _file(path: Path, name: str) -> Source:
    return Source(name, lambda: file_sha256(path), lambda advance: read_sound(path, advance), path.read_bytes)


def _members(archive: Archive, prefix: str) -> Iterator[Source]:
    def member(name: str) -> Source:
        data = functools.partial(archive.read, name)
        return Source(
            prefix + name,
            lambda: hashlib.sha256(data()).hexdigest(),
            lambda advance: decode_sound(io.BytesIO(data()), name.rpartition("/")[2], advance),
            data,
        )

    return map(member, sorted(archive.members))


def _failed(name: str, error: MenuraError) -> Source:
    def fail(*arguments: object) -> NoReturn:
        raise error

    return Source(name, fail, fail, fail)
