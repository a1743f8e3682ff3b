"""The host outside ComfyUI: for the command line and for Python programs."""

import functools
import logging
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from .devices import fastest_precision
from .environment import environment
from .errors import Cancelled, MenuraError, one_line
from .host import MAX_RESIDENTS, ModelKind, Network, array_cache

log = logging.getLogger("menura")


def default_models_folder() -> Path:
    variables = environment()
    if variables.menura_models:
        return variables.menura_models
    if sys.platform == "win32":
        cache = variables.localappdata or Path.home() / "AppData/Local"
    elif sys.platform == "darwin":
        cache = Path.home() / "Library/Caches"
    else:
        cache = variables.xdg_cache_home or Path.home() / ".cache"
    return cache / "menura/models"


def _usable_device(name: str | None) -> torch.device:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise MenuraError(f"The device '{name}' cannot be used ({one_line(error)}). Try 'cpu'.") from error


class LocalHost:
    """Logs notices, shows no progress and accepts any path as a model's name."""

    may_autotune = may_download = True

    def __init__(self, device: str | None = None, models: Path | None = None) -> None:
        self.device = _usable_device(device)
        self.training_precision = fastest_precision(self.device)
        self.cancel_requested = False
        self._models = models or default_models_folder()
        self._residents: OrderedDict[str, nn.Module] = OrderedDict()

    @functools.cached_property
    def cache(self) -> MutableMapping[Any, np.ndarray]:
        return array_cache()

    def report(self, text: str, progress: float) -> None:
        log.debug(text)

    def notify(self, text: str) -> None:
        log.warning(text)

    def watch(self, run: Path, status: Mapping[str, float]) -> bool:
        return False

    def check_cancelled(self) -> None:
        if self.cancel_requested:
            raise Cancelled

    def resident(self, key: str, label: str, build: Callable[[], Network]) -> Network:
        with torch.inference_mode(False):
            if key not in self._residents:
                self._residents[key] = build()
            self._residents.move_to_end(key)
            while len(self._residents) > MAX_RESIDENTS:
                self._residents.popitem(last=False)
            network = self._residents[key]
            # Moving visits every layer, which counts on a short line.
            is_placed = next(network.parameters(), torch.empty(0, device="meta")).device == self.device
            return cast(Network, network if is_placed else network.to(self.device))

    def release(self, key: str) -> None:
        self._residents.pop(key, None)

    def make_room(self, size: int) -> None:
        for network in self._residents.values():
            network.cpu()

    def find_model(self, kind: ModelKind, name: str) -> Path | None:
        return next((path for path in (self.model_folder(kind) / name, Path(name)) if path.exists()), None)

    def model_folder(self, kind: ModelKind) -> Path:
        return self._models / kind
