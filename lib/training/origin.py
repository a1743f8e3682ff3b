"""Fine-tuning: a `base` that is a run, one of its checkpoints or a voice lends its shape and its weights."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..core.errors import MenuraError
from ..core.host import Host
from ..core.settings import AUTO
from ..core.tensor_files import read_checkpoint
from ..dataset.store import Dataset
from ..features.streams import Inputs
from ..voices.load import load_voice
from ..voices.rvc_file import weights_of
from ..voices.rvc_shapes import posterior_layers
from ..voices.settings import NO_INDEX, LoadSettings
from ..voices.voice import Voice
from .checkpoints import Checkpoint
from .recipe import CRITICS, Plan, Recipe
from .recipes import RECIPES
from .recipes.choices import FULL_SIZE_BASE, chosen
from .run import Run
from .settings import NO_BASE, TrainSettings

_RECIPE_OF = {"source-filter": "quick", "rvc": "rvc", "vits-svc": "vits-svc"}
# A voice does not record its preset, and the small ones learn at a rate that would wreck a large voice.
_FULL_SIZE_PARAMETERS = 10**7
_SHAPING = ("recipe", "sample_rate", "encoder", "pitch", "decoder")


@dataclass(frozen=True)
class Origin:
    """`fixed` are the settings that it was trained with, and `model` what it knows of a plan's."""

    fixed: dict[str, str]
    preset: str
    model: dict[str, Any]
    weights: Checkpoint | Voice

    def plan(self, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        changed = [name for name, value in self.fixed.items() if getattr(settings, name) not in (AUTO, value)]
        for name in changed:
            if name not in ("encoder", "pitch"):
                raise self._contradicted(name)
        if (self.preset, settings.preset) == ("full", "small"):
            raise MenuraError(FULL_SIZE_BASE)
        fresh = replace(chosen(settings, preset=self.preset, **self.fixed), base=NO_BASE)
        if isinstance(self.weights, Checkpoint):
            has_critics = bool(self.weights.under(f"networks/{CRITICS}."))
        else:
            has_critics = (fresh.recipe, self.preset) == ("rvc", "full")  # Those of RVC's own base.
        if has_critics and settings.critics_from < 0:
            fresh = replace(fresh, critics_from=0.0)
        plan = RECIPES[fresh.recipe].plan(host, dataset, fresh)
        inputs, asked = (Inputs.from_json(model["inputs"]) for model in (self.model, plan.model))
        if "encoder" in changed:
            if asked.width != inputs.width:
                raise self._contradicted("encoder")
            inputs = replace(inputs, content=asked.content)
        inputs = replace(inputs, tracker=inputs.tracker and asked.tracker)
        return Plan(replace(plan.settings, base=settings.base), plan.model | self.model | {"inputs": asdict(inputs)})

    def _contradicted(self, name: str) -> MenuraError:
        return MenuraError(f"The base was trained with '{name}' {self.fixed[name]}. Set '{name}' to auto.")

    def lend_to(self, recipe: Recipe) -> None:
        if isinstance(self.weights, Voice):
            recipe.load_voice(self.weights)
        elif not self.weights.lend_to(recipe.networks):
            raise MenuraError("The base's checkpoint does not fit its own run.json. Use the run's voice instead.")


def find_origin(host: Host, base: str) -> Origin | None:
    """None if `base` names nothing, or one of RVC's G files, which the recipe rvc reads itself."""
    path = None if base in (AUTO, NO_BASE) else host.find_model("bases", base)
    if path is None:
        return None
    if path.is_dir():
        if not (path / "run.json").is_file():
            raise MenuraError(f"The base {path} is a folder, but not a run. Choose a run, a voice or a G file.")
        run = Run.open(path)
        if checkpoint := run.checkpoints.newest(host):
            return _from_run(run, checkpoint)
        raise MenuraError(f"The run '{path.name}' has no checkpoint to fine-tune. Choose its voice as the base.")
    if path.parent.name == "checkpoints" and (path.parent.parent / "run.json").is_file():
        return _from_run(Run.open(path.parent.parent), Checkpoint.read(path))
    return None if _is_generator_file(path) else _from_voice(load_voice(path, LoadSettings(index=NO_INDEX)))


def _is_generator_file(path: Path) -> bool:
    return path.suffix.lower() != ".zip" and posterior_layers(weights_of(read_checkpoint(path))) > 0


def _from_run(run: Run, checkpoint: Checkpoint) -> Origin:
    settings = run.plan.settings
    return Origin({name: getattr(settings, name) for name in _SHAPING}, settings.preset, run.plan.model, checkpoint)


def _from_voice(voice: Voice) -> Origin:
    inputs, config = voice.info.inputs, voice.synthesizer.config
    fixed = {
        "recipe": _RECIPE_OF[voice.architecture],
        "sample_rate": str(voice.sample_rate),
        "encoder": "+".join(stream.encoder for stream in inputs.content),
        "pitch": inputs.tracker or AUTO,
        "decoder": getattr(config, "decoder_kind", AUTO),
    }
    is_large = sum(weight.numel() for weight in voice.parameters()) > _FULL_SIZE_PARAMETERS
    return Origin(fixed, "full" if is_large else AUTO, {"inputs": asdict(inputs), "synthesizer": asdict(config)}, voice)
