"""Finding the run that a request belongs to, or planning a new one."""

from dataclasses import replace
from pathlib import Path

from ..core.errors import MenuraError
from ..core.host import Host
from ..core.registry import FAMILIES
from ..dataset.store import Dataset
from .fine_tuning import FULL_SIZE_BASE, find_base
from .recipe import Plan, recipe_class
from .run import Run, next_place, origin_digest, runs_named
from .settings import NO_BASE, Request


def default_recipe(on_gpu: bool, speakers: int = 1, has_pretrained: bool = False) -> str:
    return max(FAMILIES.values(), key=lambda family: family.recipe.priority(on_gpu, speakers, has_pretrained)).name


def make_plan(host: Host, dataset: Dataset, request: Request, processes: int = 1) -> Plan:
    if (base := find_base(host, request["base"])) is None:
        return _fresh_plan(host, dataset, request, processes)
    inherited, changed = base.inherit(request)
    fresh = _fresh_plan(host, dataset, inherited, processes)
    model = recipe_class(inherited.values).fine_tuned(fresh.model, base.model, changed)
    return Plan(replace(fresh.settings, base=request["base"]), model)


def _fresh_plan(host: Host, dataset: Dataset, request: Request, processes: int) -> Plan:
    on_gpu, speakers, has_pretrained = (
        host.device.type == "cuda",
        len(dataset.speakers),
        request["base"] not in (None, NO_BASE),
    )
    request = request.prefer(
        recipe=default_recipe(on_gpu, speakers, has_pretrained),
        preset="full" if on_gpu or has_pretrained else "small",
        precision=host.training_precision,
        accumulation=processes,
    )
    name, recipe = request["recipe"], recipe_class(request.values)
    if has_pretrained and not recipe.reads_pretrained:
        raise MenuraError(
            f"The base {request['base']!r} is no run or voice, and the recipe {name} takes no G file. "
            "Check its name, or set 'base' to auto."
        )
    if has_pretrained and request["preset"] == "small":
        raise MenuraError(FULL_SIZE_BASE)
    request.check_fits(recipe.settings_class(), name)
    if speakers > recipe.max_speakers:
        other = f"Set 'recipe' to {default_recipe(on_gpu, speakers)}, or prepare a dataset for each speaker."
        limit = f"one. {other}" if recipe.max_speakers == 1 else f"{recipe.max_speakers} at most. Give fewer."
        raise MenuraError(f"The dataset has {speakers} speakers, but the recipe {name} learns {limit}")
    return recipe.plan(host, dataset, request)


def find_run(host: Host, dataset: Dataset, folder: Path, request: Request, processes: int) -> Run:
    """The existing run that was asked for in this way, or a new one that is not on disk yet."""
    existing, on_change = runs_named(folder), request["on_change"]
    # Someone who asks for a restart does not want the run that was fine-tuned from another.
    candidates = [run for run in existing if not (run.parent and on_change == "restart")]
    if found := next((run for run in candidates if run.answers(host, dataset.version, request)), None):
        return found.under(request)
    plan = make_plan(host, dataset, request, processes)
    place, number = next_place(folder, existing)
    new = Run(place, request, plan, dataset.version, origin_digest(host, plan.settings), number)
    if found := next((run for run in candidates if not run.differences(new)), None):
        return found.under(request)
    if not existing:
        return new
    latest = next((run for run in existing if run.checkpoints.paths()), existing[0])
    changes = latest.differences(new)
    summary = f"Since the run '{latest.folder.name}', {'; '.join(changes.values()) or 'a restart was asked for'}."
    if on_change == "stop":
        raise MenuraError(f"{summary} Use another name, or set 'on_change' to fine-tune or restart.")
    host.notify(f"{summary} It stays as it is, and this run is '{new.folder.name}'.")
    # Someone who chose another base wants to start from it.
    inherits = on_change is None and "base" not in changes
    return replace(new, parent=latest.folder.name) if inherits else new
