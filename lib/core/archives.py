"""Reading untrusted zips. Members are never unpacked under their own names."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import MenuraError, one_line
from .paths import is_clutter

MAX_MEMBERS = 50_000
MAX_MEMBER_BYTES = 4 * 2**30
MAX_TOTAL_BYTES = 50 * 2**30
# Sound and weights shrink a few times at best; a large member that shrank this much is a zip bomb.
MAX_RATIO = 200
_RATIO_APPLIES_FROM = 64 * 2**20
_SPANNING_MARK_BYTES = 4
_UTF8_FLAG = 0x800
_ENCRYPTED_FLAG = 0x1


def _readable_name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so. Other code pages cannot be told apart, and stay as read."""
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode("utf-8")
    return name.replace("\\", "/")


def check_limits(members: list[zipfile.ZipInfo], label: str) -> None:
    expanded = sum(member.file_size for member in members)
    packed = sum(member.compress_size for member in members)
    if len(members) > MAX_MEMBERS:
        excess = f"holds {len(members):,} files, and the limit is {MAX_MEMBERS:,}"
    elif expanded > MAX_TOTAL_BYTES:
        excess = f"expands to {expanded / 2**30:.0f} GiB, and the limit is {MAX_TOTAL_BYTES >> 30} GiB"
    elif any(member.file_size > MAX_MEMBER_BYTES for member in members):
        excess = f"holds a file over the limit of {MAX_MEMBER_BYTES >> 30} GiB"
    elif expanded > max(_RATIO_APPLIES_FROM, MAX_RATIO * packed):
        excess = f"expands to more than {MAX_RATIO} times its size, which no recording or model does"
    else:
        return
    raise MenuraError(f"{label} {excess}. If you trust it, unpack it yourself and use the files in it.")


class Archive:
    """An open zip; `members` maps readable names to entries, without folders or clutter."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._zip = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
            reason = one_line(error)
            raise MenuraError(f"{path.name} is not a whole zip file ({reason}). Download or copy it again.") from error
        try:
            check_limits(self._zip.infolist(), path.name)
            # A .pth is itself a zip, so a download that stops after one looks like that inner zip.
            if min((member.header_offset for member in self._zip.infolist()), default=0) > _SPANNING_MARK_BYTES:
                raise MenuraError(f"{path.name} is not a whole zip file. Download or copy it again.")
        except MenuraError:
            self._zip.close()
            raise
        named = ((_readable_name(member), member) for member in self._zip.infolist())
        self.members = {name: member for name, member in named if not (name.endswith("/") or is_clutter(name))}

    def __enter__(self) -> "Archive":
        return self

    def __exit__(self, *details: object) -> None:
        self._zip.close()

    def read(self, name: str, size: int | None = None) -> bytes:
        with self.opened(name) as stream:
            return stream.read(self.members[name].file_size if size is None else size)

    @contextmanager
    def opened(self, name: str) -> Iterator[Any]:
        member, cure = self.members[name], "Unpack it yourself and use the files in it."
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise MenuraError(f"{self.path.name} needs a password. {cure}")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MenuraError(f"{self.path.name} uses an uncommon compression. {cure}")
        try:
            with self._zip.open(member) as stream:
                yield stream
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
            raise MenuraError(
                f"{name} in {self.path.name} is damaged ({one_line(error)}). Download or copy the zip again."
            ) from error
