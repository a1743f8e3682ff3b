"""Checkpoints: every network and optimizer of a run in one .safetensors file, with no pickle."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ..core.errors import MenuraError
from ..core.files import check_format
from ..core.host import Host
from ..core.tensor_files import read_tensors, write_tensors
from .budget import Position

FORMAT = 1
# The one before the newest is the way back if the newest is damaged.
_KEPT = 2


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


@dataclass(frozen=True)
class Checkpoint:
    """`state` holds plain values: the balancers' and the recipe's."""

    position: Position
    tensors: dict[str, Tensor]
    state: dict[str, Any]

    def _under(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}

    def lend_to(self, networks: nn.ModuleDict) -> bool:
        """Copy the networks that both have, if there are any and all of them fit. Critics may come or go."""
        shared = {name: weights for name in networks if (weights := self._under(f"networks/{name}."))}
        fit = bool(shared) and all(_shapes(shared[name]) == _shapes(networks[name].state_dict()) for name in shared)
        if fit:
            for name, weights in shared.items():
                networks[name].load_state_dict(weights)
        return fit

    def restore_networks(self, networks: nn.Module) -> None:
        networks.load_state_dict(self._under("networks/"))

    def restore_optimizers(self, optimizers: Mapping[str, Optimizer]) -> None:
        for network, optimizer in optimizers.items():
            state: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for name, value in self._under(f"optimizers/{network}/").items():
                parameter, field = name.split("/")
                state[int(parameter)][field] = value.clone()
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self._folder.glob("step-*.safetensors"), reverse=True)

    def save(
        self, position: Position, networks: nn.Module, optimizers: Mapping[str, Optimizer], state: dict[str, Any]
    ) -> None:
        tensors = {f"networks/{name}": value for name, value in networks.state_dict().items()}
        for network, optimizer in optimizers.items():
            for parameter, fields in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizers/{network}/{parameter}/{name}": value for name, value in fields.items()}
        path = self._folder / f"step-{position.step:09d}.safetensors"
        write_tensors(path, tensors, {"format": FORMAT, "kind": "checkpoint", "state": state, **asdict(position)})
        # Later ones can only be damaged files that the run has gone back from.
        for older in [other for other in self.paths() if other <= path][_KEPT:]:
            # If a virus scanner or sync client on Windows has it open, the next save removes it.
            with suppress(PermissionError):
                older.unlink()

    def newest(self, host: Host) -> Checkpoint | None:
        """None only if there has never been one: a run never starts over without saying so."""
        paths = self.paths()
        for path in paths:
            try:
                tensors, metadata = read_tensors(path)
            except MenuraError:
                host.notify(f"The checkpoint {path.name} is damaged, so it is passed over.")
                continue
            check_format(metadata, FORMAT, path)
            return Checkpoint(Position(metadata["step"], metadata["seconds"]), tensors, metadata["state"])
        if paths:
            raise MenuraError(
                f"Every checkpoint in {self._folder} is damaged. Restore one from a copy, or train under a new name."
            )
        return None
