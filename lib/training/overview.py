"""A run as JSON values, read from its folder alone, and no larger for a long run than for a short one."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from .run import Run, runs_named

_POINTS = 300


def latest_run(folder: Path) -> Run | None:
    """Of NAME, NAME.2 and so on, the one that was trained last."""

    def changed(run: Run) -> int:
        return max(path.stat().st_mtime_ns for path in run.folder.glob("*.json*"))

    return max(runs_named(folder), key=changed, default=None)


def _downsampled(points: Sequence[tuple[float, float]]) -> list[list[float]]:
    """Means of neighbours. The last point stays as it is."""
    size = (len(points) - 1) // _POINTS + 1
    groups = [points[:-1][start : start + size] for start in range(0, len(points) - 1, size)] + [points[-1:]]
    return [[group[-1][0], float(f"{fmean(value for _, value in group):.5g}")] for group in groups]


def overview(run: Run) -> dict[str, Any]:
    """`curves` are [step, value] pairs by metric. `best` is the checkpoint of the lowest held-out loss, or the one that
    early stopping took. `samples` are the latest, as paths within the folder."""
    rows, curves = run.metrics.rows(), defaultdict(list)
    for row in rows:
        for name in row.keys() - {"step", "seconds"}:
            curves[name].append((row["step"], row[name]))
    last, labels = rows[-1] if rows else {"step": 0, "seconds": 0}, run.checkpoints.labels()
    best = run.best_step or min(labels, key=lambda step: labels[step].held_out_loss, default=None)
    latest = max(run.folder.glob("samples/step-*"), default=None)
    sounds = [path for path in sorted(latest.glob("*.wav")) if path.with_suffix(".png").is_file()] if latest else []
    return {
        "recipe": run.plan.settings.recipe,
        "step": last["step"],
        "seconds": last["seconds"],
        "finished": bool(run.finished and run.finished.step == last["step"]),
        "best": {"step": best, "loss": labels[best].held_out_loss} if best in labels else None,
        "curves": {name: _downsampled(curves[name]) for name in sorted(curves)},
        "sample_step": int(latest.name.removeprefix("step-")) if latest else None,
        "samples": [path.relative_to(run.folder).as_posix() for path in sounds],
    }
