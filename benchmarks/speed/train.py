"""A full-size rvc step, in Menura and in the peers' own loops.

At batch 4 it is about 1,400 GFLOP, so a large gain on a CPU in fp32 would need fewer multiplications.
"""

import importlib
import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

import menura
from menura.core.local_host import LocalHost
from menura.doctor.smoke_test import Fixtures
from menura.families.rvc.recipe import RvcRecipe
from menura.nn.attention import pitch_bins
from menura.training.planning import make_plan
from menura.training.recipe import build_recipe
from menura.training.settings import Request
from menura.training.step_runner import StepRunner
from support import published

from ..peers import checkouts
from ..peers.checkouts import Peer
from ..workers import Work, time_in_turn

GPU_STEPS, SEGMENT_FRAMES = 50, 32


@dataclass(frozen=True)
class Setup:
    """`folder` has the dataset and the models, and a round is so many `steps`."""

    folder: Path
    batch: int
    steps: int
    device: str


def lay_out(folder: Path) -> None:
    fixtures = Fixtures.build(folder)
    fixtures.dataset.publish()
    published.save_contentvec(fixtures.models)
    published.save_bases(fixtures.models)


def ready_recipe(setup: Setup, precision: str, device: str) -> RvcRecipe:
    host, dataset = LocalHost(device, setup.folder / "models"), menura.Dataset.open(setup.folder / "dataset")
    request = Request.of(
        {"recipe": "rvc", "base": "f0G40k.pth", "pitch": "fcpe", "batch_size": setup.batch, "precision": precision}
    )
    recipe = build_recipe(host, dataset, make_plan(host, dataset, request))
    assert isinstance(recipe, RvcRecipe)
    recipe.load_base()
    recipe.load_data(dry_run=True)
    return recipe


def ours(setup: Setup, precision: str) -> Work:
    recipe = ready_recipe(setup, precision, setup.device)
    # As a run does, so that the encoder leaves the GPU.
    recipe.host.make_room(0)
    if recipe.host.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    runner, numbers = StepRunner(recipe), itertools.count()

    def take_steps() -> None:
        for number in itertools.islice(numbers, setup.steps):
            runner.run(number, 0.5)
        runner.drain_metrics()

    return take_steps


class _Loader(list):
    batch_sampler = SimpleNamespace(set_epoch=lambda epoch: None)


def peers_loader(setup: Setup) -> _Loader:
    """One epoch of the same batch, in the order of fields that both peers take."""
    recipe = ready_recipe(setup, "fp32", "cpu")
    batch = recipe.batch(recipe.training_sequence, range(0, 50 * setup.batch, 50), recipe.window_frames)
    frames, lengths = batch.frames, torch.full((setup.batch,), recipe.window_frames)
    streams = (frames.content, lengths, pitch_bins(frames.f0), frames.f0, recipe.spectrogram(batch.audio), lengths)
    fields = (*streams, batch.audio[:, None], lengths * 400, frames.speaker)
    return _Loader([[field.contiguous().to(setup.device) for field in fields]] * setup.steps)


def peers_optimizers(setup: Setup, networks: Sequence[torch.nn.Module]) -> list[torch.optim.Optimizer]:
    """The generator and the discriminators also get the base's weights, and go to the device."""
    for network, name in zip(networks, "GD", strict=True):
        network.load_state_dict(torch.load(setup.folder / f"models/bases/f0{name}40k.pth")["model"])
        network.to(setup.device)
    return [torch.optim.AdamW(network.parameters(), 1e-4, (0.8, 0.99), 1e-9) for network in networks]


