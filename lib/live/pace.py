"""Keeping up: whether a machine can, and what gives way when it does not."""

import math
import statistics
import time
from collections import deque
from contextlib import closing

import numpy as np
import torch

from ..audio.sound import Samples
from ..core.errors import MenuraError, require
from ..runtime.graphs import WARM_UP_CALLS, has_graphs
from .converter import LiveStream
from .settings import LONGEST_BLOCK_MS

# The rest is for sending the audio, and for the steps that take longer than most.
_MOST_LOAD = 0.9
_ADVISED_LOAD = 0.8
_TIMED_STEPS, _MOST_SECONDS = 7, 2
_WAITING_BLOCKS = 2
# What playback keeps in hand against a late block.
_MARGIN_SECONDS = 0.02
# How long more than that must lie unused before it is cut out, by the number of gaps so far. On an unsteady machine,
# each cut would only lead to the next gap.
_WATCHED_SECONDS = (2, 2, 8, 30)
_FADE_SECONDS = 0.005


def _load_at(like: LiveStream, block: int) -> float:
    """The time of a step over the `block`'s, for a new stream that hears a buzz."""
    host, rate, settings, spent = like.host, like.sample_rate, like.settings | {"block": block}, list[float]()
    with closing(LiveStream(host, like.voice, rate, settings, quiet=True, undisturbed=like.undisturbed)) as stream:
        buzz = (0.2 * (150 * np.arange(stream.block) / rate % 1 - 0.5)).astype(np.float32)
        for _ in range(WARM_UP_CALLS + 1 if has_graphs(host.device) else 1):
            stream.step(buzz)
        while len(spent) < _TIMED_STEPS and sum(spent) < _MOST_SECONDS:
            started = time.perf_counter()
            stream.step(buzz)
            spent.append(time.perf_counter() - started)
    return statistics.median(spent) * rate / stream.block


def check_pace(stream: LiveStream) -> float:
    """The load of a stream like this one. If it would fall behind, the error names a block size that does not.

    Call it in the thread that will convert. Where one core is enough, that thread keeps to one from then on: several
    wait for each other in each operation, so any program that takes a core for a moment would stall them all.
    """
    block = stream.settings["block"]
    # This first call also makes PyTorch set the thread's count, which it would otherwise do over ours.
    if torch.get_num_threads() > 1:
        limit = require("threadpoolctl").threadpool_limits(1, "openmp")
        if (load := _load_at(stream, block)) <= _ADVISED_LOAD:
            return load
        limit.restore_original_limits()
    if (load := _load_at(stream, block)) <= _MOST_LOAD:
        return load
    fault = (
        f"This machine cannot keep up with the voice '{stream.voice.name}': "
        f"a block of {block} ms takes {load * block:.0f} ms to convert."
    )
    while block < LONGEST_BLOCK_MS:
        block = min(2 * block, LONGEST_BLOCK_MS)
        if _load_at(stream, block) <= _ADVISED_LOAD:
            raise MenuraError(f"{fault} Set 'block' to {block}, or close other programs.")
    raise MenuraError(f"{fault} No block size would do. Close other programs, or use a cloned voice or a GPU.")


class Backlog:
    """Input that waits to be converted. One thread may add while another takes.

    position  the input's samples up to the end of the block last taken, with those that were dropped
    """

    def __init__(self, block: int) -> None:
        self._block, self._arrived, self._waiting = block, deque[Samples](), np.zeros(0, np.float32)
        self.position = self.dropped = 0

    def add(self, samples: Samples) -> None:
        self._arrived.append(samples)

    def take(self) -> Samples | None:
        """The next block. If more than one waits behind it, all but the newest are dropped, so no delay builds up."""
        waiting = np.concatenate([self._waiting, *(self._arrived.popleft() for _ in range(len(self._arrived)))])
        if (count := len(waiting) // self._block) > _WAITING_BLOCKS:
            excess = (count - 1) * self._block
            waiting, self.dropped, self.position = waiting[excess:], self.dropped + excess, self.position + excess
        if not count:
            self._waiting = waiting
            return None
        self._waiting, self.position = waiting[self._block :], self.position + self._block
        return waiting[: self._block]


class JitterBuffer:
    """Results that wait to be played. What has lain unused for a while is cut out, which also takes up the drift
    between two devices' clocks. web/parts/live-worklet.mjs does the same in the browser."""

    def __init__(self, rate: int, block: int) -> None:
        self._margin, self._arrived = round(_MARGIN_SECONDS * rate), deque[Samples]()
        self._watched, self._slack = [math.ceil(seconds * rate / block) for seconds in _WATCHED_SECONDS], list[int]()
        # The start is no gap.
        self._gaps = -1
        self._waiting = np.zeros(0, np.float32)
        self._rise = np.linspace(0, 1, round(_FADE_SECONDS * rate), dtype=np.float32)

    def add(self, samples: Samples) -> None:
        self._arrived.append(samples)

    def take(self, count: int) -> Samples:
        """Silence where there is nothing."""
        fade = len(self._rise)
        while self._arrived:
            samples = self._arrived.popleft().copy()
            watched = self._watched[min(max(self._gaps, 0), len(self._watched) - 1)]
            self._slack = [*self._slack, len(self._waiting)][-watched:]
            if len(self._waiting) < fade:
                self._gaps += 1
                samples[:fade] *= self._rise
                self._waiting = np.pad(self._fading(fade), (0, self._margin))
            elif len(self._slack) == watched and (spare := min(self._slack) - self._margin) > fade:
                late = self._waiting[spare:]
                late[:fade] += (self._waiting[:fade] - late[:fade]) * (1 - self._rise)
                self._waiting = late
                self._slack.clear()
            self._waiting = np.concatenate([self._waiting, samples])
        played, self._waiting = self._fading(count), self._waiting[count:]
        return np.pad(played, (0, count - len(played)))

    def _fading(self, count: int) -> Samples:
        """The first that wait, fading out towards the last, in case no more come."""
        first = self._waiting[:count]
        return (first * ((len(self._waiting) - np.arange(len(first))) / len(self._rise)).clip(max=1)).astype(np.float32)
