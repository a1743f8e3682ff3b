"""Fine-tuning: a `base` that is a run, one of its checkpoints or a result gives a new run its shape and weights."""

from dataclasses import dataclass
from typing import Any

import torch

from ..core.errors import MenuraError
from ..core.host import Host
from ..core.registry import FAMILIES
from ..voices.load import NO_INDEX, LoadSettings, load_voice
from ..voices.models import Model
from ..voices.storage import read_model
from ..voices.voice import Voice
from .checkpoints import Checkpoint
from .recipe import DISCRIMINATOR, Recipe
from .run import Run, kind_at
from .settings import NO_BASE, Request, training_specs

FULL_SIZE_BASE = "The base is full size, and the small preset's learning rate would wreck it. Set 'preset' to auto."
# A result does not record its preset, and the small ones learn at a rate that would wreck a large one.
_FULL_SIZE_PARAMETERS = 10**7
# Networks can get used to other ones.
_SWAPPABLE = ("encoder", "pitch")


def contradiction(name: str, value: object) -> MenuraError:
    spec = training_specs()[name]
    return MenuraError(f"The base was trained with '{name}' {spec.spell(value)}. Set '{name}' to {spec.default}.")


@dataclass(frozen=True)
class Base:
    """`settings` are those that it was trained with, and `model` is what it knows of a plan's."""

    settings: dict[str, Any]
    model: dict[str, Any]
    weights: Checkpoint | Model

    def inherit(self, request: Request) -> tuple[Request, Request]:
        """The request for a fresh run of the base's shape, and the part of it that differs from the base."""
        specs = training_specs()
        changed = {name: value for name, value in request.values.items() if self.settings.get(name) != value}
        for name in changed.keys() & self.settings.keys():
            if specs[name].structural and name not in _SWAPPABLE:
                raise contradiction(name, self.settings[name])
        if (self.settings["preset"], request["preset"]) == ("full", "small"):
            raise MenuraError(FULL_SIZE_BASE)
        return request.prefer(**self.settings) | {"base": NO_BASE}, Request(changed)

    def load_into(self, recipe: Recipe) -> None:
        if isinstance(self.weights, Model):
            recipe.load_result(self.weights)
        elif not self.weights.load_into(recipe.networks):
            raise MenuraError("The base's checkpoint does not fit its own run.json. Use the run's voice instead.")


def find_base(host: Host, name: str | None) -> Base | None:
    """None if it names nothing, or a pretrained generator, which its recipe reads itself."""
    path = host.find_model("bases", name) if name and name != NO_BASE else None
    if path is None:
        return None
    if path.is_dir():
        if not (path / "run.json").is_file():
            raise MenuraError(f"The base {path} is a folder, but not a run. Choose a run, a voice or a G file.")
        if checkpoint := Run.open(path).checkpoints.newest(host):
            return _from_run(Run.open(path), checkpoint)
        raise MenuraError(f"The run '{path.name}' has no checkpoint to fine-tune. Choose its voice as the base.")
    if run := Run.holding(path):
        return _from_run(run, Checkpoint.read(path))
    if (kind := kind_at(path)) is not Voice:
        return _from_result(read_model(kind, path))
    if any(family.recipe.is_pretrained(path) for family in FAMILIES.values()):
        return None
    return _from_result(load_voice(path, LoadSettings(index=NO_INDEX)))


def _from_run(run: Run, checkpoint: Checkpoint) -> Base:
    settings = run.plan.settings
    kept = {name: getattr(settings, name) for name, spec in settings.specs().items() if spec.structural}
    # Trained discriminators can teach from the first step.
    kept |= {"critics_from": 0.0} if checkpoint.weights_of(DISCRIMINATOR) else {}
    return Base(kept | {"preset": settings.preset}, run.plan.model, checkpoint)


def _from_result(result: Model) -> Base:
    is_full_size = sum(map(torch.numel, result.parameters())) > _FULL_SIZE_PARAMETERS
    settings, model = result.family.recipe.plan_of(result, is_full_size)
    return Base(settings | {"recipe": result.family.name, "preset": "full" if is_full_size else None}, model, result)
