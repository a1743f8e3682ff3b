"""The only door to comfy.*, folder_paths and the server."""

from .folders import (
    MODELS_KEY,
    RECORDINGS_KEY,
    comfy_models_folder,
    model_roots,
    output_root,
    recording_roots,
    register_folders,
    temporary_root,
    user_root,
    voice_roots,
)
from .hosts import ComfyHost, StreamHost, finishing_runs, hosted, live_runs, observers
from .server import (
    MODELS_EVENT,
    add_route,
    broadcast,
    comfy_versions,
    end_of_run,
    finished_prompt,
    idle_queue,
    log,
    running_workflow,
)

__all__ = [
    "MODELS_EVENT",
    "MODELS_KEY",
    "RECORDINGS_KEY",
    "ComfyHost",
    "StreamHost",
    "add_route",
    "broadcast",
    "comfy_models_folder",
    "comfy_versions",
    "end_of_run",
    "finished_prompt",
    "finishing_runs",
    "hosted",
    "idle_queue",
    "live_runs",
    "log",
    "model_roots",
    "observers",
    "output_root",
    "recording_roots",
    "register_folders",
    "running_workflow",
    "temporary_root",
    "user_root",
    "voice_roots",
]
