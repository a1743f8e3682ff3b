"""A run's folder, and its numbered siblings.

run.json          what was asked for, the plan, the dataset's version and how far the result was trained
metrics.jsonl     losses and held-out figures
checkpoints/      those that the retention rules keep
samples/          audio and spectrograms from each review
vocoder/          the run of its own vocoder, if it needed one
voice.safetensors the result, or model.safetensors
"""

import re
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from ..core.errors import MenuraError
from ..core.files import check_format, file_sha256, read_json, short_digest, write_json
from ..core.host import Host
from ..core.paths import is_clutter
from ..core.settings import AUTO
from .budget import Budget, Position
from .checkpoints import Checkpoints
from .metrics import MetricsLog
from .recipe import Plan
from .settings import NO_BASE, TrainSettings

FORMAT = 1
# These say how long to train, or what to put in the result. Changing one keeps the run.
FREE_SETTINGS = ("minutes", "steps", "patience", "save_every", "keep", "on_change", "note", "vocoder")


def defining(settings: TrainSettings) -> dict[str, Any]:
    return {name: value for name, value in asdict(settings).items() if name not in FREE_SETTINGS}


def base_digest(host: Host, base: str) -> str | None:
    """So that replacing a base file under the same name counts as a change."""
    path = None if base in (AUTO, NO_BASE) else host.find_model("bases", base)
    if path and path.is_dir():
        path = next(iter(Checkpoints(path / "checkpoints").paths()), None)
    return file_sha256(path) if path and path.is_file() else None


def lenders_digest(host: Host, settings: TrainSettings) -> str | None:
    """Of the base, and of the model that predicts a vocoder's mels."""
    base, predictor = (base_digest(host, name or NO_BASE) for name in (settings.base, settings.mels_from))
    return short_digest(base, predictor) if predictor else base


@dataclass(frozen=True)
class Run:
    """The run of `number` 2 lives in NAME.2, and so on. `parent` is the sibling whose weights it started from.
    `best_step` is the step that the result is from, if the run stopped early, and `vocoder_digest` names
    the given vocoder that it holds. A run that was told to finish counts as done for the budget `cut_short_of`."""

    folder: Path
    requested: TrainSettings
    plan: Plan
    dataset_version: str
    base_digest: str | None
    number: int = 1
    parent: str | None = None
    finished: Position | None = None
    best_step: int | None = None
    vocoder_digest: str | None = None
    cut_short_of: Budget | None = None

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / "checkpoints")

    @property
    def metrics(self) -> MetricsLog:
        return MetricsLog(self.folder / "metrics.jsonl")

    @classmethod
    def open(cls, folder: Path) -> "Run":
        stored = read_json(folder / "run.json")
        check_format(stored, FORMAT, folder)
        return cls(
            folder=folder,
            requested=TrainSettings.of(stored["requested"]),
            plan=Plan(TrainSettings.of(stored["plan"]["settings"]), stored["plan"]["model"]),
            dataset_version=stored["dataset_version"],
            base_digest=stored["base_digest"],
            number=stored["number"],
            parent=stored["parent"],
            finished=stored["finished"] and Position(**stored["finished"]),
            best_step=stored["best_step"],
            vocoder_digest=stored["vocoder_digest"],
            cut_short_of=stored["cut_short_of"] and Budget(**stored["cut_short_of"]),
        )

    def save(self) -> None:
        stored = {name: value for name, value in asdict(self).items() if name != "folder"}
        write_json(self.folder / "run.json", {"format": FORMAT, **stored})

    def under(self, settings: TrainSettings) -> "Run":
        """This run with the free settings of a new request."""
        free = {name: getattr(settings, name) for name in FREE_SETTINGS}
        return replace(self, plan=replace(self.plan, settings=replace(self.plan.settings, **free)))

    def is_done(self, budget: Budget) -> bool:
        """Whether the stored result is the one that the plan's free settings ask for."""
        before, now = self.requested, self.plan.settings
        if self.finished is None or before.note != now.note:
            return False
        if self.best_step:
            return 0 < now.patience <= before.patience
        return budget == self.cut_short_of or budget.share(self.finished) >= 1

    def answers(self, host: Host, dataset_version: str, settings: TrainSettings) -> bool:
        """Whether this very request made the run. A base file that has since been deleted is no change."""
        same_request = (defining(self.requested), self.dataset_version) == (defining(settings), dataset_version)
        return same_request and lenders_digest(host, self.plan.settings) in (None, self.base_digest)

    def differences(self, other: "Run") -> dict[str, str]:
        """What `other` changes, by setting, in words."""
        old, new = defining(self.plan.settings), defining(other.plan.settings)
        found = {name: f"{name} was {old[name]} and is now {new[name]}" for name in old if old[name] != new[name]}
        if "base" not in found and self.base_digest != other.base_digest:
            found["base"] = f"the base file{' or the model of its mels' * bool(new['mels_from'])} has changed"
        if self.dataset_version != other.dataset_version:
            found["dataset"] = "the dataset has changed"
        return found


def runs_named(folder: Path) -> list[Run]:
    """The runs NAME, NAME.2, NAME.3 and so on, newest first. A run that its user named NAME.5 is not one."""
    found = [Run.open(folder)] if (folder / "run.json").is_file() else []
    numbered = [
        Run.open(sibling)
        for sibling in folder.parent.glob("*")
        if re.fullmatch(re.escape(folder.name) + r"\.\d+", sibling.name) and (sibling / "run.json").is_file()
    ]
    later = [run for run in numbered if run.number > 1 and run.folder.suffix == f".{run.number}"]
    return sorted(later, key=lambda run: -run.number) + found


def next_place(folder: Path, existing: list[Run]) -> tuple[Path, int]:
    """The folder and number of a new run."""
    if not existing:
        if folder.is_file() or any(not (entry.name[0] == "." or is_clutter(entry.name)) for entry in folder.glob("*")):
            raise MenuraError(f"{folder} exists and is not a run. Give the run a new name or an empty folder.")
        return folder, 1
    places = ((folder.with_name(f"{folder.name}.{number}"), number) for number in count(existing[0].number + 1))
    return next(place for place in places if not place[0].exists())
