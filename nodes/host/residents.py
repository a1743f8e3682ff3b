"""Networks in ComfyUI's model cache."""

import copy
import functools
import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, cast
from weakref import WeakSet, WeakValueDictionary

import comfy.model_management as management
import torch
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import CallbacksMP
from torch import nn

from ...lib.core.devices import forget
from ...lib.core.host import MAX_RESIDENTS, Network, array_cache
from .server import log

# Room for a batch of tiles, and for the weights' copies in fp16.
_WORKING_BYTES = 3 * 2**29


class MenuraModel(nn.Module):
    """What ComfyUI manages: it assigns `device`, which Transformers' models do not allow.

    When ComfyUI unloads it, the shell lets go of the network, so that the Free buttons free RAM too.
    The shell itself stays, because ComfyUI is still using it at that moment.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network: nn.Module | None = network


class _WholePatcher(ModelPatcher):
    """Only ComfyUI's own layers can run with weights on two devices."""

    def partially_load(self, device: torch.device, extra_memory: float = 0, *arguments: Any, **options: Any) -> int:
        """Load all of it. Under --novram, ComfyUI allows no memory even where a full load was asked for."""
        return super().partially_load(device, math.inf, *arguments, **options)

    def partially_unload(self, *arguments: Any, **options: Any) -> int:
        """Free nothing, so that ComfyUI unloads all of it."""
        return 0


def _empty_shell(patcher: Any, unloaded: bool) -> None:
    """A network that only makes way for another of ours will be needed again in a moment, so it waits in RAM.
    Under --disable-smart-memory, and on a small card, that is so at every switch."""
    if not unloaded:
        return
    if patcher.model.network is not None:
        forget(patcher.model.network)
    if _placing.locked() and _is_held(patcher):
        _waiting.add(patcher)
        return
    patcher.model.network = None
    # One that is still listed was unloaded by ComfyUI, which wants memory back.
    if _is_held(patcher):
        feature_cache().clear()
        _drop_waiting()


def _is_held(patcher: Any) -> bool:
    return any(patcher is held for held in _patchers.values())


def _drop_waiting() -> None:
    """ComfyUI no longer lists these, so its Free buttons reach them only through one that it does."""
    while _waiting:
        _waiting.pop().model.network = None


# ComfyUI holds its models weakly, and drops a node's outputs as soon as another prompt runs.
_patchers: OrderedDict[str, Any] = OrderedDict()
# Held while ComfyUI places one of them, and those that made way for that.
_placing, _waiting = threading.Lock(), WeakSet[Any]()
# What live streams on the CPU hold, for as long as they run.
_streamed = WeakValueDictionary[str, nn.Module]()
feature_cache = functools.cache(array_cache)


def placed(
    key: str, label: str, build: Callable[[], Network], device: torch.device, show: Callable[[str], None]
) -> Network:
    with torch.inference_mode(False):
        for emptied in [name for name, patcher in _patchers.items() if patcher.model.network is None]:
            del _patchers[emptied]
        if key not in _patchers:
            show(f"Loading {label}")
            streamed = _streamed.get(key)
            network = build() if streamed is None else streamed
            patcher = _WholePatcher(MenuraModel(network), device, management.unet_offload_device())
            patcher.add_callback(CallbacksMP.ON_DETACH, _empty_shell)
            _patchers[key] = patcher
            log.info("Menura: loaded %s", label)
        _patchers.move_to_end(key)
        while len(_patchers) > MAX_RESIDENTS:
            release(next(iter(_patchers)))
        _waiting.discard(_patchers[key])
        with _placing:
            management.load_models_gpu([_patchers[key]], memory_required=_WORKING_BYTES, force_full_load=True)
        return cast(Network, _patchers[key].model.network)


def release(key: str) -> None:
    if patcher := _patchers.pop(key, None):
        _waiting.discard(patcher)
        management.unload_model_and_clones(patcher)


def for_stream(key: str, build: Callable[[], nn.Module], device: torch.device) -> nn.Module:
    """Without a call to ComfyUI's model manager."""
    patcher = _patchers.get(key)
    loaded = (patcher.model.network if patcher else None, _streamed.get(key))
    network = next((one for one in loaded if one is not None), None) or build()
    if device.type == "cpu":
        _streamed[key] = network
    else:
        network = copy.deepcopy(network).to(device)
    return network


def drop_unreachable() -> None:
    """Those that wait, if ComfyUI lists none through which its Free buttons could reach them."""
    if not any(_is_held(patcher) for patcher in management.loaded_models()):
        _drop_waiting()
