"""Taking training steps: splitting one into passes that fit in memory, and updating every network."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import torch
from torch import Tensor

from ..core.devices import is_out_of_memory, tuned_for_training
from ..core.errors import MenuraError
from ..core.files import short_digest
from ..core.precision import computing_in
from .budget import Position, rate_factor
from .checkpoints import Checkpoint
from .learner import Learner
from .recipe import Objective, Recipe
from .step import Step
from .team import ALONE, Team


class Stepper:
    """A step has batch_size · accumulation examples, shared out among the team. Each process takes its own
    in passes of at most `at_once`. `draws_on_cpu` is slower, and makes steps on two devices comparable."""

    def __init__(self, recipe: Recipe, team: Team = ALONE, draws_on_cpu: bool = False) -> None:
        self._draws_on_cpu = draws_on_cpu
        self.recipe, self._team, self._settings = recipe, team, recipe.settings
        self._examples = self._settings.batch_size * self._settings.accumulation
        if self._examples < team.size:
            raise MenuraError(
                f"A step of {self._examples} examples cannot be shared among {team.size} processes. "
                "Start fewer, or raise 'accumulation'."
            )
        recipe.networks.to(recipe.host.device).train()
        self._learners = {name: Learner(recipe, name, team) for name in recipe.networks}
        self.at_once = self._settings.batch_size
        # Raised after going back from a divergence, so that the same steps meet other examples.
        self.reshuffles = 0

    def take(self, number: int, share: float) -> None:
        updated: list[str] = []
        while not self._fits(number, share, updated):
            self.at_once = math.ceil(self.at_once / 2)
            self.recipe.host.notify(
                f"The GPU ran out of memory, so each step now takes its examples {self.at_once} at a time."
            )

        def shared(values: Tensor) -> Tensor:
            skipped = torch.stack([self._learners[name].streak for name in updated]).any()
            return self._team.mean(torch.where(skipped, torch.nan, values))

        self.recipe.end_step(number, shared)

    def _fits(self, number: int, share: float, updated: list[str]) -> bool:
        try:
            with tuned_for_training(self.recipe.host.device, self.recipe.host.may_autotune):
                self._pass_over_examples(number, share, updated)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            for learner in self._learners.values():
                learner.discard()
            # The others in a team are already waiting for this one's gradients.
            if self.at_once == 1 or self._team.size > 1:
                raise
            return False
        return True

    def _pass_over_examples(self, number: int, share: float, updated: list[str]) -> None:
        """In a single pass, each network is updated before the next objective is computed. With several,
        all wait until the last, so that every pass meets the same weights."""
        seed = int(short_digest(self._settings.seed, number)[:15], 16) + 2 * self.reshuffles
        passes, waiting = self._passes(), []

        def update(name: str) -> None:
            self._learners[name].update(self._settings.learning_rate * rate_factor(share), number)
            updated.append(name)

        for rows in passes:
            step = Step(number, share, seed, self._examples, rows, self.recipe.host.device, self._draws_on_cpu)
            for objective in self._objectives(step):
                if objective.network in updated:
                    continue
                self._learners[objective.network].absorb(objective, step, is_last_pass=rows is passes[-1])
                if len(passes) == 1:
                    update(objective.network)
                elif rows is passes[-1]:
                    waiting.append(objective.network)
        for name in waiting:
            update(name)

    def _passes(self) -> list[slice]:
        """Every process makes as many as the others, so that their exchanges line up."""
        size = self._team.size
        count = min(math.ceil(self._examples / size / self.at_once), self._examples // size)
        first = self._team.rank * count
        edges = (self._examples * index // (size * count) for index in range(first, first + count + 1))
        return [slice(*pair) for pair in pairwise(edges)]

    def _objectives(self, step: Step) -> Iterator[Objective]:
        """Only the forward passes run in reduced precision."""
        objectives = self.recipe.objectives(self.recipe.draw_batch(step), step)
        while True:
            with computing_in(self._settings.precision, self.recipe.host.device):
                objective = next(objectives, None)
            if objective is None:
                return
            yield objective

    def longest_streak(self) -> int:
        """How many updates in a row one network has had to skip."""
        return max(int(learner.streak) for learner in self._learners.values())

    def drain_metrics(self) -> dict[str, float]:
        return {name: value for learner in self._learners.values() for name, value in learner.drain_metrics().items()}

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """The networks as the result would have them."""
        with ExitStack() as undo:
            undo.enter_context(torch.no_grad())
            undo.callback(self.recipe.networks.eval().train)
            for learner in self._learners.values():
                undo.enter_context(learner.averaged())
            yield

    def checkpoint(self, position: Position) -> Checkpoint:
        """It shares the live tensors, so write it before the next step."""
        tensors = {f"networks/{name}": value for name, value in self.recipe.networks.state_dict().items()}
        for learner in self._learners.values():
            tensors |= learner.tensors()
        learners = {name: learner.state() for name, learner in self._learners.items()}
        state = {"learners": learners, "recipe": self.recipe.state(), "reshuffles": self.reshuffles}
        return Checkpoint(position, tensors, state)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.recipe.networks.load_state_dict(checkpoint.under("networks/"))
        self.recipe.restore(checkpoint.state["recipe"])
        self.reshuffles = checkpoint.state["reshuffles"]
        for name, learner in self._learners.items():
            learner.restore(checkpoint.tensors, checkpoint.state["learners"][name])
