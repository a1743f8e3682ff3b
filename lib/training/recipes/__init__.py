"""One module for each kind of model that can be trained."""

from collections.abc import Sequence

from ...audio.sound import Sound
from ...core.host import Host
from ...core.weights import private_randomness
from ...dataset.store import Dataset
from ..recipe import Plan, Recipe
from ..settings import TrainSettings
from .flow import FlowRecipe
from .flow_latents import LatentFlowRecipe
from .quick import QuickRecipe
from .rvc import RvcRecipe
from .svc import SvcRecipe
from .tts import TtsRecipe
from .vocoder import VocoderRecipe

RECIPES: dict[str, type[Recipe]] = {
    "quick": QuickRecipe,
    "rvc": RvcRecipe,
    "vits-svc": SvcRecipe,
    "vocoder": VocoderRecipe,
    "flow": FlowRecipe,
    "tts": TtsRecipe,
}


def recipe_class_of(settings: TrainSettings) -> type[Recipe]:
    return LatentFlowRecipe if settings.recipe == "flow" and settings.latents else RECIPES[settings.recipe]


def build_recipe(host: Host, dataset: Dataset, plan: Plan, sources: Sequence[Sound] = ()) -> Recipe:
    """With the random weights of the plan's seed."""
    with private_randomness(plan.settings.seed):
        recipe = recipe_class_of(plan.settings)(host, dataset, plan)
    recipe.sources = sources
    return recipe
