"""ComfyUI's server: its events, routes, queue and history."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from comfy.cli_args import DEFAULT_VERSION_STRING, args
from comfy_execution.graph_utils import ExecutionBlocker
from comfyui_version import __version__ as comfyui_version
from server import PromptServer

from ...lib.doctor.packages import version_of

TRAINING_EVENT, NOTICES_EVENT, MODELS_EVENT = "menura.training", "menura.notices", "menura.models"

log = logging.getLogger("menura")


def comfy_versions() -> dict[str, str]:
    """The page may also be served from a folder that the user names, which has no version."""
    is_packaged = not args.front_end_root and args.front_end_version == DEFAULT_VERSION_STRING
    return {"ComfyUI": comfyui_version, "frontend": version_of("comfyui-frontend-package") if is_packaged else "custom"}


def broadcast(event: str, details: Mapping[str, object]) -> None:
    PromptServer.instance.send_sync(event, details)


def _workflow_of(item: Sequence[Any]) -> Any:
    """Of a queue's item. A prompt that did not come from the page has none."""
    return (item[3].get("extra_pnginfo") or {}).get("workflow")


def running_workflow() -> Any:
    running, _ = PromptServer.instance.prompt_queue.get_current_queue_volatile()
    return _workflow_of(running[0]) if running else None


def finished_prompt(prompt_id: str) -> tuple[Any, dict[str, Any], list[str]]:
    """Its workflow, its nodes' outputs, and the nodes that were cached. Nothing until it is in the history."""
    if not (entry := PromptServer.instance.prompt_queue.get_history(prompt_id).get(prompt_id)):
        return None, {}, []
    cached = [
        node for kind, details in entry["status"]["messages"] if kind == "execution_cached" for node in details["nodes"]
    ]
    return _workflow_of(entry["prompt"]), entry["outputs"], cached


def add_route(method: str, path: str, handler: Callable[..., Any]) -> None:
    PromptServer.instance.routes.route(method, path)(handler)


def running_prompt() -> dict[str, Any]:
    running, _ = PromptServer.instance.prompt_queue.get_current_queue_volatile()
    return running[0][2] if running else {}


@contextmanager
def idle_queue() -> Iterator[bool]:
    """Whether ComfyUI's worker is waiting for a prompt, which it then goes on doing until this ends.
    It also uses the device between prompts, so an empty queue would not show that."""
    queue = PromptServer.instance.prompt_queue
    with queue.mutex:
        yield bool(queue.not_empty._waiters)


def end_of_run() -> Any:
    """As a node's output, it keeps the nodes after it from running, with no error."""
    return ExecutionBlocker(None)
