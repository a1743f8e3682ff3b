"""From a request to a trained model: find or make its run, try it out, train, and write the result."""

import time
from dataclasses import replace
from pathlib import Path

import torch

from ..core.errors import MenuraError
from ..core.files import sole_writer
from ..core.host import Host
from ..core.progress import spoken_duration
from ..core.settings import AUTO
from ..core.weights import private_randomness
from ..dataset.store import Dataset
from .budget import Budget, Position
from .checkpoints import Checkpoint
from .recipe import Recipe
from .recipes.quick import QuickRecipe
from .recipes.rvc import RvcRecipe
from .run import Run, base_digest, next_place, runs_named
from .settings import NO_BASE, TrainSettings
from .trainer import Trainer

RECIPES: dict[str, type[Recipe]] = {"quick": QuickRecipe, "rvc": RvcRecipe}

# Late enough for every stage, so the trial meets every network and the peak of memory.
_TRIAL_SHARE = 1.0
# A first step includes one-off setup. A second one gives a truer pace, unless a CPU is this slow.
_RETIME_UNDER_SECONDS = 5
# Weights, gradients and two moments in float32, and as much again for activations.
_BYTES_PER_PARAMETER = 64


def train(host: Host, dataset: Dataset, folder: Path, settings: TrainSettings) -> Path:
    """The path of the finished model: in `folder`, or in a numbered sibling if that run was a different one."""
    # ComfyUI runs nodes in inference mode, and nothing made there can be trained.
    with torch.inference_mode(False), torch.enable_grad():
        run = _find_run(host, dataset, folder.absolute(), settings)
        recipe_class = RECIPES[run.plan.settings.recipe]
        result = run.folder / recipe_class.result_name
        budget = Budget(settings.steps, settings.minutes)
        if budget == Budget():
            budget = recipe_class.default_budget(dataset, run.plan.settings)
        is_done = run.finished and budget.share(run.finished) >= 1 and run.requested.note == settings.note
        if run.finished and is_done and result.is_file():
            host.notify(
                f"Run '{run.folder.name}' ({run.plan.settings.recipe}) is already trained, to step "
                f"{run.finished.step}. Raise 'minutes' or 'steps' to go on."
            )
            return result
        try:
            _train_run(host, dataset, run, budget)
        except torch.OutOfMemoryError as error:
            raise MenuraError(
                f"The GPU ran out of memory with a batch of {run.plan.settings.batch_size}. Close other programs "
                "that use it and run again to resume, or lower 'batch_size', which goes on in a new run."
            ) from error
        return result


def _find_run(host: Host, dataset: Dataset, folder: Path, settings: TrainSettings) -> Run:
    """The existing run that was asked for in this way, or a new one that is not on disk yet."""
    existing = runs_named(folder)
    # Someone who asks for a restart does not want the run that was fine-tuned from another.
    candidates = [run for run in existing if not (run.parent and settings.on_change == "restart")]
    if found := next((run for run in candidates if run.answers(host, dataset.version, settings)), None):
        return found.under(settings)
    recipe = settings.recipe
    if recipe == AUTO:
        recipe = "rvc" if host.device.type == "cuda" or settings.base not in (AUTO, NO_BASE) else "quick"
    plan = RECIPES[recipe].plan(host, dataset, replace(settings, recipe=recipe))
    place, number = next_place(folder, existing)
    new = Run(place, settings, plan, dataset.version, base_digest(host, plan.settings.base), number)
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


def _train_run(host: Host, dataset: Dataset, run: Run, budget: Budget) -> None:
    seen = run.checkpoints.paths()
    checkpoint = run.checkpoints.newest(host)
    if run.finished and not checkpoint:
        raise MenuraError(
            f"The run '{run.folder.name}' cannot go on, because its checkpoints were deleted. "
            "Train under a new name, or load its voice as it is."
        )
    recipe, origin = _starting_point(host, dataset, run, checkpoint)
    room = _BYTES_PER_PARAMETER * sum(weight.numel() for weight in recipe.networks.parameters())
    host.make_room(room)
    pace = _try_out(host, recipe)
    settings = run.plan.settings
    seconds = budget.seconds_left(checkpoint.position if checkpoint else Position(), pace)
    host.notify(
        f"Recipe {settings.recipe} ({settings.preset}, {settings.sample_rate} Hz) on {host.device}, {origin}: "
        f"about {spoken_duration(seconds)} of training."
    )
    with sole_writer(run.folder):
        if run.checkpoints.paths() != seen:
            raise MenuraError(f"Another process has just trained {run.folder}. Run this again to go on from there.")
        run.save()
        recipe.load_data(trial=False)
        host.make_room(room)  # Again, because the encoder and the tracker have been placed since.
        trainer = Trainer(host, recipe)
        if checkpoint:
            trainer.resume(checkpoint)
            del checkpoint
        trainer.fit(run, budget)
        recipe.write_result(run.folder / recipe.result_name, run.folder.name)
        replace(run, finished=trainer.position, requested=replace(run.requested, note=settings.note)).save()
    position = trainer.position
    host.notify(f"Run '{run.folder.name}' is trained: {position.step} steps in {spoken_duration(position.seconds)}.")


def _starting_point(host: Host, dataset: Dataset, run: Run, checkpoint: Checkpoint | None) -> tuple[Recipe, str]:
    """The recipe with its first weights, and where they came from in words."""
    with private_randomness(run.plan.settings.seed):
        recipe = RECIPES[run.plan.settings.recipe](host, dataset, run.plan)
    if checkpoint:
        return recipe, f"resuming from step {checkpoint.position.step}"
    if run.parent:
        inherited = Run.open(run.folder.with_name(run.parent)).checkpoints.newest(host)
        if inherited and inherited.lend_to(recipe.networks):
            return recipe, f"fine-tuning '{run.parent}'"
        reason = "its networks have other shapes" if inherited else "it has no checkpoint"
        host.notify(f"The run '{run.parent}' cannot be fine-tuned, because {reason}.")
    recipe.load_base()
    base = run.plan.settings.base
    return recipe, "from nothing" if base == NO_BASE else f"from the base {Path(base).name}"


def _try_out(host: Host, recipe: Recipe) -> float:
    """One step and one use of the result, both undone afterwards. Gives the seconds that a step takes."""
    host.report("Trying one training step and one conversion", 0.0)
    weights = {name: value.clone() for name, value in recipe.networks.state_dict().items()}
    state = recipe.state()
    recipe.load_data(trial=True)
    trainer = Trainer(host, recipe)
    for _ in range(2):
        host.check_cancelled()
        started = time.monotonic()
        trainer.take_step(_TRIAL_SHARE)
        trainer.mean_losses()
        pace = time.monotonic() - started
        if pace > _RETIME_UNDER_SECONDS and host.device.type == "cpu":
            break
    recipe.networks.load_state_dict(weights)
    recipe.restore(state)
    recipe.try_result()
    return pace
