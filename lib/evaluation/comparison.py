"""Means with their spread, and whether two differ by more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.errors import require
from .scores import ClipScore

PROXY_WARNING = "These scores are proxies, measured by models. Listen before you decide."
# Each measure's title and the format of its values.
_MEASURES = {
    "likeness": ("likeness", ".3f"),
    "words_kept": ("words kept", ".0%"),
    "pitch_error": ("pitch error (cents)", ".0f"),
    "pause_noise": ("noise in pauses (dB)", ".0f"),
    "overall": ("overall", ".3f"),
    "held_out_error": ("held-out mel error", ".3f"),
}


@dataclass(frozen=True)
class Figure:
    """`spread` is the standard deviation over the clips; None for a single one."""

    mean: float
    spread: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Figure":
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)


def summarise(scores: Sequence[ClipScore]) -> dict[str, Figure]:
    """Without likeness, an overall score would mean little, so both are left out."""
    names = ["words_kept", "pitch_error", "pause_noise"]
    if scores[0].likeness is not None:
        names = ["likeness", *names, "overall"]
    return {name: Figure.of([getattr(score, name) for score in scores]) for name in names}


def in_words(figures: dict[str, Figure]) -> list[str]:
    lines = []
    for name, figure in figures.items():
        title, form = _MEASURES[name]
        lines.append(f"{title} {figure.mean:{form}}" + ("" if figure.spread is None else f" ± {figure.spread:{form}}"))
    return lines


def within_noise(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether 0 is in the 95% confidence interval of the mean difference, clip by clip."""
    differences = np.subtract(first, second)
    if len(differences) < 2:
        return True
    margin = require("scipy.stats").t.ppf(0.975, len(differences) - 1) * differences.std(ddof=1)
    return bool(abs(differences.mean()) * np.sqrt(len(differences)) <= margin)
