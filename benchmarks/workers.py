"""Timing several programs in turn, each in a process of its own, so that one run gives fair ratios."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import torch

from .output import report

Work = Callable[[], object]
PEERS = ("webui", "applio")

# In a worker: what it times.
_work: Work


def new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _get_ready(warm_up: Callable[[], Work]) -> None:
    global _work
    # The peers print, and standard output is for the figures.
    sys.stdout = sys.stderr
    _work = warm_up()


def _time_once(units: float) -> dict[str, float]:
    started, before = time.perf_counter(), os.times()
    _work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    wall, after = time.perf_counter() - started, os.times()
    seconds = {"wall": wall, "user": after.user - before.user, "kernel": after.system - before.system}
    spent = {name: value / units for name, value in seconds.items()}
    if torch.cuda.is_initialized():
        spent["reserved_gb"] = torch.cuda.max_memory_reserved() / 10**9
    return spent


def time_in_turn(programs: dict[str, Callable[[], Work]], rounds: int, units: float = 1) -> None:
    """Each program is a function that warms up and returns its work, which is so many `units`, such as steps.
    Reports each one's best round in seconds for a unit, with its speed-up over the faster peer."""
    results: dict[str, list[dict[str, float]]] = {name: [] for name in programs}
    with ExitStack() as running:
        workers = {name: running.enter_context(new_worker()) for name in programs}
        for name, worker in workers.items():
            worker.submit(_get_ready, programs[name]).result()
        for _ in range(rounds):
            for name, worker in workers.items():
                results[name].append(worker.submit(_time_once, units).result())
    best = {name: min(spent, key=lambda one: one["wall"]) for name, spent in results.items()}
    peer_seconds = [spent["wall"] for name, spent in best.items() if name in PEERS]
    for name, spent in best.items():
        if peer_seconds:
            spent["speed_up"] = min(peer_seconds) / spent["wall"]
        report(program=name, **spent)
