"""One rank of a group: takes a few steps of each recipe, and saves what it holds afterwards."""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from menura import Dataset
from menura.core.local_host import LocalHost
from menura.training.budget import Position
from menura.training.distributed import launched_group
from menura.training.step_runner import StepRunner
from support.runs import EVERY_STATE, ready_recipe, record_gradients

CASES = {
    # Three examples do not divide evenly between two ranks.
    "quick": EVERY_STATE | {"batch_size": 3, "gradient_norm": "batch", "penalty": 1},
    "accumulated": {"batch_size": 1, "accumulation": 5, "clip_norm": 0},
    "rvc": {"recipe": "rvc", "critics_from": 0, "balancer": "slope"},
    "vits-svc": {"recipe": "vits-svc", "critics_from": 0, "balancer": "share"},
}


def exercise(dataset, group, chosen, host):
    """Step 1 is spoiled on the last rank alone. In bf16, each rank would round its share of the gradient."""
    recipe = ready_recipe(host, dataset, precision="fp32", **chosen)
    gradients, draw = record_gradients(recipe), recipe.draw_batch
    runner = StepRunner(recipe, group)
    runner.run(0, 0.5)
    first = dict(gradients)
    if group.rank == group.size - 1:
        recipe.draw_batch = lambda step: replace(draw(step), audio=draw(step).audio * torch.nan)
    runner.run(1, 0.5)
    streak, recipe.draw_batch = runner.longest_streak(), draw
    runner.run(8, 0.5)
    held = runner.checkpoint(Position())
    return {"gradients": first, "streak": streak, "tensors": held.tensors, "state": held.state}


if __name__ == "__main__":
    host = LocalHost("cpu")
    with launched_group(host.device) as group:
        results = {
            name: exercise(Dataset.open(Path(sys.argv[1])), group, chosen, host) for name, chosen in CASES.items()
        }
        torch.save(results, Path(sys.argv[2], f"{group.rank}.pt"))
