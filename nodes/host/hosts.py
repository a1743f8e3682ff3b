"""ComfyUI as the engine's host, for a node and for a live stream."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import comfy.model_management as management
import folder_paths
import torch
from comfy.utils import ProgressBar
from comfy_execution.graph_utils import is_link
from server import PromptServer
from torch import nn

from ...lib.core.devices import fastest_precision, has_tensor_cores, return_freed_memory
from ...lib.core.errors import Cancelled
from ...lib.core.host import MAX_RESIDENTS, ModelKind, Network
from ...lib.core.paths import find_inside
from . import residents
from .folders import MODELS_KEY, model_roots, output_root, registered, voice_roots
from .server import NOTICES_EVENT, TRAINING_EVENT, log, running_prompt

_BAR_STEPS = 1000
_TEXT_SECONDS = 0.25
_EVENT_SECONDS = 1
_WITHOUT_MARKUP = str.maketrans("<>&", "‹›＆")

# By name within output/menura/runs: the status of what is training now, and what has been told to finish.
live_runs: dict[str, dict[str, float]] = {}
finishing_runs: set[str] = set()
# Told of the running node's notices, as `text`, and of the `run` that it trains.
observers: list[Callable[..., None]] = []


class ComfyHost:
    """The host for one execution of one node. `notices` become the node's text."""

    may_download = True

    def __init__(self, node_id: str) -> None:
        self.device: torch.device = management.get_torch_device()
        self.notices: list[str] = []
        self._node_id = node_id
        self._bar = ProgressBar(_BAR_STEPS, node_id)
        self._progress = 0.0
        self._text_shown_at = self._watched_at = 0.0

    @property
    def cache(self) -> MutableMapping[Any, Any]:
        return residents.feature_cache()

    @property
    def training_precision(self) -> str:
        if self.device.type != "cuda":
            return fastest_precision(self.device)
        if management.should_use_bf16(self.device):
            return "bf16"
        return "fp16" if management.should_use_fp16(self.device) and has_tensor_cores(self.device) else "fp32"

    def report(self, text: str, progress: float) -> None:
        if progress < self._progress:
            # A bar only ever reports progress beyond its last, so a new stage needs a new one.
            self._bar = ProgressBar(_BAR_STEPS, self._node_id)
        self._progress = progress
        with _as_cancelled():
            self._bar.update_absolute(int(progress * _BAR_STEPS))
        if progress == 0 or time.monotonic() - self._text_shown_at >= _TEXT_SECONDS:
            self.show_text(text)

    def notify(self, text: str) -> None:
        log.info("Menura: %s", text)
        self.notices.append(text)
        for observe in observers:
            observe(text=list(self.notices))
        self.show_notices()

    def watch(self, run: Path, status: Mapping[str, float]) -> bool:
        name = run.relative_to(output_root().absolute() / "runs").as_posix()
        if live_runs.keys() - {name} or time.monotonic() - self._watched_at >= _EVENT_SECONDS:
            for observe in observers if name not in live_runs else ():
                observe(run=name.partition("/")[0])
            self._watched_at = time.monotonic()
            live_runs.clear()
            live_runs[name] = {key: float(value) for key, value in status.items() if math.isfinite(value)}
            PromptServer.instance.send_sync(
                TRAINING_EVENT, {"node": str(self._node_id), "run": name, **live_runs[name]}
            )
        return name in finishing_runs

    def stop_watching(self) -> None:
        for name in list(live_runs):
            del live_runs[name]
            PromptServer.instance.send_sync(TRAINING_EVENT, {"node": str(self._node_id), "run": name, "ended": True})
        finishing_runs.clear()

    @property
    def has_shown_text(self) -> bool:
        return self._text_shown_at > 0

    def show_text(self, progress: str) -> None:
        self._text_shown_at = time.monotonic()
        # Before version 1.55.18 the page reads this as HTML, and since then as text, so escaping suits only one.
        # Both make a link of an address, and of [[label|address]].
        text = progress.translate(_WITHOUT_MARKUP).replace("[[", "[ [").replace("://", ": //")
        # A file name that is not valid Unicode must not break the message.
        PromptServer.instance.send_progress_text(text.encode(errors="replace"), self._node_id)

    def show_notices(self) -> None:
        """In the node's own widget: the page clears its progress text when the node ends."""
        server = PromptServer.instance
        server.send_sync(NOTICES_EVENT, {"node": str(self._node_id), "text": list(self.notices)}, server.client_id)

    def loaded_file(self, socket: str) -> Path | None:
        """The file of the Load Audio that is linked straight to this input, if one is."""
        prompt = running_prompt()
        link = prompt.get(self._node_id, {}).get("inputs", {}).get(socket)
        source = prompt.get(link[0], {}) if isinstance(link, list) else {}
        name = source["inputs"].get("audio") if source.get("class_type") == "LoadAudio" else None
        return Path(folder_paths.get_annotated_filepath(name)) if isinstance(name, str) else None

    def nodes_before(self, socket: str) -> list[dict[str, Any]]:
        """All that this input is made from, as the prompt has them."""
        prompt, found = running_prompt(), {}
        waiting = [prompt.get(self._node_id, {}).get("inputs", {}).get(socket)]
        while waiting:
            link = waiting.pop()
            if is_link(link) and link[0] in prompt and link[0] not in found:
                found[link[0]] = prompt[link[0]]
                waiting += prompt[link[0]]["inputs"].values()
        return list(found.values())

    def check_cancelled(self) -> None:
        with _as_cancelled():
            management.throw_exception_if_processing_interrupted()

    def resident(self, key: str, label: str, build: Callable[[], Network]) -> Network:
        return residents.placed(key, label, build, self.device, self.show_text)

    def release(self, key: str) -> None:
        residents.release(key)

    def make_room(self, size: int) -> None:
        if self.device.type != "cpu":
            management.free_memory(size, self.device)

    def find_model(self, kind: ModelKind, name: str) -> Path | None:
        cure = f"Move it to {self.model_folder(kind)}, or add its folder's parent to extra_model_paths.yaml as "
        # A base may also be a voice or a run.
        roots = [root / kind for root in model_roots()] + (voice_roots() if kind == "bases" else [])
        if kind == "separators":
            # Other packs keep their RoFormers there, often in a subfolder.
            roots += [folder for root in registered("diffusion_models") for folder in (root, *root.glob("*/"))]
        return find_inside(roots, name, f"{cure}'{MODELS_KEY}'.")

    def model_folder(self, kind: ModelKind) -> Path:
        return model_roots()[0] / kind


