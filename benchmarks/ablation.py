"""What the discriminators, the balancer's modes and the extra losses do to a small quick voice.

usage: python benchmarks/ablation.py DATASET SOURCES FOLDER

Trains one warm start on the mel loss, fine-tunes it in every arm for the same number of steps, converts the
SOURCES (other speakers) with each, and prints a Markdown table. It runs on one thread, in fp32. Finished
work stays in FOLDER, and several copies may run at once; the last to finish times the steps and prints.

Similarity and word errors are those of `menura score`. Needs what score.py does, for DNSMOS.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import filelock
import score
import torch

import menura
from menura.core.files import read_json, write_json
from menura.core.local_host import TerminalHost
from menura.evaluation.scores import Scorer
from menura.evaluation.sources import read_sources
from menura.pipeline.source import analysis_audio
from menura.training.recipe import build_recipe
from menura.training.run import Run
from menura.training.settings import Request
from menura.training.step_runner import StepRunner
from menura.training.train import train

WARM_STEPS, STEPS, TIMED_STEPS = 1500, 400, 16
SHARED = {"recipe": "quick", "preset": "small", "precision": "fp32", "keep": "none"}
ADVERSARIAL = {"adversarial": 1, "features": 2, "critics_from": 0}
MODES = ("fixed", "slope", "norm", "share")
# Each arm's settings and number of seeds.
ARMS: dict[str, tuple[dict, int]] = {
    "no discriminators": ({}, 3),
    **{mode: (ADVERSARIAL | {"balancer": mode}, 3) for mode in MODES},
    **{f"{mode}, Pareto": (ADVERSARIAL | {"balancer": mode, "pareto": True}, 1) for mode in ("slope", "norm")},
    **{f"fixed + {term} 10": (ADVERSARIAL | {term: 10}, 1) for term in ("multiscale_mel", "tsi", "tefs", "hpss")},
    "fixed + penalty 1": (ADVERSARIAL | {"penalty": 1}, 1),
    **{
        f"{mode}, adversarial 100": (ADVERSARIAL | {"balancer": mode, "adversarial": 100}, 1)
        for mode in ("fixed", "share")
    },
}
COLUMNS = {"similarity": ".3f", "wer": ".1%", "dnsmos": ".2f", "held_out_mel": ".3f"}


def run_folder(folder: Path, arm: str, seed: int) -> Path:
    return folder / "-".join([*arm.replace(",", "").replace("+", "plus").split(), f"seed{seed}"])


def measure(scorer: Scorer, voice: Path) -> dict[str, float]:
    scores = scorer(menura.load_voice(voice))
    return {
        "similarity": statistics.mean(clip.likeness for clip in scores if clip.likeness is not None),
        "wer": sum(clip.word_errors for clip in scores) / sum(clip.words for clip in scores),
        "dnsmos": score.dnsmos(analysis_audio(clip.sound) for clip in scores),
        "held_out_mel": json.loads(voice.with_name("metrics.jsonl").read_text().splitlines()[-1])["val/loss"],
    }


def step_costs(host: TerminalHost, dataset: menura.Dataset, folder: Path) -> dict[str, float]:
    """Seconds for TIMED_STEPS steps of each arm, taken in turn so that a change in the machine's pace hits all."""
    runners = {}
    for arm in ARMS:
        recipe = build_recipe(host, dataset, Run.open(run_folder(folder, arm, 0)).plan)
        recipe.load_data(dry_run=True)
        runners[arm] = StepRunner(recipe)
        runners[arm].run(0, 0.5)
    seconds = dict.fromkeys(ARMS, 0.0)
    for number in range(1, TIMED_STEPS + 1):
        for arm, runner in runners.items():
            started = time.perf_counter()
            runner.run(number, 0.5)
            seconds[arm] += time.perf_counter() - started
    return seconds


def row(arm: str, results: list[dict[str, float]], cost: str) -> str:
    cells = [arm, str(len(results))]
    for name, form in COLUMNS.items():
        values = [result[name] for result in results]
        spread = f" ± {statistics.stdev(values):{form}}" if values[1:] else ""
        cells.append(f"{statistics.mean(values):{form}}{spread}")
    return f"| {' | '.join([*cells, cost])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("dataset", "sources", "folder"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    torch.set_num_threads(1)
    host, dataset, folder = TerminalHost("cpu"), menura.Dataset.open(given.dataset), given.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    scorer = Scorer(host, read_sources(given.sources), dataset)

    def finish(run: Path, **settings: object) -> None:
        if not (run / "scores.json").is_file():
            voice = train(host, dataset, run, Request.of(SHARED | settings))
            write_json(run / "scores.json", measure(scorer, voice))

    with filelock.FileLock(folder / "warm.lock"):
        finish(folder / "warm", steps=WARM_STEPS, seed=100)
    jobs = sorted((seed, index, arm) for index, arm in enumerate(ARMS) for seed in range(ARMS[arm][1]))
    for seed, _, arm in jobs:
        run = run_folder(folder, arm, seed)
        try:
            with filelock.FileLock(f"{run}.lock", timeout=0):
                finish(run, base=str(folder / "warm"), steps=STEPS, seed=seed, **ARMS[arm][0])
        except filelock.Timeout:
            host.notify(f"Another copy is at work on {run.name}.")
    if not all((run_folder(folder, arm, seed) / "scores.json").is_file() for seed, _, arm in jobs):
        return
    costs = step_costs(host, dataset, folder)
    print("| Arm | Seeds | Similarity | WER | DNSMOS | Held-out mel | Cost of a step |", "|---" * 7 + "|", sep="\n")
    print(row("warm start", [read_json(folder / "warm/scores.json")], ""))
    for arm, (_, seeds) in ARMS.items():
        results = [read_json(run_folder(folder, arm, seed) / "scores.json") for seed in range(seeds)]
        print(row(arm, results, f"{costs[arm] / costs['fixed']:.2f}"))
    print(f"\nA step of 'fixed' took {costs['fixed'] / TIMED_STEPS:.2f} s.")


if __name__ == "__main__":
    main()
