"""One rank of a process group. It saves what it holds after a few steps of each case, trains each whole run, and
ends with the command that its further arguments give."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch

from menura import Dataset
from menura.cli import main
from menura.core.local_host import LocalHost
from menura.training.budget import Position
from menura.training.distributed import launched_group
from menura.training.settings import Request
from menura.training.step_runner import StepRunner
from menura.training.train import train
from support.runs import EVERY_STATE, TINY, ready_recipe, record_gradients
from support.shrinking import shrinking

CASES = {
    # Three examples do not divide evenly between two ranks.
    "quick": EVERY_STATE | {"batch_size": 3, "gradient_norm": "batch", "penalty": 1},
    "accumulated": {"batch_size": 1, "accumulation": 5, "clip_norm": 0},
    "auto": {"balancer": "auto", "measure_every": 1, "adversarial": 1, "tsi": 1, "critics_from": 0},
    "rvc": {"recipe": "rvc", "critics_from": 0, "balancer": "slope"},
    "vits-svc": {"recipe": "vits-svc", "critics_from": 0, "balancer": "share"},
}
RUNS = {
    "quick": EVERY_STATE | {"batch_size": 1, "steps": 24, "save_every": 4},
    "flow": {"recipe": "flow", "accumulation": 2, "precision": "fp32", "sample_rate": "16000"},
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
    host, dataset, folder = LocalHost("cpu"), Dataset.open(Path(sys.argv[1])), Path(sys.argv[2])
    with shrinking(), launched_group(host.device) as group:
        results = {name: exercise(dataset, group, chosen, host) for name, chosen in CASES.items()}
        torch.save(results, folder / f"{group.rank}.pt")
        for name, chosen in RUNS.items():
            train(host, dataset, folder / name, Request.of(TINY | chosen), group=group)
        with mock.patch("menura.commands.launched_group", lambda device: nullcontext(group)):
            assert main(sys.argv[3:]) == 0
