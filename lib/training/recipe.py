"""What a kind of model gives the Trainer. A recipe owns networks, batches and losses, but no loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..core.host import Host
from ..dataset.store import Dataset
from ..models.frames import Noise
from .budget import Budget
from .settings import TrainSettings


@dataclass(frozen=True)
class Plan:
    """Settings with nothing left automatic, and the recipe's description of its model as JSON values.

    A run stores its plan, so it resumes the same even if the presets have changed since.
    """

    settings: TrainSettings
    model: dict[str, Any]


@dataclass(frozen=True)
class Step:
    """`share` is how much of the budget is used; stages follow it.

    `random` (on the CPU) and `noise` (on the device) depend only on the seed and the step's number,
    so a resumed run draws exactly what an unbroken one would.
    """

    number: int
    share: float
    random: torch.Generator
    noise: Noise


@dataclass(frozen=True)
class Objective:
    """Unweighted loss terms by name, and the one network that they should update.

    `audio` is what that network generated, if anything; the balancer measures the terms' gradients there.
    """

    network: str
    terms: Mapping[str, Tensor]
    audio: Tensor | None = None


class Recipe(ABC):
    result_name: ClassVar[str]
    # Each network has its own optimizer.
    networks: nn.ModuleDict
    # For each network, the weight of every term that it may be given.
    loss_weights: Mapping[str, Mapping[str, float]]
    max_gradient_norm: float | None = None

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        """Build the networks, on the CPU."""
        self.host, self.dataset, self.settings = host, dataset, plan.settings

    @classmethod
    @abstractmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        """Make every automatic choice, or refuse settings that do not apply."""

    @classmethod
    @abstractmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget: ...

    @abstractmethod
    def optimizer(self, network: nn.Module) -> torch.optim.Optimizer: ...

    @abstractmethod
    def load_base(self) -> None:
        """Set the weights that a new run starts from, if they are not the random ones."""

    @abstractmethod
    def load_data(self, trial: bool) -> None:
        """Compute what batches need; for a `trial`, from just a clip or two."""

    @abstractmethod
    def draw_batch(self, random: torch.Generator) -> Any:
        """One step's data, on the device."""

    @abstractmethod
    def objectives(self, batch: Any, step: Step) -> Iterator[Objective]:
        """One training step. The Trainer updates each objective's network before asking for the next."""

    def state(self) -> dict[str, float]:
        """What changes in training besides the networks. It is logged, and saved in checkpoints."""
        return {}

    def restore(self, state: Mapping[str, float]) -> None:  # noqa: B027
        """Take back what `state` gave."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Held-out figures, always on the same data and noise. 'loss' is the main one."""

    @abstractmethod
    def try_result(self) -> None:
        """Use the model once the way a user would, so that a fault shows before the long work."""

    @abstractmethod
    def write_result(self, path: Path, name: str) -> None: ...
