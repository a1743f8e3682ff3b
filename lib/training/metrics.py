"""Metrics: their running means, a run's metrics.jsonl, and its copy for TensorBoard."""

import importlib.util
import json
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..audio.sound import Sound
from ..core.errors import MenuraError, require
from ..core.files import write_bytes
from ..core.host import Host


class RunningMeans:
    """Sums and counts of finite values. They are kept in place on the device, so that a CUDA graph can add to them."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, ...], Tensor] = {}

    def add(self, names: tuple[str, ...], values: Tensor) -> None:
        """`values` is [names]."""
        if names not in self._totals:
            self._totals[names] = values.new_zeros(2, len(names))
        is_finite = values.isfinite()
        self._totals[names].add_(torch.stack([torch.where(is_finite, values, 0), is_finite.float()]))

    def drain(self) -> tuple[dict[str, float], Counter[str]]:
        """Since the last call: the mean of each name that had a finite value, and how many it had."""
        sums, counts = dict[str, float](), Counter[str]()
        for names, totals in self._totals.items():
            for name, total, count in zip(names, *totals.tolist(), strict=True):
                sums[name] = sums.get(name, 0.0) + total
                counts[name] += round(count)
            totals.zero_()
        means = {name: total / counts[name] for name, total in sums.items() if counts[name]}
        return {name: mean for name, mean in means.items() if math.isfinite(mean)}, counts


class MetricsLog:
    def __init__(self, path: Path) -> None:
        self._path = path

    def append(self, row: Mapping[str, float]) -> None:
        try:
            with self._path.open("a", encoding="utf-8", newline="\n") as stream:
                stream.write(json.dumps(row, allow_nan=False) + "\n")
        except OSError as error:
            raise MenuraError(
                f"Could not write {self._path} ({error.strerror}). Make room on the disk and train again to resume."
            ) from error

    def rows(self) -> list[dict[str, float]]:
        """Without a last line that is still being written."""
        return list(map(json.loads, self._path.read_bytes().split(b"\n")[:-1])) if self._path.exists() else []

    def rewind(self, step: int) -> None:
        """Forget the steps after `step`, which are about to be taken again, and a line that a crash cut short."""
        if self._path.exists():
            *whole_lines, _ = self._path.read_bytes().split(b"\n")
            write_bytes(self._path, b"".join(line + b"\n" for line in whole_lines if json.loads(line)["step"] <= step))


class TensorBoardLog:
    """Writes only where TensorBoard is installed. It hides what was logged from `first_step` on."""

    def __init__(self, host: Host, folder: Path, first_step: int) -> None:
        self._host = host
        self._writer: Any = None
        if importlib.util.find_spec("tensorboard"):
            try:
                writers = require("torch.utils.tensorboard", "tensorboard")
            except MenuraError as error:
                host.notify(f"There will be no TensorBoard logs. {error}")
            else:
                self._writer = writers.SummaryWriter(str(folder), purge_step=first_step)

    def add(self, step: int, figures: Mapping[str, float], samples: Mapping[str, Sound]) -> None:
        if not self._writer:
            return
        try:
            for name, value in figures.items():
                self._writer.add_scalar(name, value, step)
            for name, sound in samples.items():
                self._writer.add_audio(name, sound.mono(), step, sound.rate)
        except OSError as error:
            self._give_up(error)

    def close(self) -> None:
        try:
            if self._writer:
                self._writer.close()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        """The run does not need these logs, and their error would hide that of its own files."""
        self._writer = None
        self._host.notify(f"The TensorBoard logs end here ({error.strerror}). Check that the disk has room.")
