"""A run on the toy encoder gets toy networks too. Those on any other have their real size."""

import functools
import sys
from dataclasses import replace

from server import PromptServer

from .sizes import shrunk_model


@functools.cache
def _shrink_plans():
    (planning,) = (module for name, module in sys.modules.copy().items() if name.endswith(".lib.training.planning"))
    fresh_plan = planning._fresh_plan

    def toy_plan(*arguments):
        plan = fresh_plan(*arguments)
        is_toy = getattr(plan.settings, "encoder", None) == "tiny"
        return replace(plan, model=shrunk_model(plan.model)) if is_toy else plan

    planning._fresh_plan = toy_plan


def _on_prompt(request):
    # ComfyUI may have loaded this pack before Menura.
    _shrink_plans()
    return request


PromptServer.instance.add_on_prompt_handler(_on_prompt)
