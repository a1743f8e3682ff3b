"""Moving weights strictly between our networks and files that name them differently."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .errors import MenuraError
from .host import Network

Renaming = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]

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
    return {renamed(str(name), rules): value for name, value in items if isinstance(value, Tensor)}


def stored_form(network: nn.Module, rules: Renaming = ()) -> dict[str, Tensor]:
    return tensors_in(network.state_dict(), rules)


def _mismatch(wanted: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> str | None:
    if missing := [name for name in wanted if name not in found]:
        return f"{len(missing)} tensors are missing, such as {missing[0]}"
    if extra := [name for name in found if name not in wanted]:
        return f"{len(extra)} tensors do not belong, such as {extra[0][:80]}"
    for name, tensor in found.items():
        if tensor.shape != wanted[name].shape:
            return f"{name} has shape {list(tensor.shape)} instead of {list(wanted[name].shape)}"
        if not holds_its_values(tensor):
            return f"{name} declares more values than it holds"
        if not tensor.isfinite().all():
            return f"{name} holds NaN or infinite values, so its training had failed"
    return None


def holds_its_values(tensor: Tensor) -> bool:
    """False for a view that repeats a few stored bytes to claim a huge shape."""
    dense = tensor.layout == torch.strided and tensor.device.type == "cpu"
    return dense and tensor.numel() * tensor.element_size() <= tensor.untyped_storage().nbytes()


def restored(build: Callable[[], Network], found: Mapping[str, Tensor], fault: str, rules: Renaming = ()) -> Network:
    """A frozen float32 network holding exactly the `found` tensors, whose names are ours after `rules`.

    It is built without storage, so a file that declares a huge network costs nothing to refuse.
    `fault` is the error message, with {} where the mismatch goes.
    """
    with torch.inference_mode(False):
        with private_randomness(), torch.device("meta"):
            network = build()
        if problem := _mismatch(stored_form(network, rules), found):
            raise MenuraError(problem.join(fault.rsplit("{}", 1)))
        state = {
            name: found[renamed(name, rules)].to(empty.dtype, copy=True) for name, empty in network.state_dict().items()
        }
        network.load_state_dict(state, assign=True)
        return network.eval().requires_grad_(False)


@contextmanager
def private_randomness(seed: int = 0) -> Iterator[None]:
    """Layers draw their first weights from the global generator; leave the host's as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
