"""How long a full-size rvc training step takes, in Menura and in RVC WebUI's own loop.

usage: python benchmarks/training_speed.py [--webui CHECKOUT] [--batch N] [--rounds N] [--device D] [--precision P]...

RVC v2 at 40 kHz with all nine discriminators, on batches of four 3 s windows of the built-in speech, from the
tests' synthetic base. The peer gets the same weights and batch, and runs in fp32, or on a GPU in fp16. Each program has
a process of its own and takes a step to warm up; then they take turns. Prints each one's best round as JSON.
Run it on a quiet machine.

The step is about 1,400 GFLOP, and the peer spends no time in the kernel, so a large gain in fp32 would need fewer
multiplications. Discriminators with their channels last, as matrix products, or with Toom-Cook's fewer products each
gained less than the noise of the timing.
"""

import argparse
import importlib
import itertools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import peer_loaders
import torch
import turns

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


def lay_out(folder: Path) -> None:
    fixtures = Fixtures.build(folder)
    fixtures.dataset.publish()
    published.save_contentvec(fixtures.models)
    published.save_bases(fixtures.models)


def ready_recipe(given: argparse.Namespace, precision: str) -> RvcRecipe:
    host, dataset = LocalHost(given.device, given.folder / "models"), menura.Dataset.open(given.folder / "dataset")
    request = Request.of(
        {"recipe": "rvc", "base": "f0G40k.pth", "pitch": "fcpe", "batch_size": given.batch, "precision": precision}
    )
    recipe = build_recipe(host, dataset, make_plan(host, dataset, request))
    assert isinstance(recipe, RvcRecipe)
    recipe.load_base()
    recipe.load_data(dry_run=True)
    return recipe


def ours(given: argparse.Namespace, precision: str) -> Callable[[], object]:
    runner, numbers = StepRunner(ready_recipe(given, precision)), itertools.count()
    return lambda: runner.run(next(numbers), 0.5)


class _OneBatch(list):
    batch_sampler = SimpleNamespace(set_epoch=lambda epoch: None)


def webui(given: argparse.Namespace) -> Callable[[], object]:
    recipe = ready_recipe(given, "fp32")
    batch = recipe.batch(recipe.training_sequence, range(0, 50 * given.batch, 50), recipe.window_frames)
    frames, lengths = batch.frames, torch.full((given.batch,), recipe.window_frames, device=given.device)
    streams = (frames.content, lengths, pitch_bins(frames.f0), frames.f0, recipe.spectrogram(batch.audio), lengths)
    loader = _OneBatch([(*streams, batch.audio[:, None], lengths * 400, frames.speaker)])
    peer_loaders.enter(given.webui.resolve())
    config = json.loads(Path("configs/v1/40k.json").read_text(encoding="utf-8"))
    chosen = SimpleNamespace(gpus="0", version="v2", if_f0=1, if_cache_data_in_gpu=False, save_every_epoch=9)
    vars(chosen).update({name: SimpleNamespace(**part) for name, part in config.items()}, total_epoch=9)
    with mock.patch("train.utils.get_hparams", lambda: chosen):
        loop: Any = importlib.import_module("train.train")
    half = loop.training_is_half = peer_loaders.is_half_on(given.device)
    generator = loop.RVC_Model_f0(1025, recipe.segment_frames, **config["model"], is_half=half, sr="40k")
    networks = (generator.to(given.device), loop.MultiPeriodDiscriminator(False).to(given.device))
    for network, name in zip(networks, "GD", strict=True):
        network.load_state_dict(torch.load(given.folder / f"models/bases/f0{name}40k.pth")["model"])
    optimizers = [torch.optim.AdamW(network.parameters(), 1e-4, (0.8, 0.99), 1e-9) for network in networks]
    scaler = torch.amp.GradScaler(enabled=half)
    # Any rank but 0 leaves out the peer's logging and saving.
    rest: tuple = (1, chosen, networks, optimizers, None, scaler, (loader, None), None, None, [])
    return lambda: loop.train_and_evaluate(torch.device(given.device), *rest)


def warmed_up(program: str, given: argparse.Namespace) -> Callable[[], object]:
    step = webui(given) if program == "webui" else ours(given, program.split()[1])
    step()
    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--webui", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", action="append")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        return turns.serve(lambda: warmed_up(given.serve, given))
    peers = ["webui"] if given.webui else []
    programs = [f"menura {precision}" for precision in given.precision or ("fp32", "bf16")]
    with tempfile.TemporaryDirectory() as folder:
        lay_out(Path(folder))
        return turns.report(turns.best_rounds(programs + peers, given.rounds, "--folder", folder), peers)


if __name__ == "__main__":
    main()
