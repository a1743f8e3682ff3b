"""From a request to a trained model: try its run out, train, and write the result."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from ..audio.sound import Sound
from ..core.devices import is_out_of_memory
from ..core.errors import MenuraError
from ..core.files import sole_writer
from ..core.host import Host
from ..core.progress import spoken_duration
from ..core.settings import AUTO
from ..dataset.store import Dataset
from ..voices.models import VocoderModel
from .budget import Budget, Position
from .checkpoints import Checkpoint, DamagedCheckpoint
from .origin import find_origin
from .planning import find_run
from .recipe import Recipe
from .recipes import build_recipe, recipe_class_of
from .retention import Retention
from .run import Run
from .settings import NO_BASE, TrainSettings
from .team import ALONE, Team
from .trainer import Trainer
from .trial import try_out
from .vocoders import given_vocoder, own_vocoder_folder, own_vocoder_settings, vocoder_digest

# Weights, gradients and two moments in float32, and as much again for activations.
_BYTES_PER_PARAMETER = 64


def train(
    host: Host,
    dataset: Dataset,
    folder: Path,
    settings: TrainSettings,
    sources: Sequence[Sound] = (),
    team: Team = ALONE,
) -> Path:
    """The path of the finished model: in `folder`, or in a numbered sibling if that run was a different one.

    `sources` are other speakers' clips for the samples and for early stopping, in place of the built-in ones.
    """
    Retention.parse(settings.keep)
    # ComfyUI runs nodes in inference mode, and nothing made there can be trained.
    with torch.inference_mode(False), torch.enable_grad():
        run = team.led(lambda: find_run(host, dataset, folder.absolute(), settings, team.size))
        if run.dataset_version != dataset.version:
            raise MenuraError(f"The dataset {dataset.folder} differs from the first machine's. Copy it from there.")
        recipe_class = recipe_class_of(run.plan.settings)
        result = run.folder / recipe_class.result_name
        budget = Budget(settings.steps, settings.minutes)
        if budget == Budget():
            budget = recipe_class.default_budget(dataset, run.plan.settings)
        own_vocoder = None
        if recipe_class.needs_vocoder and settings.vocoder == AUTO:
            own_vocoder, budget = own_vocoder_settings(run.plan.settings, budget)
        is_current = run.vocoder_digest == vocoder_digest(host, settings)
        if run.finished and team.led(lambda: run.is_done(budget) and is_current and result.is_file()):
            early = "'patience'" if run.best_step else "'minutes' or 'steps'"
            host.notify(
                f"Run '{run.folder.name}' ({run.plan.settings.recipe}) is already trained, to step "
                f"{run.finished.step}. Raise {early} to go on."
            )
            return result
        try:
            _train_run(build_recipe(host, dataset, run.plan, sources), run, budget, team, own_vocoder)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise MenuraError(
                "The GPU ran out of memory. Close other programs that use it and run again to resume. "
                "If that is not enough, the recipe quick needs far less."
            ) from error
        return result


def _train_run(recipe: Recipe, run: Run, budget: Budget, team: Team, own_vocoder: TrainSettings | None) -> None:
    host, settings = recipe.host, recipe.settings
    if given := given_vocoder(host, settings):
        recipe.take_vocoder(given)
    seen = run.checkpoints.paths()
    checkpoint = team.led(lambda: _newest_checkpoint(host, run))
    start = f"resuming from step {checkpoint.position.step}" if checkpoint else team.led(lambda: _begin(recipe, run))
    room = _BYTES_PER_PARAMETER * sum(weight.numel() for weight in recipe.networks.parameters())
    host.make_room(room)
    trial = try_out(recipe)
    at_once = -int(team.largest(-trial.at_once)[0])
    seconds = budget.seconds_left(checkpoint.position if checkpoint else Position(), trial.step_seconds / team.size)
    host.notify(
        f"Recipe {settings.recipe} ({settings.preset}, {settings.sample_rate} Hz) on {host.device}"
        f"{f' in {team.size} processes' * (team.size > 1)}, {start}: about {spoken_duration(seconds)} of training."
    )
    if at_once < settings.batch_size:
        host.notify(f"To fit in the GPU's free memory, each step takes its examples {at_once} at a time.")
    with ExitStack() as held:

        def take_over() -> None:
            held.enter_context(sole_writer(run.folder))
            if run.checkpoints.paths() != seen:
                raise MenuraError(f"Another process has just trained {run.folder}. Run this again to go on from there.")
            run.save()

        team.led(take_over)
        if own_vocoder:
            host.notify("No vocoder was given, so one is trained first.")
            path = train(host, recipe.dataset, own_vocoder_folder(run.folder), own_vocoder, team=team)
            team.led(lambda: recipe.take_vocoder(VocoderModel.load(path)))
        recipe.load_data(trial=False, first=team.rank / team.size)
        host.make_room(max(room, trial.memory))  # Again, because the encoder and the tracker have been placed since.
        # A run that was told to finish is here only to have its result written again.
        ended = run.finished if run.cut_short_of == budget else None
        trainer = Trainer(run, recipe, Budget(steps=ended.step) if ended else budget, team, at_once)
        if checkpoint:
            trainer.resume(checkpoint)
            checkpoint = None
        trainer.fit()
        team.led(
            lambda: _finish(
                recipe, replace(run, cut_short_of=budget if trainer.was_cut_short or ended else None), trainer
            )
        )


def _newest_checkpoint(host: Host, run: Run) -> Checkpoint | None:
    checkpoint = run.checkpoints.newest(host)
    if run.finished and not checkpoint:
        raise MenuraError(
            f"The run '{run.folder.name}' cannot go on, because its checkpoints were deleted. "
            "Train under a new name, with its voice as the 'base'."
        )
    return checkpoint


def _begin(recipe: Recipe, run: Run) -> str:
    """Give a new run its first weights, and say where they came from."""
    host, base = recipe.host, recipe.settings.base
    if run.parent:
        inherited = Run.open(run.folder.with_name(run.parent)).checkpoints.newest(host)
        if inherited and inherited.lend_to(recipe.networks):
            return f"fine-tuning '{run.parent}'"
        reason = "its networks have other shapes" if inherited else "it has no checkpoint"
        host.notify(f"The run '{run.parent}' cannot be fine-tuned, because {reason}.")
    if base == NO_BASE:
        return "from nothing"
    if origin := find_origin(host, base):
        origin.lend_to(recipe)
    else:
        recipe.load_base()
    return f"from the base {Path(base).name}"


def _finish(recipe: Recipe, run: Run, trainer: Trainer) -> None:
    position, best = trainer.position, trainer.stopped_at_best
    if best:
        try:
            trainer.stepper.restore(Checkpoint.read(run.checkpoints.path(best)))
        except (DamagedCheckpoint, FileNotFoundError) as error:
            raise MenuraError(
                f"The checkpoint of the best step, {best}, is missing or damaged. Set 'patience' to 0 to train on."
            ) from error
        recipe.host.notify(f"Stopped early: the score has not risen since step {best}, so that step is the result.")
    with trainer.stepper.evaluating():
        recipe.write_result(run.folder / recipe.result_name, run.folder.name)
    requested = replace(run.requested, note=recipe.settings.note, patience=recipe.settings.patience)
    digest = vocoder_digest(recipe.host, recipe.settings)
    replace(run, finished=position, best_step=best, requested=requested, vocoder_digest=digest).save()
    duration = spoken_duration(position.seconds)
    recipe.host.notify(f"Run '{run.folder.name}' is trained: {position.step} steps in {duration}.")
