"""Moving weights strictly between our networks and files that name them differently."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .errors import MenuraError, UnusableFile, one_line
from .host import Network

Renaming = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]

MAX_VALUES = 2**30

_WEIGHT_NORM: Renaming = (
    (r"parametrizations\.weight\.original0$", "weight_g"),
    (r"parametrizations\.weight\.original1$", "weight_v"),
)


def renamed(name: str, rules: Renaming = ()) -> str:
    """Apply each (pattern, replacement) in turn, and spell weight norm the older, more widely read way."""
    for pattern, replacement in (*_WEIGHT_NORM, *rules):
        name = re.sub(pattern, replacement, name)
    return name


def tensors_in(stored: Any, rules: Renaming = ()) -> dict[str, Tensor]:
    """The named tensors of a stored mapping, renamed; anything else in it is left out."""
    items = stored.items() if isinstance(stored, Mapping) else ()
    return {renamed(name, rules): value for name, value in items if isinstance(name, str) and isinstance(value, Tensor)}


def stored_form(network: nn.Module, rules: Renaming = ()) -> dict[str, Tensor]:
    return tensors_in(network.state_dict(), rules)


def _mismatch(wanted: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> str | None:
    if missing := [name for name in wanted if name not in found]:
        return f"{len(missing)} tensors are missing, such as {missing[0]}"
    if extra := [name for name in found if name not in wanted]:
        return f"{len(extra)} tensors do not belong, such as {extra[0][:80]}"
    if sum(tensor.numel() for tensor in found.values()) > MAX_VALUES:
        return f"it declares more than the limit of {MAX_VALUES:,} values"
    if not _hold_their_values(found.values()):
        return "it declares more values than it holds"
    for name, tensor in found.items():
        if tensor.shape != wanted[name].shape:
            return f"{name} has shape {list(tensor.shape)} instead of {list(wanted[name].shape)}"
    return None


def _hold_their_values(tensors: Collection[Tensor]) -> bool:
    """False for views that repeat a few stored bytes to claim a huge size. Tied weights repeat a little."""
    stored = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}
    return sum(tensor.nbytes for tensor in tensors) <= 2 * sum(stored.values())


def load_network(
    build: Callable[[], Network], found: Mapping[str, Tensor], fault: str, rules: Renaming = (), pinned: bool = False
) -> Network:
    """A frozen float32 network holding exactly the `found` tensors, whose names are ours after `rules`.

    It is built without storage, so a file that declares a huge network costs nothing to refuse.
    `fault` is the error message, with {} where the mismatch goes. A `pinned` file is the published one, so
    whatever else it holds is left out, and its values are taken as they are.
    """
    with torch.inference_mode(False):
        try:
            with forked_rng(), torch.device("meta"):
                network = build()
        except MenuraError:
            raise
        except Exception as error:  # The sizes come from a file, and libraries refuse bad ones in many ways.
            raise UnusableFile(fault, f"its configuration makes no sense ({one_line(error)})") from error
        wanted = stored_form(network, rules)
        # Batch norm's counters play no part in inference, and a cast to float16 makes them infinite.
        counters = {name: torch.zeros((), dtype=torch.long) for name in wanted if name.endswith("num_batches_tracked")}
        found = {name: tensor for name, tensor in found.items() if name in wanted or not pinned} | counters
        if problem := _mismatch(wanted, found):
            raise UnusableFile(fault, problem)
        if not pinned and (bad := next((name for name, tensor in found.items() if not tensor.isfinite().all()), None)):
            raise UnusableFile(fault, f"{bad} holds NaN or infinite values, so its training had failed")
        empty = network.state_dict()
        state = {name: found[renamed(name, rules)].to(empty[name].dtype, copy=True) for name in empty}
        network.load_state_dict(state, assign=True)
        return network.eval().requires_grad_(False)


@contextmanager
def forked_rng(seed: int = 0) -> Iterator[None]:
    """Layers are initialised from the global RNG, so fork it and leave the host's state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
