"""Which checkpoints are kept. It follows from their own labels, so a crash cannot lose the list."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ..core.errors import MenuraError
from ..core.settings import AUTO

# The one before the newest is the way back if the newest is damaged.
_NEWEST = 2
_LANDMARKS = 5


@dataclass(frozen=True)
class Label:
    """`best_step` is the one that early stopping would take. A `landmark` ends a fifth of the budget, and
    `final` all of it."""

    held_out_loss: float
    best_step: int | None = None
    landmark: bool = False
    final: bool = False


@dataclass(frozen=True)
class Retention:
    """Each of the (stride, count) `rules` saves every stride steps and keeps its newest count.
    None keeps the landmarks instead."""

    rules: tuple[tuple[int, int], ...] | None

    @classmethod
    def parse(cls, text: str) -> "Retention":
        if text.strip() in (AUTO, "none"):
            return cls(None if text.strip() == AUTO else ())
        found = [re.fullmatch(r"\s*([1-9]\d{0,8})\s*:\s*([1-9]\d{0,8})\s*", rule) for rule in text.split(",")]
        if not all(found):
            raise MenuraError(
                f"'keep' cannot be {text[:100]!r}. Give auto, none, or STEPS:COUNT rules such as '500:3, 5000:2'."
            )
        return cls(tuple((int(rule[1]), int(rule[2])) for rule in found if rule))

    def wants(self, step: int) -> bool:
        return any(step % stride == 0 for stride, _ in self.rules or ())

    def kept(self, labels: Mapping[int, Label]) -> set[int]:
        """The steps to keep: those of the rules, and always the newest two, the best and the last final one."""
        steps = sorted(labels, reverse=True)
        kept = steps[:_NEWEST] + [step for step in steps if labels[step].final][:1]
        kept += sorted(steps, key=lambda step: labels[step].held_out_loss)[:1]
        kept += [best for step in steps[:_NEWEST] if (best := labels[step].best_step)]
        if self.rules is None:
            kept += [step for step in steps if labels[step].landmark][:_LANDMARKS]
        for stride, count in self.rules or ():
            kept += [step for step in steps if step % stride == 0][:count]
        return set(kept)
