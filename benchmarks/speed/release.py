"""Whether this checkout converts and trains as fast as another.

Menura is imported inside the functions, since a worker must first choose which one that is.
"""

import functools
import itertools
import json
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch

from .. import ROOT, SAMPLE_SPEECH
from ..output import report
from ..workers import new_worker

RATE, SPEECH_SECONDS, TRAINING_FILES = 16_000, 60, 6
FILE_RATE = 44_100
ON_REQUEST = {"clone-30s", "rvc-file"}
RECIPES: dict[str, dict[str, Any]] = {
    "quick": {},
    "rvc": {"preset": "small", "base": "none", "encoder": "wav2vec2", "pitch": "fcpe", "critics_from": 0},
}


@dataclass(frozen=True)
class Row:
    """A round is `count` conversions of about `seconds` each or, without `seconds`, `count` training steps."""

    recipe: str
    rounds: int
    count: int
    seconds: int = 0
    # Whether it converts an array, a file or a folder, or times what is outside the networks.
    job: str = "array"

    @property
    def has_synthetic_models(self) -> bool:
        return self.recipe == "rvc" and self.seconds > 0


ROWS = {
    "quick-30s": Row("quick", rounds=4, count=1, seconds=30),
    "quick-2s": Row("quick", rounds=6, count=3, seconds=2),
    "quick-lines": Row("quick", rounds=4, count=30, seconds=2, job="folder"),
    "quick-file": Row("quick", rounds=3, count=1, seconds=240, job="file"),
    "outside-networks": Row("quick", rounds=3, count=1, seconds=240, job="outside"),
    "quick-step": Row("quick", rounds=4, count=10),
    "clone-30s": Row("clone", rounds=2, count=0, seconds=30),
    "rvc-step": Row("rvc", rounds=3, count=3),
    "rvc-30s": Row("rvc", rounds=2, count=1, seconds=30),
    "rvc-2s": Row("rvc", rounds=4, count=1, seconds=2),
    "rvc-file": Row("rvc", rounds=2, count=1, seconds=240, job="file"),
}


def enter(home: Path, models: Path | None) -> None:
    """Start a worker. `home` holds its copy of the package, its dataset and its runs."""
    sys.path.insert(0, str(home))
    os.chdir(home)
    logging.getLogger("menura").setLevel(logging.ERROR)
    if models:
        os.environ["MENURA_MODELS"] = str(models)
    import menura

    if not Path(menura.__file__).is_relative_to(home):
        raise ImportError(f"A worker imported {menura.__file__}, not the checkout that it should time.")


@functools.cache
def dataset() -> Any:
    import menura

    return menura.prepare("../recordings", "dataset")


@functools.cache
def voice(recipe: str, device: str) -> Any:
    import menura

    if recipe == "rvc":
        return menura.load_voice("../voice.pth")
    return menura.train(dataset(), "voice", recipe=recipe, steps=1, device=device)


def step_seconds(row: Row, seed: int, device: str) -> float:
    import menura

    run = Path(f"{row.recipe}-{seed}")
    menura.train(dataset(), run, recipe=row.recipe, steps=row.count, seed=seed, device=device, **RECIPES[row.recipe])
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text(encoding="utf-8").splitlines()]
    if "critics_from" in RECIPES[row.recipe] and "loss/adversarial" not in lines[-1]:
        raise RuntimeError("The discriminators took no part in the timed steps.")
    # The clock also counts an evaluation, in the span after it.
    spans = [pair for pair in itertools.pairwise(lines) if pair[0]["step"] == 0 or "val/loss" not in pair[0]]
    paces = [(end["seconds"] - start["seconds"]) / (end["step"] - start["step"]) for start, end in spans]
    return statistics.median(paces)


def clone_seconds(row: Row, seed: int, device: str) -> float:
    """With `row.count` steps, or the usual number for 0."""
    import menura

    speech = np.load("../speech.npy")[seed * RATE :][: max(row.seconds, 10) * RATE]
    started = time.perf_counter()
    menura.clone((speech, RATE), steps=row.count, device=device)
    return time.perf_counter() - started