def applio_loop(setup: Setup, checkout: Path) -> Work:
    loader, home = peers_loader(setup), setup.folder / "applio"
    # Importing its script reads the command line, and two files under the working folder.
    copies = {"assets/config_template.json": "assets/config.json", "rvc/configs/40000.json": "logs/timed/config.json"}
    for source, target in copies.items():
        (home / target).parent.mkdir(parents=True)
        shutil.copy(checkout / source, home / target)
    checkouts.enter(checkout)
    os.chdir(home)
    command = f"train.py timed 9 9 None None 0 {setup.batch} 40000 no no no no HiFi-GAN no"
    with mock.patch.object(sys, "argv", command.split()):
        loop: Any = importlib.import_module("rvc.train.train")
    synthesizer = importlib.import_module("rvc.lib.algorithm.synthesizers").Synthesizer
    discriminator = importlib.import_module("rvc.lib.algorithm.discriminators").MultiPeriodDiscriminator
    networks = [synthesizer(1025, SEGMENT_FRAMES, **loop.config.model, use_f0=True, sr=40_000), discriminator(False)]
    optimizers, device = peers_optimizers(setup, networks), torch.device(setup.device)
    scaler = torch.amp.GradScaler(enabled=device.type == "cuda" and loop.train_dtype == torch.float16)
    # Any rank but 0 leaves out the peer's logging and saving.
    first = (1, 1, loop.config, networks, optimizers, [loader, None], None, [], False, 9)
    return lambda: loop.train_and_evaluate(*first, device, device.index or 0, None, torch.nn.L1Loss(), scaler)


def webui_loop(setup: Setup, checkout: Path) -> Work:
    loader = peers_loader(setup)
    checkouts.enter(checkout)
    config = json.loads(Path("configs/v1/40k.json").read_text(encoding="utf-8"))
    chosen = SimpleNamespace(gpus="0", version="v2", if_f0=1, if_cache_data_in_gpu=False, save_every_epoch=9)
    vars(chosen).update({name: SimpleNamespace(**part) for name, part in config.items()}, total_epoch=9)
    with mock.patch("train.utils.get_hparams", lambda: chosen):
        loop: Any = importlib.import_module("train.train")
    half = loop.training_is_half = checkouts.config_of(Peer.webui, setup.device).is_half
    generator = loop.RVC_Model_f0(1025, SEGMENT_FRAMES, **config["model"], is_half=half, sr="40k")
    networks = (generator, loop.MultiPeriodDiscriminator(False))
    optimizers = peers_optimizers(setup, networks)
    scaler = torch.amp.GradScaler(enabled=half)
    # Any rank but 0 leaves out the peer's logging and saving.
    rest: tuple = (1, chosen, networks, optimizers, None, scaler, (loader, None), None, None, [])
    return lambda: loop.train_and_evaluate(torch.device(setup.device), *rest)


def warmed_up(program: Callable[..., Work], *arguments: object) -> Work:
    take_steps = program(*arguments)
    take_steps()
    return take_steps


def train(
    webui: Path | None = None,
    applio: Path | None = None,
    batch: int = 8,
    steps: int | None = None,
    rounds: int = 3,
    device: str = "cuda" if torch.cuda.is_available() else "cpu",
    precision: list[str] | None = None,
) -> None:
    """Seconds for a training step of RVC v2 at 40 kHz, here and in the peers' checkouts.

    It has all nine discriminators, 3 s windows of the built-in speech, and the tests' synthetic base. The peers get the
    same weights and one such batch, already on the device, and run at their own defaults: on a GPU that is fp16, and
    for Applio cuDNN's autotuning. Each program has a process of its own and takes a round to warm up; then they take
    turns. A round is 50 steps on a GPU, and one elsewhere.
    """
    steps = steps or (GPU_STEPS if device.startswith("cuda") else 1)
    loops = {Peer.webui: webui_loop, Peer.applio: applio_loop}
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(Path(folder), batch, steps, device)
        lay_out(setup.folder)
        programs = {f"menura {name}": partial(warmed_up, ours, setup, name) for name in precision or ["auto"]}
        for peer, checkout in checkouts.given_peers(webui, applio).items():
            programs[peer] = partial(warmed_up, loops[peer], setup, checkout)
        time_in_turn(programs, rounds, steps)