class StreamHost(ComfyHost):
    """The host of a live stream, which runs beside the queue. ComfyUI's model manager is not made for a second thread:
    it could unload a running prompt's model, or move ours in the middle of a step. So this never calls it. On the CPU
    a stream shares the networks themselves, and on a GPU it has copies that stay until it ends."""

    def __init__(self) -> None:
        self.device, self.notices = management.get_torch_device(), []
        self._held: dict[str, nn.Module] = {}

    def report(self, text: str, progress: float) -> None:
        pass

    def notify(self, text: str) -> None:
        self.notices.append(text)

    def check_cancelled(self) -> None:
        """Cancel is for the running prompt."""

    def resident(self, key: str, label: str, build: Callable[[], Network]) -> Network:
        if key not in self._held:
            network = residents.for_stream(key, build, self.device)
            self._held = dict([*self._held.items(), (key, network)][-MAX_RESIDENTS:])
        return cast(Network, self._held[key])


@contextmanager
def _as_cancelled() -> Iterator[None]:
    try:
        yield
    except management.InterruptProcessingException as interruption:
        raise Cancelled from interruption


@contextmanager
def hosted(node_id: str) -> Iterator[ComfyHost]:
    """Run the engine for a node. Its cancelling becomes ComfyUI's, and only notices stay on the node."""
    host = ComfyHost(node_id)
    host.show_notices()
    try:
        yield host
    except Cancelled as cancelled:
        raise management.InterruptProcessingException from cancelled
    finally:
        host.stop_watching()
        residents.drop_unreachable()
        return_freed_memory()
        if host.has_shown_text:
            # An older page ignores an empty text, which would leave the last progress showing.
            host.show_text(" ")
