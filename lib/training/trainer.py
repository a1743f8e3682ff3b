"""The one training loop. It owns schedules, validation, checkpoints, progress and cancelling."""

import math
import time
from collections import defaultdict

import torch
from torch import Tensor

from ..core.errors import Cancelled, MenuraError
from ..core.files import short_digest
from ..core.host import Host
from ..core.precision import computing_in
from ..core.progress import spoken_duration
from ..losses.balancer import Balancer
from ..models.frames import gaussian_noise
from .budget import Budget, Position, rate_factor
from .checkpoints import Checkpoint
from .recipe import Objective, Recipe, Step
from .run import Run

_LOG_STEPS = 25
_SAVE_SECONDS = 300
_LONGEST_PAUSE_SECONDS = 30
_VALIDATIONS = 10
# So that a run of a few steps does not spend its time validating.
_MIN_STEPS_BETWEEN_VALIDATIONS = 50


class _Stopwatch:
    """Windows' clock runs on while the machine sleeps, and a night must not use up the budget."""

    def __init__(self) -> None:
        self._at = time.monotonic()
        self._longest = math.inf

    def lap(self) -> float:
        earlier, self._at = self._at, time.monotonic()
        seconds = min(self._at - earlier, self._longest)
        self._longest = max(_LONGEST_PAUSE_SECONDS, 2 * seconds)
        return seconds


class Trainer:
    def __init__(self, host: Host, recipe: Recipe) -> None:
        self._host, self._recipe, self._settings = host, recipe, recipe.settings
        recipe.networks.to(host.device).train()
        self._optimizers = {name: recipe.optimizer(network) for name, network in recipe.networks.items()}
        self._balancers = {
            name: Balancer(weights, recipe.settings, host.device) for name, weights in recipe.loss_weights.items()
        }
        self.position = Position()
        # Losses stay on the device until they are logged: reading one back would stall a GPU.
        self._unlogged: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
        self._saved = self.position
        self._held_out_loss = math.nan

    def resume(self, checkpoint: Checkpoint) -> None:
        checkpoint.restore_networks(self._recipe.networks)
        checkpoint.restore_optimizers(self._optimizers)
        self._recipe.restore(checkpoint.state["recipe"])
        for name, balancer in self._balancers.items():
            balancer.restore(checkpoint.state["balancers"][name])
        self.position = self._saved = checkpoint.position

    def take_step(self, share: float) -> None:
        """Update every network that the recipe names at this share of the budget."""
        device = self._host.device
        seed = int(short_digest(self._settings.seed, self.position.step)[:15], 16)
        noise = gaussian_noise(torch.Generator(device).manual_seed(seed + 1))
        step = Step(self.position.step, share, torch.Generator().manual_seed(seed), noise)
        objectives = self._recipe.objectives(self._recipe.draw_batch(step.random), step)
        while True:
            with computing_in(self._settings.precision, device):
                objective = next(objectives, None)
            if objective is None:
                return
            self._descend(objective, self._settings.learning_rate * rate_factor(share))

    def _descend(self, objective: Objective, learning_rate: float) -> None:
        optimizer = self._optimizers[objective.network]
        parameters = list(self._recipe.networks[objective.network].parameters())
        total = self._balancers[objective.network].weigh(objective.terms, objective.audio, self.position.step)
        # Naming the inputs spares the gradients of other networks that the loss passed through.
        total.backward(inputs=parameters)
        if self._recipe.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(parameters, self._recipe.max_gradient_norm)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        optimizer.step()
        optimizer.zero_grad()
        for name, value in objective.terms.items():
            self._unlogged[objective.network, name].append(value.detach())

    def mean_losses(self) -> dict[str, float]:
        """Each term's mean since the last call, and its latest weight."""
        row = {}
        for (network, name), values in self._unlogged.items():
            row[f"loss/{name}"] = self._finite(float(torch.stack(values).mean()), f"The {name} loss")
            row[f"weight/{name}"] = self._balancers[network].applied_weights()[name]
        self._unlogged.clear()
        return row

    def fit(self, run: Run, budget: Budget) -> None:
        """Train until the budget is used. Whether it ends or is cancelled, the last step is in a checkpoint."""
        run.metrics.rewind(self.position.step or -1)
        try:
            if self.position.step == 0:
                self._log(run, validate=True)
            self._loop(run, budget)
            self._log(run, validate=True)
            self._save(run)
        except (Cancelled, torch.OutOfMemoryError):
            self._recipe.networks.zero_grad()
            self._save(run)
            self._host.notify(f"Stopped and saved at step {self.position.step}. Run it again to go on.")
            raise

    def _loop(self, run: Run, budget: Budget) -> None:
        first, validated = self.position, self.position
        stopwatch = _Stopwatch()
        while (share := budget.share(self.position)) < 1:
            self._report(budget, first)
            self.take_step(share)
            now = self.position = Position(self.position.step + 1, self.position.seconds + stopwatch.lap())
            if budget.share(now) >= 1:
                return
            validate = (
                budget.share(now) - budget.share(validated) >= 1 / _VALIDATIONS
                and now.step - validated.step >= _MIN_STEPS_BETWEEN_VALIDATIONS
            )
            if validate or now.step % _LOG_STEPS == 0:
                self._log(run, validate)
                validated = now if validate else validated
            every = self._settings.save_every
            if now.step % every == 0 if every else now.seconds - self._saved.seconds >= _SAVE_SECONDS:
                self._save(run)

    def _report(self, budget: Budget, first: Position) -> None:
        self._host.check_cancelled()
        now = self.position
        text = f"Training {self._settings.recipe}: step {now.step + 1}"
        text += f" of {budget.steps}" if budget.steps else ""
        if now.step > first.step:
            pace = (now.seconds - first.seconds) / (now.step - first.step)
            text += f", {spoken_duration(budget.seconds_left(now, pace))} left"
        if not math.isnan(self._held_out_loss):
            text += f", held-out error {self._held_out_loss:.3f}"
        self._host.report(text, budget.share(now))

    def _log(self, run: Run, validate: bool) -> None:
        held_out = self._validate() if validate else {}
        if row := self.mean_losses() | held_out:
            run.metrics.append(
                {"step": self.position.step, "seconds": round(self.position.seconds, 2), **row, **self._recipe.state()}
            )

    def _validate(self) -> dict[str, float]:
        self._recipe.networks.eval()
        try:
            with torch.no_grad():
                figures = self._recipe.validate()
        finally:
            self._recipe.networks.train()
        self._held_out_loss = figures["loss"]
        return {f"val/{name}": self._finite(value, "The held-out error") for name, value in figures.items()}

    def _save(self, run: Run) -> None:
        if self.position.step == self._saved.step:
            return
        self._log(run, validate=False)
        largest = torch.stack([weight.detach().abs().max() for weight in self._recipe.networks.parameters()])
        self._finite(float(largest.max()), "A weight")
        balancers = {name: balancer.state() for name, balancer in self._balancers.items()}
        state = {"balancers": balancers, "recipe": self._recipe.state()}
        run.checkpoints.save(self.position, self._recipe.networks, self._optimizers, state)
        self._saved = self.position

    def _finite(self, value: float, what: str) -> float:
        if not math.isfinite(value):
            raise MenuraError(
                f"{what} became {value} by step {self.position.step}, so training stopped; earlier checkpoints "
                "are untouched. Lower 'learning_rate' or set 'precision' to fp32, and train again."
            )
        return value
