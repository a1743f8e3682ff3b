"""The host that the self-test works through."""

import functools
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

from ..core.host import Host, ModelKind, Network, Quiet, array_cache


class SideHost(Quiet):
    """Places networks as `host` does, but downloads nothing, keeps its notices, and lets go of it all at the end.
    With `models`, it finds models there and nowhere else."""

    def __init__(self, host: Host, models: Path | None = None) -> None:
        super().__init__(host)
        self.notices: list[str] = []
        self._keys: set[str] = set()
        self.may_download = False

        def resident(key: str, label: str, build: Callable[[], Network]) -> Network:
            # Under a key of its own, so that a file is really read, and the user's networks stay.
            self._keys.add(f"doctor-{key}")
            return host.resident(f"doctor-{key}", label, build)

        def notify(text: str) -> None:
            self.notices.append(text)

        self.resident, self.notify = resident, notify
        if models is not None:

            def model_folder(kind: ModelKind) -> Path:
                return models / kind

            def find_model(kind: ModelKind, name: str) -> Path | None:
                return models / kind / name if (models / kind / name).exists() else None

            self.model_folder, self.find_model = model_folder, find_model

    @functools.cached_property
    def cache(self) -> MutableMapping[Any, Any]:
        """Its own, or one device would be given the other's features."""
        return array_cache()

    def __enter__(self) -> "SideHost":
        return self

    def __exit__(self, *details: object) -> None:
        for key in self._keys:
            self.release(key)
