"""The host that the self-test works through."""

import functools
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

from ..core.host import Host, ModelKind, Network, Quiet, array_cache


class SideHost(Quiet):
    """As `host`, but it downloads nothing, collects its notices, and releases its networks at the end.
    With `models`, it finds models there and nowhere else."""

    def __init__(self, host: Host, models: Path | None = None) -> None:
        super().__init__(host)
        self.notices: list[str] = []
        self._keys: set[str] = set()
        self._models, self.may_download = models, False

    def resident(self, key: str, label: str, build: Callable[[], Network]) -> Network:
        # Under a key of its own, so that a file is really read, and the user's networks stay.
        self._keys.add(f"doctor-{key}")
        return self._host.resident(f"doctor-{key}", label, build)

    def notify(self, text: str) -> None:
        self.notices.append(text)

    def model_folder(self, kind: ModelKind) -> Path:
        return self._models / kind if self._models else self._host.model_folder(kind)

    def find_model(self, kind: ModelKind, name: str) -> Path | None:
        if not self._models:
            return self._host.find_model(kind, name)
        return path if (path := self._models / kind / name).exists() else None

    @functools.cached_property
    def cache(self) -> MutableMapping[Any, Any]:
        """Its own, or one device would be given the other's features."""
        return array_cache()

    def __enter__(self) -> "SideHost":
        return self

    def __exit__(self, *details: object) -> None:
        for key in self._keys:
            self.release(key)