def conversion_seconds(row: Row, seed: int, device: str) -> float:
    import menura

    random, loaded = np.random.default_rng([row.seconds, seed]), voice(row.recipe, device)
    speech, lines = np.load("../speech.npy"), []
    speech = np.resize(speech, max(len(speech), 2 * row.seconds * RATE))
    for length in row.seconds * RATE + random.integers(-RATE // 5, RATE // 5, row.count):
        line = speech[random.integers(len(speech) - length) :][:length]
        lines.append(line + random.normal(0, 1e-4, length).astype(np.float32))
    if row.job != "array":
        return file_seconds(row, loaded, lines, device)
    started = time.perf_counter()
    for line in lines:
        menura.convert(loaded, line, RATE, device=device)
    return (time.perf_counter() - started) / row.count


def file_seconds(row: Row, loaded: Any, lines: list[np.ndarray], device: str) -> float:
    import menura

    with tempfile.TemporaryDirectory(dir=".") as scratch:
        sources, results = Path(scratch, "in"), Path(scratch, "out")
        sources.mkdir()
        for number, line in enumerate(lines):
            stereo = soxr.resample(line, RATE, FILE_RATE)[:, None] * (0.8, 0.6)
            soundfile.write(sources / f"{number}.flac", stereo, FILE_RATE)
        if row.job == "folder":
            job = functools.partial(menura.convert_folder, loaded, sources, results, device=device)
        else:
            job = functools.partial(menura.convert_file, loaded, sources / "0.flac", results / "0.flac", device=device)
        if row.job == "outside":
            return seconds_outside_networks(job)
        started = time.perf_counter()
        job()
        return time.perf_counter() - started


def seconds_outside_networks(job: Callable[[], object]) -> float:
    """A network is any module that the job calls."""
    depth, seconds, threads = 0, -time.process_time(), torch.get_num_threads()

    def note(change: int, *_: object) -> None:
        nonlocal depth, seconds
        depth += change
        # Only the outermost module counts.
        if depth == max(change, 0):
            seconds += change * time.process_time()

    modules = torch.nn.modules.module
    torch.set_num_threads(1)
    with (
        modules.register_module_forward_pre_hook(functools.partial(note, 1)),
        modules.register_module_forward_hook(functools.partial(note, -1)),
    ):
        job()
    torch.set_num_threads(threads)
    return seconds + time.process_time()


def compare(workers: list[ProcessPoolExecutor], row: Row, rounds: int, device: str) -> list[list[float]]:
    """Each worker's seconds in each round."""
    work = conversion_seconds if row.seconds else step_seconds
    if row.recipe == "clone":
        work = clone_seconds
    warm_up = Row(row.recipe, rounds=1, count=1, seconds=min(row.seconds, 3), job=row.job)
    for warming in [worker.submit(work, warm_up, 0, device) for worker in workers]:
        warming.result()
    seconds: list[list[float]] = [[], []]
    for number in range(1, rounds + 1):
        for side in (0, 1) if number % 2 else (1, 0):
            seconds[side].append(workers[side].submit(work, row, number, device).result())
    return seconds


def lay_out(folder: Path, checkouts: dict[str, Path], with_rvc_voice: bool) -> None:
    from support import reference, standins

    from ..audio import joined
    from ..standins import save_rvc_voice

    np.save(folder / "speech.npy", np.resize(joined(SAMPLE_SPEECH), SPEECH_SECONDS * RATE))
    if with_rvc_voice:
        save_rvc_voice(folder)
        # As RVC WebUI saves it, without Menura's own fields, which an older release may not know.
        shutil.copy(folder / "original/voice.pth", folder)
        # 1.0.0 refuses the infinite batch counters that the stand-in for the published file has.
        standins.save(folder / "pitch/rmvpe.pt", reference.weights("rmvpe"))
    (folder / "recordings").mkdir()
    for path in sorted(SAMPLE_SPEECH.glob("*.ogg"))[:TRAINING_FILES]:
        shutil.copy(path, folder / "recordings")
    for name, checkout in checkouts.items():
        shutil.copytree(checkout / "lib", folder / name / "menura")


def release(checkout: Path, row: list[str] | None = None, rounds: int = 0, steps: int = 0, device: str = "cpu") -> None:
    """Time this checkout against another CHECKOUT of Menura, through the documented Python functions.

    Each runs in a process of its own, and warms up. Then they take turns on the same audio, which neither has met, and
    swap places each round. The ratio is this checkout's time over the other's in the same round, so under 1 is faster.
    --rounds and --steps replace a row's own numbers. The last two rows run only when asked for.

    \b
    quick-30s, quick-2s  Converting 30 s of speech, or a line of about 2 s, with a quick voice
    rvc-30s, rvc-2s      The same with the RVC voice of `speed convert`
    quick-lines          A batch of 30 such lines, from files to files
    quick-file           240 s of stereo FLAC at 44.1 kHz, from file to file
    outside-networks     That job's CPU seconds outside its networks, on one thread
    quick-step           A training step at the defaults, by the run's own clock
    rvc-step             The same for the small preset, with its discriminators from the first step
    rvc-file             As quick-file, with RVC
    clone-30s            Cloning 30 s of speech
    """
    if not (checkout / "lib/api.py").is_file():
        sys.exit(f"{checkout} is no checkout of Menura.")
    wanted = set(row or ROWS.keys() - ON_REQUEST)
    if unknown := wanted - ROWS.keys():
        sys.exit(f"There is no row {unknown.pop()}. Choose among {', '.join(ROWS)}.")
    names, checkouts = [name for name in ROWS if name in wanted], {"this": ROOT, "other": checkout}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        lay_out(folder, checkouts, any(ROWS[name].has_synthetic_models for name in names))
        for is_synthetic, group in itertools.groupby(names, lambda name: ROWS[name].has_synthetic_models):
            with new_worker() as this, new_worker() as other:
                for worker, home in zip((this, other), checkouts, strict=True):
                    worker.submit(enter, folder / home, folder if is_synthetic else None).result()
                for name in group:
                    chosen = ROWS[name]
                    if steps and not chosen.seconds:
                        chosen = replace(chosen, count=steps)
                    new, old = compare([this, other], chosen, rounds or chosen.rounds, device)
                    ratios = np.divide(new, old)
                    medians = {"this": np.median(new), "other": np.median(old), "ratio": np.median(ratios)}
                    report(row=name, rounds=len(ratios), **medians, range=[ratios.min(), ratios.max()])
