"""What discriminators, the balancer's modes and the extra losses add to a voice that was trained without them.

usage: python benchmarks/ablation.py DATASET RUN SOURCES FOLDER [ARM...] [--seeds N] [--steps N]

Each arm fine-tunes the finished RUN, with its batch size, and converts the SOURCES (other speakers). An arm is
settings of training, joined by commas, such as balancer=share,tsi=10. Unless it says otherwise it has adversarial 1
and features 2 from its first step. Likeness and naturalness are those of `menura score`, and ± is the standard
deviation over seeds. It runs on one thread, in fp32. Finished work stays in FOLDER, and several copies may run at once.
"""

import argparse
import json
import statistics
from collections.abc import Sequence
from pathlib import Path

import filelock
import torch

import menura
from menura.audio.sound import Sound
from menura.core.files import read_json, write_json
from menura.core.host import Host, Quiet
from menura.core.local_host import TerminalHost
from menura.evaluation.naturalness import Naturalness
from menura.evaluation.scores import Likeness
from menura.evaluation.sources import read_sources
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings
from menura.pipeline.source import analysis_audio
from menura.training.run import Run
from menura.training.settings import Request, training_specs
from menura.training.train import train

ARMS = ("adversarial=0,features=0", "balancer=fixed", "adversarial=10,features=4", "balancer=auto")
SHARED = {"precision": "fp32", "keep": "none", "adversarial": 1, "features": 2, "critics_from": 0}
COLUMNS = {"Naturalness": ".2f", "Likeness": ".3f", "Held-out mel": ".3f"}


def settings_of(arm: str) -> dict[str, object]:
    pairs = (setting.split("=") for setting in arm.split(","))
    return {
        name: value if isinstance(training_specs()[name].default, str) else json.loads(value) for name, value in pairs
    }


def measure(host: Host, dataset: menura.Dataset, sources: Sequence[Sound], path: Path) -> dict[str, float]:
    voice = menura.load_voice(path)
    results = [analysis_audio(convert(Quiet(host), voice, source, ConvertSettings()).sound) for source in sources]
    return {
        "Naturalness": statistics.mean(map(Naturalness(host), results)),
        "Likeness": statistics.mean(map(Likeness(host, dataset), results)),
        "Held-out mel": json.loads(path.with_name("metrics.jsonl").read_text().splitlines()[-1])["val/loss"],
    }


def row(arm: str, results: Sequence[dict[str, float]]) -> str:
    cells = [f"`{arm}`", str(len(results))]
    for name, form in COLUMNS.items():
        values = [result[name] for result in results]
        spread = f" ± {statistics.stdev(values):{form}}" if values[1:] else ""
        cells.append(f"{statistics.mean(values):{form}}{spread}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("dataset", "run", "sources", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("arms", nargs="*", default=ARMS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=250)
    given = parser.parse_args()
    torch.set_num_threads(1)
    host, dataset, sources = TerminalHost("cpu"), menura.Dataset.open(given.dataset), read_sources(given.sources)
    batch_size = Run.open(given.run).plan.settings.batch_size
    shared = SHARED | {"base": str(given.run.absolute()), "steps": given.steps, "batch_size": batch_size}
    given.folder.mkdir(parents=True, exist_ok=True)
    runs = {
        (arm, seed): given.folder.absolute() / f"{arm},seed={seed}" for seed in range(given.seeds) for arm in given.arms
    }
    for (arm, seed), run in runs.items():
        try:
            with filelock.FileLock(f"{run}.lock", timeout=0):
                if not (run / "scores.json").is_file():
                    voice = train(host, dataset, run, Request.of(shared | settings_of(arm) | {"seed": seed}))
                    write_json(run / "scores.json", measure(host, dataset, sources, voice))
        except filelock.Timeout:
            host.notify(f"Another copy is at work on {run.name}.")
    if all((run / "scores.json").is_file() for run in runs.values()):
        print(f"| Arm | Seeds | {' | '.join(COLUMNS)} |", "|---" * (2 + len(COLUMNS)) + "|", sep="\n")
        for arm in given.arms:
            print(row(arm, [read_json(runs[arm, seed] / "scores.json") for seed in range(given.seeds)]))


if __name__ == "__main__":
    main()
