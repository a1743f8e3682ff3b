"""The one training loop. It decides when to log, save, go back and stop."""

import math
import time
import traceback

from ..core.devices import is_out_of_memory
from ..core.errors import Cancelled, MenuraError
from ..core.progress import spoken_duration
from .budget import Budget, Position, rate_factor
from .checkpoints import Checkpoint
from .journal import Journal, Occasion, Plateau
from .recipe import Recipe
from .retention import Retention
from .run import Run
from .stepper import Stepper
from .team import Team

_LOG_STEPS = 25
_SAVE_SECONDS = 300
_LONGEST_PAUSE_SECONDS = 30
_REVIEWS = 10
# So that a run of a few steps does not spend its time on reviews.
_MIN_STEPS_BETWEEN_REVIEWS = 50
# More than fp16 needs to find its loss scale.
_LONGEST_STREAK = 20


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
    def __init__(self, run: Run, recipe: Recipe, budget: Budget, team: Team, at_once: int) -> None:
        self._run, self._recipe, self._budget, self._team = run, recipe, budget, team
        self._host, self._settings = recipe.host, recipe.settings
        self._retention = Retention.parse(self._settings.keep)
        self.stepper = Stepper(recipe, team)
        self.stepper.at_once = at_once
        self._journal = Journal(run, recipe, self.stepper)
        self.position = self._saved = self._reviewed = Position()
        self._plateau: Plateau | None = None
        self._retried_from: int | None = None
        self.was_cut_short = False

    def resume(self, checkpoint: Checkpoint) -> None:
        self.stepper.restore(checkpoint)
        self.position = self._saved = checkpoint.position
        self._reviewed = Position(**checkpoint.state["reviewed"])
        stored = checkpoint.state["plateau"]
        still_counts = stored and self._settings.patience and stored["basis"] == self._recipe.score_basis()
        self._plateau = self._journal.plateau = Plateau(**stored) if still_counts else None

    @property
    def stopped_at_best(self) -> int | None:
        """The step of the best score, if the run has stopped early for want of a better one."""
        patience = self._settings.patience
        return self._plateau.step if self._plateau and 0 < patience <= self._plateau.misses else None

    def fit(self) -> None:
        """Train until the budget or the patience is used. Even if cancelled, the last step is in a checkpoint."""
        try:
            self._team.led(lambda: self._journal.open_at(self.position.step))
            if not self._catch_up():
                self._go_back()
            self._loop()
        except (Cancelled, RuntimeError) as error:
            if self._team.leads and (isinstance(error, Cancelled) or is_out_of_memory(error)):
                # The traceback holds the tensors of the step that failed.
                traceback.clear_frames(error.__traceback__)
                self._save_on_the_way_out()
            raise
        finally:
            self._journal.close()

    def _catch_up(self) -> bool:
        """Validate a new run, or make the review that a cancel cut short. Whether the networks are sound."""
        if self.position.step == 0:
            return self._record(Occasion())
        occasion = self._occasion() if self.position != self._reviewed else None
        return self._record(occasion) if occasion and occasion.review else True

    def _loop(self) -> None:
        first, stopwatch = self.position, _Stopwatch()
        while (share := self._budget.share(self.position)) < 1 and self.stopped_at_best is None:
            if self._report(first):
                self._budget, self.was_cut_short = Budget(steps=self.position.step + 1), True
            self.stepper.take(self.position.step, share)
            (lap,) = self._team.largest(stopwatch.lap())
            self.position = Position(self.position.step + 1, self.position.seconds + lap)
            occasion = self._occasion()
            if not (occasion or self.position.step % _LOG_STEPS == 0):
                continue
            streak = self.stepper.longest_streak()
            # A checkpoint from within a streak would be no place to go back to.
            occasion = occasion if not streak or (occasion and occasion.final) else None
            if streak >= _LONGEST_STREAK or (occasion and not self._record(occasion)):
                self._go_back()
            elif not occasion:
                self._log()

    def _occasion(self) -> Occasion | None:
        now, every = self.position, self._settings.save_every
        tenth, reviewed_tenth = (int(self._budget.share(at) * _REVIEWS) for at in (now, self._reviewed))
        if tenth == _REVIEWS:
            return Occasion(review=True, landmark=True, final=True)
        if tenth > reviewed_tenth and now.step - self._reviewed.step >= _MIN_STEPS_BETWEEN_REVIEWS:
            return Occasion(review=True, landmark=tenth // 2 > reviewed_tenth // 2)
        is_due = now.step % every == 0 if every else now.seconds - self._saved.seconds >= _SAVE_SECONDS
        return Occasion() if is_due or self._retention.wants(now.step) else None

    def _figures(self) -> dict[str, float]:
        figures = self.stepper.drain_metrics()
        rate = self._settings.learning_rate * rate_factor(self._budget.share(self.position))
        return figures and figures | {"learning_rate": rate}

    def _log(self) -> None:
        figures = self._figures()
        self._team.led(lambda: self._journal.log(self.position, figures, {}))

    def _record(self, occasion: Occasion) -> bool:
        figures, reviewed = self._figures(), self.position if occasion.review else self._reviewed
        is_sound, self._plateau = self._team.led(
            lambda: (self._journal.record(self.position, figures, occasion, reviewed), self._journal.plateau)
        )
        if is_sound:
            self._saved, self._reviewed = self.position, reviewed
        return is_sound

    def _save_on_the_way_out(self) -> None:
        is_new = self.position.step != self._saved.step
        try:
            if is_new and self._journal.record(self.position, self._figures(), Occasion(), self._reviewed):
                self._saved = self.position
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        self._host.notify(f"Stopped and saved at step {self._saved.step}. Run it again to go on.")

    def _go_back(self) -> None:
        """After a divergence, try once more from the last checkpoint. From the same one again, stop."""
        diverged = f"Training diverged by step {self.position.step}: its values are no longer finite."
        checkpoint = self._team.led(lambda: self._run.checkpoints.newest(self._host))
        step = checkpoint.position.step if checkpoint else 0
        self._team.led(lambda: self._journal.open_at(step))
        if checkpoint is None or step == self._retried_from:
            kept = f"The run is back at its checkpoint of step {step}" if checkpoint else "No checkpoint was made"
            raise MenuraError(f"{diverged} {kept}. Lower 'learning_rate' or set 'precision' to fp32, and train again.")
        self._host.notify(f"{diverged} Going back to step {step}, to try other examples.")
        self.resume(checkpoint)
        self.stepper.reshuffles += 1
        self._retried_from = step

    def _report(self, first: Position) -> bool:
        """Whether the next step should be the last. A team stops together, whichever process was asked to."""
        now = self.position
        status = {"step": now.step, "share": self._budget.share(now)}
        text = f"Training {self._settings.recipe}: step {now.step + 1}"
        text += f" of {self._budget.steps}" if self._budget.steps else ""
        if now.step > first.step:
            pace = (now.seconds - first.seconds) / (now.step - first.step)
            status |= {"seconds_per_step": pace, "seconds_left": self._budget.seconds_left(now, pace)}
            text += f", {spoken_duration(status['seconds_left'])} left"
        if self._journal.held_out_loss is not None:
            text += f", held-out error {self._journal.held_out_loss:.3f}"
        is_cancelled = False
        try:
            self._host.check_cancelled()
            self._host.report(text, self._budget.share(now))
        except Cancelled:
            is_cancelled = True
        cancel, finish = self._team.largest(is_cancelled, self._host.watch(self._run.folder, status))
        if cancel:
            raise Cancelled
        return bool(finish)
