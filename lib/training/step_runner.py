"""Running training steps in micro-batches over all processes, and the dry run that finds the size of those."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..core.devices import is_out_of_memory, tuned_for_training
from ..core.errors import MenuraError
from ..core.files import short_digest
from .budget import Position, lr_factor
from .checkpoints import Checkpoint
from .distributed import SINGLE_PROCESS, ProcessGroup
from .optimizer import NetworkOptimizer
from .recipe import Recipe
from .step import Step

# Late enough for every stage, so the dry run meets every network and the peak of memory.
_PROGRESS = 1.0
# A first step includes one-off setup. A second one gives a truer pace, unless a CPU is this slow.
_RETIME_UNDER_SECONDS = 5
# The rest is for fragmentation, validation and the desktop.
_USABLE_MEMORY = 0.8


class StepRunner:
    """A step has batch_size · accumulation examples, divided among the processes. Each takes its own in
    micro-batches of at most `micro_batch`. `draws_on_cpu` is slower, and makes steps on two devices comparable."""

    def __init__(self, recipe: Recipe, group: ProcessGroup = SINGLE_PROCESS, draws_on_cpu: bool = False) -> None:
        self._draws_on_cpu = draws_on_cpu
        self.recipe, self._group, self._settings = recipe, group, recipe.settings
        self._examples = self._settings.batch_size * self._settings.accumulation
        if self._examples < group.size:
            raise MenuraError(
                f"A step of {self._examples} examples cannot be shared among {group.size} processes. "
                "Start fewer, or raise 'accumulation'."
            )
        recipe.networks.to(recipe.host.device).train()
        balancers = recipe.balancers()
        self._optimizers = {name: NetworkOptimizer(recipe, name, group, balancers[name]) for name in recipe.networks}
        self.micro_batch = self._settings.batch_size
        # Raised after going back from a divergence, so that the same steps meet other examples.
        self.reshuffles = 0

    def run(self, number: int, progress: float) -> None:
        updated: list[str] = []
        while not self._fits(number, progress, updated):
            self.micro_batch = math.ceil(self.micro_batch / 2)
            self.recipe.host.notify(
                f"The GPU ran out of memory, so each step now takes its examples {self.micro_batch} at a time."
            )

        def all_reduce(values: Tensor) -> Tensor:
            skipped = torch.stack([self._optimizers[name].skipped_in_a_row for name in updated]).any()
            return self._group.all_reduce_mean(torch.where(skipped, torch.nan, values))

        self.recipe.end_step(number, all_reduce)

    def _fits(self, number: int, progress: float, updated: list[str]) -> bool:
        try:
            with tuned_for_training(self.recipe.host.device, self.recipe.host.may_autotune):
                self._accumulate(number, progress, updated)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            for optimizer in self._optimizers.values():
                optimizer.discard()
            # The other processes are already waiting for this one's gradients.
            if self.micro_batch == 1 or self._group.size > 1:
                raise
            return False
        return True

    def _accumulate(self, number: int, progress: float, updated: list[str]) -> None:
        """With one micro-batch, each network steps as soon as it has its losses. With several, all wait until the
        end, so that every micro-batch meets the same weights. Those `updated` before a retry are left alone."""
        settings, parts, waiting = self._settings, self._micro_batches(), dict[str, None]()
        seed = int(short_digest(settings.seed, number)[:15], 16) + 2 * self.reshuffles

        def flush() -> None:
            for name in waiting:
                self._optimizers[name].step(settings.learning_rate * lr_factor(progress), number)
                updated.append(name)
            waiting.clear()

        def update(step: Step, name: str, *results: Any) -> None:
            if name not in updated:
                self._optimizers[name].backward(step, step.rows is parts[-1], *results)
                waiting[name] = None
                if len(parts) == 1:
                    flush()

        for rows in parts:
            device, on_cpu = self.recipe.host.device, self._draws_on_cpu
            step = Step(number, progress, seed, self._examples, rows, device, on_cpu, settings.precision, update)
            self.recipe.training_step(self.recipe.draw_batch(step), step)
        flush()

    def _micro_batches(self) -> list[slice]:
        """Every process makes as many as the others, so that their exchanges line up."""
        size = self._group.size
        count = min(math.ceil(self._examples / size / self.micro_batch), self._examples // size)
        first = self._group.rank * count
        edges = (self._examples * index // (size * count) for index in range(first, first + count + 1))
        return [slice(*pair) for pair in pairwise(edges)]

    def longest_streak(self) -> int:
        """How many updates in a row one network has had to skip."""
        return max(int(optimizer.skipped_in_a_row) for optimizer in self._optimizers.values())

    def drain_metrics(self) -> dict[str, float]:
        return {
            name: value for optimizer in self._optimizers.values() for name, value in optimizer.drain_metrics().items()
        }

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """The networks as the result would have them."""
        with ExitStack() as undo:
            undo.enter_context(torch.no_grad())
            undo.callback(self.recipe.networks.eval().train)
            for optimizer in self._optimizers.values():
                undo.enter_context(optimizer.averaged())
            yield

    def checkpoint(self, position: Position) -> Checkpoint:
        """It shares the live tensors, so write it before the next step."""
        tensors = {f"networks/{name}": value for name, value in self.recipe.networks.state_dict().items()}
        for optimizer in self._optimizers.values():
            tensors |= optimizer.tensors()
        states = {name: optimizer.state() for name, optimizer in self._optimizers.items()}
        state = {"learners": states, "recipe": self.recipe.state(), "reshuffles": self.reshuffles}
        return Checkpoint(position, tensors, state)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.recipe.networks.load_state_dict(checkpoint.under("networks/"))
        self.recipe.restore(checkpoint.state["recipe"])
        self.reshuffles = checkpoint.state["reshuffles"]
        for name, optimizer in self._optimizers.items():
            optimizer.restore(checkpoint.tensors, checkpoint.state["learners"][name])


@dataclass(frozen=True)
class DryRun:
    """`memory` is the bytes that a micro-batch needs; 0 where it was not measured."""

    step_seconds: float
    micro_batch: int
    memory: int


def dry_run(recipe: Recipe) -> DryRun:
    """A step or two and one use of the result. The recipe is left as it was."""
    host, settings = recipe.host, recipe.settings
    host.report("Trying one training step and the result", 0.0)
    weights = {name: value.clone() for name, value in recipe.networks.state_dict().items()}
    state = recipe.state()
    recipe.load_data(dry_run=True)
    micro_batch, memory = _fit_in_memory(recipe) if _has_own_memory(host.device) else (settings.batch_size, 0)
    runner = StepRunner(recipe)
    runner.micro_batch = micro_batch
    for _ in range(2):
        host.check_cancelled()
        started = time.monotonic()
        runner.run(0, _PROGRESS)
        runner.drain_metrics()
        seconds = time.monotonic() - started
        if seconds > _RETIME_UNDER_SECONDS and host.device.type == "cpu":
            break
    recipe.networks.load_state_dict(weights)
    recipe.restore(state)
    recipe.try_result()
    return DryRun(seconds, runner.micro_batch, memory)


def _has_own_memory(device: torch.device) -> bool:
    return device.type == "cuda"


def _fit_in_memory(recipe: Recipe) -> tuple[int, int]:
    """How many examples fit at once, and the bytes that they need.

    Measured rather than tried: Windows spills into system memory, many times slower, instead of failing.
    """
    device, wanted = recipe.host.device, recipe.settings.batch_size
    others = torch.cuda.memory_allocated(device)
    one, two = (_peak_memory(recipe, examples) - others for examples in (1, min(2, wanted)))
    each = max(two - one, 1)

    def need(examples: int) -> int:
        return int((one + each * (examples - 1)) / _USABLE_MEMORY)

    recipe.host.make_room(need(wanted))
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    available = torch.cuda.mem_get_info(device)[0] + idle
    micro_batch = next((examples for examples in range(wanted, 1, -1) if need(examples) <= available), 1)
    return micro_batch, need(micro_batch)


def _peak_memory(recipe: Recipe, examples: int) -> int:
    settings = recipe.settings
    recipe.settings = replace(settings, batch_size=examples, accumulation=1)
    try:
        runner = StepRunner(recipe)
        # In a first step, cuDNN tries kernels with large workspaces.
        runner.run(0, _PROGRESS)
        torch.cuda.reset_peak_memory_stats(recipe.host.device)
        runner.run(0, _PROGRESS)
        return torch.cuda.max_memory_allocated(recipe.host.device)
    finally:
        recipe.settings = settings
