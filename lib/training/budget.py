"""How long a run trains, and how the learning rate follows from that."""

from dataclasses import dataclass

_WARM_UP_UNTIL = 0.03
_DECAY_FROM = 0.6
_LOWEST = 0.02


@dataclass(frozen=True)
class Position:
    """Steps taken and seconds of training spent, counting those before a resume."""

    step: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Budget:
    """Ends at `steps` or `minutes`, whichever comes first. At least one is set."""

    steps: int | None = None
    minutes: float | None = None

    def progress(self, position: Position) -> float:
        by_steps = position.step / self.steps if self.steps else 0.0
        by_time = position.seconds / (60 * self.minutes) if self.minutes else 0.0
        return min(max(by_steps, by_time), 1.0)

    def seconds_left(self, position: Position, seconds_per_step: float) -> float:
        limits = [(self.steps - position.step) * seconds_per_step] if self.steps else []
        limits += [60 * self.minutes - position.seconds] if self.minutes else []
        return max(min(limits), 0.0)


def lr_factor(progress: float) -> float:
    """Warm up, hold, decay. A larger budget puts a finished run back on the hold, so it can go on learning."""
    return max(min(progress / _WARM_UP_UNTIL, 1.0, (1 - progress) / (1 - _DECAY_FROM)), _LOWEST)
