"""Small runs, and what they leave on disk."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import torch

import menura
from menura.training import recipe as recipes
from menura.training.checkpoints import Checkpoint
from menura.training.planning import make_plan
from menura.training.run import Run
from menura.training.settings import Request

from .standins import TINY_ENCODER

TINY = {"recipe": "quick", "encoder": TINY_ENCODER, "pitch": "fcpe", "batch_size": 2, "steps": 4}
ADVERSARIAL = {"adversarial": 1, "features": 2, "critics_from": 0}
EVERY_LOSS = {"adversarial": 1, "features": 2, "multiscale_mel": 10, "tsi": 1, "tefs": 1, "hpss": 1, "penalty": 1}
# Everything that a checkpoint has to carry.
EVERY_STATE = ADVERSARIAL | {"balancer": "norm", "multiscale_mel": 10, "multiscale_adaptation": 0.05, "ema": 0.9}


def throw(error):
    raise error


def metrics(voice_path):
    return [json.loads(line) for line in (voice_path.parent / "metrics.jsonl").read_text().splitlines()]


def weights(voice_path):
    return torch.cat([weight.flatten() for weight in menura.load_voice(voice_path).parameters()])


def saved_steps(folder):
    return sorted(Run.open(folder).checkpoints.labels())


def newest(folder):
    return Checkpoint.read(Run.open(folder).checkpoints.paths()[0])


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def ready_recipe(host, dataset, **chosen):
    recipe = recipes.build_recipe(host, dataset, make_plan(host, dataset, Request.of(TINY | chosen)))
    recipe.load_data(dry_run=False)
    return recipe


def record_gradients(recipe):
    """A dict that each optimizer fills with the gradient that it is about to apply."""
    seen, make = {}, recipe.optimizer

    def optimizer(network):
        name = next(name for name, candidate in recipe.networks.items() if candidate is network)
        made = make(network)
        made.register_step_pre_hook(
            lambda *_: seen.update({name: torch.cat([weight.grad.flatten() for weight in network.parameters()])})
        )
        return made

    recipe.optimizer = optimizer
    return seen


def relative_error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def train_arguments(dataset, folder, **chosen):
    """What follows `python`, or `torchrun`, on a command line."""
    arguments = ["-m", "menura", "train", str(dataset.folder), str(folder)]
    for name, value in (TINY | chosen).items():
        is_loss = name in ("adversarial", "features", "multiscale_mel")
        arguments += ["--loss", f"{name}={value}"] if is_loss else [f"--{name.replace('_', '-')}", str(value)]
    return arguments


def child_environment(models):
    """One thread each, so that several processes share two cores and compute alike."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return os.environ | {"MENURA_MODELS": str(models), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}


@contextmanager
def locked_by_another_process(folder):
    code = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    folder.mkdir()
    command = [sys.executable, "-c", code, folder / ".lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        yield
        other.communicate(b"\n")


def wait_for(condition, process, seconds=300, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(pause)
