"""Finding a pretrained model, and fetching it on first use."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import MenuraError, one_line, require
from .files import file_sha256, replacing
from .host import Host, ModelKind
from .progress import Progress

MAX_DOWNLOAD_BYTES = 8 * 2**30
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**18


@dataclass(frozen=True)
class HubFile:
    """A file on the Hub, and its place among the host's models of one kind."""

    kind: ModelKind
    name: str
    repo: str
    path: str
    revision: str = "main"
    sha256: str | None = None

    @property
    def url(self) -> str:
        endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
        hub = require("huggingface_hub")
        return hub.hf_hub_url(self.repo, self.path, revision=self.revision, endpoint=endpoint)


@dataclass(frozen=True)
class WebFile:
    """As HubFile, for a model that its makers publish elsewhere."""

    kind: ModelKind
    name: str
    url: str
    sha256: str | None = None


class NotPublished(MenuraError):
    """The Hub has no such file."""


class _DownloadFailed(Exception):
    pass


def rvc_file(kind: ModelKind, path: str, sha256: str) -> HubFile:
    """A file published by the RVC project."""
    revision = "e6d0c1a17da07c33557852f9dfa2bd44cc75737d"
    return HubFile(kind, path.rpartition("/")[2], "lj1995/VoiceConversionWebUI", path, revision, sha256)


def obtain(host: Host, file: HubFile | WebFile) -> Path:
    """The host's copy, or the one in the Hub's own cache, or a fresh download."""
    if found := host.find_model(file.kind, file.name):
        return found
    if isinstance(file, HubFile):
        cached = require("huggingface_hub").try_to_load_from_cache(file.repo, file.path, revision=file.revision)
        if isinstance(cached, str):
            return Path(cached)
    target = host.model_folder(file.kind) / file.name
    try:
        _download(host, file, target)
    except _DownloadFailed as error:
        raise MenuraError(
            f"The model file {file.name} is missing and could not be downloaded: {error}. "
            f"Download {file.url} yourself and save it as {target}"
        ) from error
    return target


def mention_if_unpinned(host: Host, file: HubFile, path: Path) -> None:
    """A file placed by hand is accepted by its shapes, but the user hears that it is another one."""
    if file.sha256 and file_sha256(path) != file.sha256:
        host.notify(f"{path.name} differs from the published {file.path}. Its shapes fit, so it is used.")


def _download(host: Host, file: HubFile | WebFile, target: Path) -> None:
    # As in huggingface_hub, the first of these that is set decides.
    switch = next(filter(os.environ.get, ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")), None)
    if switch and os.environ[switch].upper() in {"1", "ON", "YES", "TRUE"}:
        raise _DownloadFailed(f"{switch} switches downloads off")
    requests = require("requests")
    progress = Progress(host, f"Downloading {file.name}")
    progress.update(0.0, "connecting")
    try:
        response = requests.get(file.url, stream=True, timeout=_TIMEOUT_SECONDS)
    except requests.RequestException as error:
        raise _DownloadFailed(f"the server could not be reached ({type(error).__name__})") from error
    with response:
        if response.status_code == requests.codes.not_found:
            raise NotPublished(
                f"The model file {file.name} is missing, and there is nothing at {file.url}. Check the model's "
                f"name, or get the file elsewhere and save it as {target}"
            )
        if response.status_code == requests.codes.unauthorized:
            raise _DownloadFailed("the name is misspelled, or the model is private or asks for a login")
        if not response.ok:
            raise _DownloadFailed(f"the server answered {response.status_code} {response.reason}")
        digest = hashlib.sha256()
        with replacing(target) as stream:
            for chunk in _chunks(response, progress):
                stream.write(chunk)
                digest.update(chunk)
            if file.sha256 and digest.hexdigest() != file.sha256:
                raise _DownloadFailed("what arrived does not have the expected SHA-256")


def _chunks(response: Any, progress: Progress) -> Iterator[bytes]:
    size = int(response.headers.get("Content-Length", 0))
    received = 0
    try:
        for chunk in response.iter_content(_CHUNK_BYTES):
            received += len(chunk)
            if max(size, received) > MAX_DOWNLOAD_BYTES:
                raise _DownloadFailed(f"it is over the limit of {MAX_DOWNLOAD_BYTES >> 30} GiB")
            total = f" of {size / 1e6:.0f}" if size else ""
            progress.update(min(received / size, 1.0) if size else 0.0, f"{received / 1e6:.0f}{total} MB")
            yield chunk
    except OSError as error:
        raise _DownloadFailed(f"the transfer broke off ({one_line(error, 80)})") from error
    if received < size:
        raise _DownloadFailed("the transfer broke off")
