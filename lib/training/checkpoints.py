"""Checkpoints: all that a run needs to go on, in one .safetensors file with no pickle."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..core.errors import MenuraError
from ..core.files import check_format
from ..core.host import Host
from ..core.tensor_files import read_metadata, read_tensors, write_tensors
from .budget import Position
from .retention import Label, Retention

FORMAT = 1


class DamagedCheckpoint(MenuraError):
    pass


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


@dataclass(frozen=True)
class Checkpoint:
    """`tensors` are under networks/, averages/ and optimizers/; `state` holds plain values.

    The schedules, the random state and the place in the data all follow from `position`.
    """

    position: Position
    tensors: dict[str, Tensor]
    state: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            tensors, metadata = read_tensors(path)
        except MenuraError as error:
            raise DamagedCheckpoint(f"The checkpoint {path.name} is damaged, so it is passed over.") from error
        check_format(metadata, FORMAT, path)
        return cls(Position(metadata["step"], metadata["seconds"]), tensors, metadata["state"])

    def under(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}

    def lend_to(self, networks: nn.ModuleDict) -> bool:
        """Copy the networks that both have, as the result would have them, if there are any and all of them fit.
        Critics may come or go."""
        stored = {name: self.under(f"networks/{name}.") | self.under(f"averages/{name}.") for name in networks}
        shared = {name: weights for name, weights in stored.items() if weights}
        fit = bool(shared) and all(_shapes(shared[name]) == _shapes(networks[name].state_dict()) for name in shared)
        if fit:
            for name, weights in shared.items():
                networks[name].load_state_dict(weights)
        return fit


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, step: int) -> Path:
        return self._folder / f"step-{step:09d}.safetensors"

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self._folder.glob(f"step-{'[0-9]' * 9}.safetensors"), reverse=True)

    def labels(self) -> dict[int, Label]:
        """By step, for the files whose header can be read."""
        headers = []
        for path in self.paths():
            # A reader may meet one that training is just removing.
            with suppress(FileNotFoundError):
                headers.append(read_metadata(path))
        return {header["step"]: Label(**header["label"]) for header in headers if "label" in header}

    def save(self, checkpoint: Checkpoint, label: Label, retention: Retention) -> None:
        """Nothing is deleted until the new file is whole."""
        position = checkpoint.position
        header = {"format": FORMAT, "kind": "checkpoint", "state": checkpoint.state, "label": asdict(label)}
        write_tensors(self.path(position.step), checkpoint.tensors, header | asdict(position))
        labels = self.labels()
        for step in labels.keys() - retention.kept(labels):
            # If a virus scanner or sync client on Windows has it open, the next save removes it.
            with suppress(PermissionError):
                self.path(step).unlink(missing_ok=True)

    def set_aside_after(self, step: int) -> None:
        """Later ones are the damaged files that the run has gone back from. They must not count as kept."""
        for path in self.paths():
            if path > self.path(step):
                path.replace(path.with_suffix(".damaged"))

    def newest(self, host: Host) -> Checkpoint | None:
        """None only if there has never been one: a run never starts over without saying so."""
        paths = self.paths()
        for path in paths:
            try:
                return Checkpoint.read(path)
            except DamagedCheckpoint as damage:
                host.notify(str(damage))
        if paths:
            raise MenuraError(
                f"Every checkpoint in {self._folder} is damaged. Restore one from a copy, or train under a new name."
            )
        return None
