"""What a kind of model gives the Trainer. A recipe owns networks, batches and losses, but no loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..audio.sound import Sound
from ..core.errors import MenuraError
from ..core.host import Host
from ..dataset.store import Dataset
from ..voices.models import VocoderModel
from .budget import Budget
from .settings import TrainSettings
from .step import Step

GENERATOR, CRITICS = "generator", "critics"


@dataclass(frozen=True)
class Plan:
    """Settings with nothing left automatic, and the recipe's description of its model as JSON values.

    A run stores its plan, so it resumes the same even if the presets have changed since.
    """

    settings: TrainSettings
    model: dict[str, Any]


@dataclass(frozen=True)
class Objective:
    """Unweighted loss terms by name, and the one network that they should update.

    `audio` is what that network generated, if anything; the balancer measures the terms' gradients there.
    `notes` are logged as they are named, and left out where they are NaN.
    """

    network: str
    terms: Mapping[str, Tensor]
    audio: Tensor | None = None
    notes: Mapping[str, Tensor] = field(default_factory=dict)


class Recipe(ABC):
    result_name: ClassVar[str]
    # If so, its plan names a rate and mel bands, and it is given a vocoder before its result is written.
    needs_vocoder: ClassVar[bool] = False
    # Each network has its own optimizer, with these options.
    adamw: ClassVar[Mapping[str, Any]]
    networks: nn.ModuleDict
    # For each network, the weight of every term that it may be given.
    loss_weights: Mapping[str, Mapping[str, float]]
    # Other speakers' clips that the user gave, to try the model on.
    sources: Sequence[Sound] = ()

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        """Build the networks, on the CPU."""
        self.host, self.dataset, self.settings = host, dataset, plan.settings

    def take_vocoder(self, vocoder: VocoderModel) -> None:
        raise NotImplementedError

    def average_decay(self, number: int) -> float:
        """For the weights' moving average. It forgets quickly at first, or it would long hold the untrained ones."""
        return min(self.settings.ema, (1 + number) / (10 + number))

    @classmethod
    @abstractmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        """Make every automatic choice, or refuse settings that do not apply."""

    @classmethod
    @abstractmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget: ...

    def optimizer(self, network: nn.Module) -> torch.optim.Optimizer:
        """A fused one can skip a bad step without reading back from the device."""
        return torch.optim.AdamW(network.parameters(), **self.adamw, fused=self.host.device.type in ("cpu", "cuda"))

    def load_base(self) -> None:
        """Take the weights of a base that is neither a run nor a voice."""
        raise MenuraError(f"The base {self.settings.base!r} is gone. Put it back, or choose another.")

    @abstractmethod
    def load_result(self, result: Any) -> None:
        """Take the weights of a finished voice or model that has the plan's shape."""

    @abstractmethod
    def load_data(self, trial: bool, first: float = 0.0) -> None:
        """Compute what batches need; for a `trial`, from just a clip or two.

        Each process of a team begins at its own share, `first`, of the clips.
        """

    @abstractmethod
    def draw_batch(self, step: Step) -> Any:
        """One pass's data, on the device."""

    @abstractmethod
    def objectives(self, batch: Any, step: Step) -> Iterator[Objective]:
        """One pass. Each objective is differentiated, and may be applied, before the next is asked for."""

    def end_step(self, number: int, shared: Callable[[Tensor], Tensor]) -> None:  # noqa: B027
        """Update `state`. `shared` averages a statistic over the team, and makes it NaN if the step was skipped."""

    def state(self) -> dict[str, float]:
        """What changes in training besides the networks. It is logged, and saved in checkpoints."""
        return {}

    def restore(self, state: Mapping[str, float]) -> None:  # noqa: B027
        """Take back what `state` gave."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Held-out figures, always on the same data and noise. 'loss' is the main one."""

    @abstractmethod
    def samples(self) -> dict[str, Sound]:
        """Something to listen to, by name."""

    def score(self) -> float | None:
        """How good the model is for its purpose, higher being better; None to go by the held-out loss."""
        return None

    def score_basis(self) -> str:
        """Changes whenever `score` would measure something else."""
        return ""

    @abstractmethod
    def try_result(self) -> None:
        """Use the model once the way a user would, so that a fault shows before the long work."""

    @abstractmethod
    def write_result(self, path: Path, name: str) -> None: ...
