"""Fine-tuning: a `base` that is a run, one of its checkpoints or a result lends its shape and its weights."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from ..core.errors import MenuraError
from ..core.host import Host
from ..core.settings import AUTO
from ..core.tensor_files import read_checkpoint
from ..dataset.store import Dataset
from ..features.streams import Inputs
from ..models.flow import FlowConfig
from ..models.flow_field import CONTEXT
from ..models.speedy_speech import SpeechConfig
from ..voices.load import load_voice
from ..voices.models import Model, SpeechModel, VocoderModel, kind_of
from ..voices.rvc_file import weights_of
from ..voices.rvc_shapes import posterior_layers
from ..voices.settings import NO_INDEX, LoadSettings
from ..voices.voice import Voice
from .checkpoints import Checkpoint
from .recipe import CRITICS, Plan, Recipe
from .recipes import recipe_class_of
from .recipes.choices import FULL_SIZE_BASE, chosen
from .run import Run
from .settings import NO_BASE, TrainSettings

_RECIPE_OF = {"source-filter": "quick", "rvc": "rvc", "vits-svc": "vits-svc", "flow": "flow"}
# A voice does not record its preset, and the small ones learn at a rate that would wreck a large voice.
_FULL_SIZE_PARAMETERS = 10**7
_SHAPING = (
    "recipe",
    "sample_rate",
    "encoder",
    "pitch",
    "decoder",
    "mel_bands",
    "block_type",
    "task",
    "objective",
    "latents",
)


@dataclass(frozen=True)
class Origin:
    """`fixed` are the settings that it was trained with, and `model` what it knows of a plan's."""

    fixed: dict[str, Any]
    preset: str
    model: dict[str, Any]
    weights: Checkpoint | Voice | Model

    def plan(self, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        changed = [name for name, value in self.fixed.items() if getattr(settings, name) not in (_unset(name), value)]
        for name in changed:
            if name not in ("encoder", "pitch"):
                raise self._contradicted(name)
        if (self.preset, settings.preset) == ("full", "small"):
            raise MenuraError(FULL_SIZE_BASE)
        kept = {name: value for name, value in self.fixed.items() if name not in changed}
        fresh = replace(chosen(settings, preset=self.preset), base=NO_BASE, **kept)
        if isinstance(self.weights, Checkpoint):
            has_critics = bool(self.weights.under(f"networks/{CRITICS}."))
        else:
            has_critics = (fresh.recipe, self.preset) == ("rvc", "full")  # Those of RVC's own base.
        if has_critics and settings.critics_from < 0:
            fresh = replace(fresh, critics_from=0.0)
        plan = recipe_class_of(fresh).plan(host, dataset, fresh)
        conditions = self.model.get("synthesizer", {}).get("conditions", ())
        if settings.inpainting and CONTEXT not in conditions:
            raise MenuraError("The base was trained without 'inpainting' or infill. Set 'inpainting' to 0.")
        if "inputs" not in self.model:
            if self.model.get("network", {}).get("tracker") and settings.pitch != AUTO:
                self.model["network"] = self.model["network"] | {"tracker": settings.pitch}
            return Plan(replace(plan.settings, base=settings.base), plan.model | self.model)
        inputs, asked = (Inputs.from_json(model["inputs"]) for model in (self.model, plan.model))
        if "encoder" in changed:
            if asked.width != inputs.width:
                raise self._contradicted("encoder")
            inputs = replace(inputs, content=asked.content)
        inputs = replace(inputs, tracker=inputs.tracker and asked.tracker)
        return Plan(replace(plan.settings, base=settings.base), plan.model | self.model | {"inputs": asdict(inputs)})

    def _contradicted(self, name: str) -> MenuraError:
        return MenuraError(f"The base was trained with '{name}' {self.fixed[name]}. Set '{name}' to {_unset(name)}.")

    def lend_to(self, recipe: Recipe) -> None:
        if not isinstance(self.weights, Checkpoint):
            recipe.load_result(self.weights)
        elif not self.weights.lend_to(recipe.networks):
            raise MenuraError("The base's checkpoint does not fit its own run.json. Use the run's voice instead.")


def _unset(name: str) -> Any:
    return TrainSettings.specs()[name].default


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
    if kind := next((kind for kind in (VocoderModel, SpeechModel) if kind.kind == kind_of(path)), None):
        return _from_model(kind.load(path))
    return None if _is_generator_file(path) else _from_voice(load_voice(path, LoadSettings(index=NO_INDEX)))


def _is_generator_file(path: Path) -> bool:
    return path.suffix.lower() != ".zip" and posterior_layers(weights_of(read_checkpoint(path))) > 0


def _from_run(run: Run, checkpoint: Checkpoint) -> Origin:
    settings = run.plan.settings
    return Origin({name: getattr(settings, name) for name in _SHAPING}, settings.preset, run.plan.model, checkpoint)


def _from_voice(voice: Voice) -> Origin:
    inputs, config = voice.info.inputs, voice.synthesizer.config
    fixed: dict[str, Any] = {
        "recipe": _RECIPE_OF[voice.architecture],
        "sample_rate": str(voice.sample_rate),
        "encoder": "+".join(stream.encoder for stream in inputs.content),
        "pitch": inputs.tracker or AUTO,
        "decoder": getattr(config, "decoder_kind", AUTO),
    }
    if isinstance(config, FlowConfig):
        if config.scale is None:
            raise MenuraError("A model of latents is fine-tuned from its run. Give the run's folder as the base.")
        task = "all" if config.tasks[1:] else config.tasks[0]
        fixed |= {"task": task, "objective": config.objective, "mel_bands": config.scale.mel.bands}
        config = replace(config, vocoder=None)
    fixed["encoder"] = fixed["encoder"] or AUTO
    return Origin(fixed, _preset_of(voice), {"inputs": asdict(inputs), "synthesizer": asdict(config)}, voice)


def _from_model(model: Model) -> Origin:
    config = model.network.config
    if isinstance(config, SpeechConfig):
        fixed, mel, config = {"recipe": "tts"}, config.scale.mel, replace(config, vocoder=None)
    else:
        kind = (
            {"decoder": "source-filter"}
            if config.tracker
            else {"decoder": "hifigan", "block_type": str(config.block_type)}
        )
        fixed, mel = {"recipe": "vocoder", **kind}, config.mel
    shape = {"sample_rate": str(mel.rate), "mel_bands": mel.bands}
    return Origin(fixed | shape, _preset_of(model), {"network": asdict(config)}, model)


def _preset_of(result: nn.Module) -> str:
    return "full" if sum(weight.numel() for weight in result.parameters()) > _FULL_SIZE_PARAMETERS else AUTO
