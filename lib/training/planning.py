"""Finding the run that a request belongs to, or planning a new one."""

from dataclasses import replace
from pathlib import Path

from ..core.errors import MenuraError
from ..core.host import Host
from ..core.settings import AUTO
from ..dataset.store import Dataset
from .origin import find_origin
from .recipe import Plan
from .recipes import recipe_class_of
from .recipes.choices import chosen
from .run import Run, lenders_digest, next_place, runs_named
from .settings import NO_BASE, TrainSettings


def make_plan(host: Host, dataset: Dataset, settings: TrainSettings, processes: int = 1) -> Plan:
    settings = chosen(settings, accumulation=processes)
    if origin := find_origin(host, settings.base):
        return origin.plan(host, dataset, settings)
    if settings.base not in (AUTO, NO_BASE):
        usual = "rvc"
    else:
        usual = "vits-svc" if dataset.speakers[1:] else "rvc" if host.device.type == "cuda" else "quick"
    settings = chosen(settings, recipe=usual)
    return recipe_class_of(settings).plan(host, dataset, settings)


def find_run(host: Host, dataset: Dataset, folder: Path, settings: TrainSettings, processes: int) -> Run:
    """The existing run that was asked for in this way, or a new one that is not on disk yet."""
    existing = runs_named(folder)
    # Someone who asks for a restart does not want the run that was fine-tuned from another.
    candidates = [run for run in existing if not (run.parent and settings.on_change == "restart")]
    if found := next((run for run in candidates if run.answers(host, dataset.version, settings)), None):
        return found.under(settings)
    plan = make_plan(host, dataset, settings, processes)
    place, number = next_place(folder, existing)
    new = Run(place, settings, plan, dataset.version, lenders_digest(host, plan.settings), number)
    if found := next((run for run in candidates if not run.differences(new)), None):
        return found.under(settings)
    if not existing:
        return new
    latest = next((run for run in existing if run.checkpoints.paths()), existing[0])
    changes = latest.differences(new)
    summary = f"Since the run '{latest.folder.name}', {'; '.join(changes.values()) or 'a restart was asked for'}."
    if settings.on_change == "stop":
        raise MenuraError(f"{summary} Use another name, or set 'on_change' to fine-tune or restart.")
    host.notify(f"{summary} It stays as it is, and this run is '{new.folder.name}'.")
    # Someone who chose another base wants to start from it.
    inherits = settings.on_change == "fine-tune" and "base" not in changes
    return replace(new, parent=latest.folder.name) if inherits else new
