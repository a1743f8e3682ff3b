"""Whether known faults rank below a good checkpoint, and by which score.

usage: python benchmarks/ranking.py DATASET OTHER_SPEAKERS_DATASET FOLDER [--seeds N]

For each seed, trains a quick voice on each dataset. Then it fills one run with the good final checkpoint,
an early one, an untrained one and the good one under growing noise, and ranks that run as a user would,
on the built-in sources. The other speaker's voice is scored against the same target. The noise is a fraction of
each tensor's standard deviation.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import torch

import menura
from menura.core.host import Host
from menura.core.local_host import TerminalHost
from menura.core.tensor_files import read_tensors, write_tensors
from menura.jobs.score import ScoreSettings, rank_checkpoints, score_voice
from menura.training.recipe import build_recipe
from menura.training.run import Run
from menura.training.settings import Request
from menura.training.train import train

STEPS, EARLY = 400, 20
NOISES = (0.3, 0.6, 1.2)
COLUMNS = {"overall": ".3f", "likeness": ".3f", "words_kept": ".0%", "pitch_error": ".0f", "pause_noise": ".0f"}


def plant(host: Host, dataset: menura.Dataset, good: Run, early: Run, folder: Path) -> list[str]:
    """Makes a run whose checkpoint of step n is the nth of the returned cases."""
    tensors, header = read_tensors(good.checkpoints.path(STEPS))
    weights = {name: value for name, value in tensors.items() if name.startswith("networks/")}
    fresh = build_recipe(host, dataset, good.plan).networks.state_dict()
    chance = torch.Generator().manual_seed(good.plan.settings.seed)
    noise = {name: value.std() * torch.randn(value.shape, generator=chance) for name, value in weights.items()}
    cases = {
        "good": weights,
        **{f"noise {size}": {name: weights[name] + size * noise[name] for name in weights} for size in NOISES},
        f"early (step {EARLY})": read_tensors(early.checkpoints.path(EARLY))[0],
        "untrained": {f"networks/{name}": value for name, value in fresh.items()},
    }
    planted = replace(good, folder=folder)
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)
    planted.save()
    for step, case in enumerate(cases.values()):
        write_tensors(planted.checkpoints.path(step), case, header | {"step": step})
    return list(cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("dataset", "other", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    host, (dataset, other) = TerminalHost(), map(menura.Dataset.open, (given.dataset, given.other))
    results: dict[str, list[dict]] = {}
    for seed in range(given.seeds):
        settings = Request.of(
            {"recipe": "quick", "preset": "small", "sample_rate": "16000", "steps": STEPS, "seed": seed}
        )
        good = train(host, dataset, given.folder / f"good-{seed}", settings)
        early = train(host, dataset, given.folder / f"early-{seed}", settings | {"steps": EARLY})
        wrong = train(host, other, given.folder / f"wrong-{seed}", settings)
        folder = given.folder / f"planted-{seed}"
        cases = plant(host, dataset, Run.open(good.parent), Run.open(early.parent), folder)
        rows = rank_checkpoints(host, dataset, folder, (), ScoreSettings()).table["checkpoints"]
        for row in sorted(rows, key=lambda row: row["step"]):
            results.setdefault(cases[row["step"]], []).append(row)
        scores = score_voice(host, menura.load_voice(wrong), dataset, (), ScoreSettings())
        results.setdefault("wrong speaker", []).append(scores)
    print(f"| Case | {' | '.join(COLUMNS)} |", "|---" * (len(COLUMNS) + 1) + "|", sep="\n")
    for case, rows in results.items():
        cells = (", ".join(f"{row[name]['mean']:{form}}" for row in rows) for name, form in COLUMNS.items())
        print(f"| {case} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
