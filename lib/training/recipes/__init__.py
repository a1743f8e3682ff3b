"""One module for each kind of model that can be trained."""

from collections.abc import Sequence

from ...audio.sound import Sound
from ...core.host import Host
from ...core.weights import private_randomness
from ...dataset.store import Dataset
from ..recipe import Plan, Recipe
from .quick import QuickRecipe
from .rvc import RvcRecipe
from .svc import SvcRecipe

RECIPES: dict[str, type[Recipe]] = {"quick": QuickRecipe, "rvc": RvcRecipe, "vits-svc": SvcRecipe}


def build_recipe(host: Host, dataset: Dataset, plan: Plan, sources: Sequence[Sound] = ()) -> Recipe:
    """With the random weights of the plan's seed."""
    with private_randomness(plan.settings.seed):
        recipe = RECIPES[plan.settings.recipe](host, dataset, plan)
    recipe.sources = sources
    return recipe
