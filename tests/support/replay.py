"""CUDA graphs' rules on a CPU.

A capture records each operation with the memory that it touched, and changes nothing. A replay runs those again on the
same memory, and no Python. So a number that was baked in or a tensor that was rebound goes as wrong here as on a GPU.
A capture refuses a read-back, a tensor made from Python data and a generator that it was not told of. What a graph
allocates is overwritten afterwards, as another graph of its pool might. It knows nothing of streams, allocators or
cuDNN.
"""

from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

_REFUSED = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "lift_fresh"}


def tensors_in(value):
    """It runs for each operation, where PyTorch's tree_leaves would take longer than most of those."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for part in value for tensor in tensors_in(part)] if isinstance(value, tuple | list) else []


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


def _refuse(*arguments):
    raise RuntimeError("a value is read back during a capture")


class AsInACapture(TorchDispatchMode):
    """Changes nothing itself. Under any such mode, PyTorch takes a way through the TSI loss that rounds otherwise."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.replays, self.is_reset = 0, False
        self._operations, self._generators, self._made, self._before = [], {}, {}, {}

    def register_generator_state(self, generator):
        self._generators[generator._cdata] = generator, generator.get_state()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, schema = kwargs or {}, func._schema
        given = dict(zip((one.name for one in schema.arguments), args, strict=False)) | kwargs
        if func.overloadpacket.__name__ in _REFUSED:
            raise RuntimeError(f"{func} is not permitted during a capture")
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        # Attention draws only for its dropout.
        is_random &= "attention" not in func.__name__ or bool(given.get("dropout_p"))
        if is_random and getattr(given.get("generator"), "_cdata", None) not in self._generators:
            raise RuntimeError(f"{func} draws from a generator that the graph does not know")
        written = [given.get(one.name) for one in schema.arguments if one.alias_info and one.alias_info.is_write]
        for tensor in tensors_in(written):
            if _address(tensor) not in self._made and _address(tensor) not in self._before:
                self._before[_address(tensor)] = tensor.untyped_storage(), tensor.untyped_storage().clone()
        # The same memory, whatever the names are bound to later.
        inputs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        result = func(*args, **kwargs)
        old = set(map(_address, tensors_in(inputs)))
        outputs = [None if _address(one) in old else one.detach() for one in tensors_in(result)]
        self._made |= {_address(one): one.untyped_storage() for one in outputs if one is not None}
        if torch.Tag.inplace_view not in func.tags and (written or any(one is not None for one in outputs)):
            self._operations.append((func, *inputs, outputs))
        return result

    def undo(self):
        for storage, before in self._before.values():
            storage.copy_(before)
        for generator, state in self._generators.values():
            generator.set_state(state)
        self._overwrite()

    def _overwrite(self):
        for storage in self._made.values():
            storage.fill_(255)

    @torch.no_grad()
    def replay(self):
        assert not self.is_reset
        self.replays += 1
        # The operations were recorded below both of these.
        with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False):
            for func, args, kwargs, outputs in self._operations:
                for kept, new in zip(outputs, tensors_in(func(*args, **kwargs)), strict=True):
                    if kept is not None:
                        kept.untyped_storage().copy_(new.untyped_storage())
        self._overwrite()

    def reset(self):
        self.is_reset, self._operations, self._made = True, [], {}


@contextmanager
def graphs_on_the_cpu():
    """Training captures its steps meanwhile. Gives the list of the graphs that were captured."""
    captured = []

    @contextmanager
    def capturing(graph, pool, stream, capture_error_mode):
        # In any other mode, a live stream's thread would void the capture.
        assert capture_error_mode == "thread_local"
        try:
            # These two read back without an operation.
            with mock.patch.multiple(torch.Tensor, tolist=_refuse, numpy=_refuse), graph:
                yield
        finally:
            graph.undo()
        if pool:
            captured.append(graph)

    inert = {name: mock.MagicMock() for name in ("current_stream", "graph_pool_handle", "get_allocator_backend")}
    with (
        mock.patch.multiple(torch.cuda, CUDAGraph=Graph, graph=capturing, stream=nullcontext, **inert),
        mock.patch.object(torch._C, "_cuda_endAllocateToPool", create=True),
        mock.patch("menura.runtime.graphs._side_stream"),
        mock.patch("menura.training.step_runner.has_graphs", return_value=True),
    ):
        yield captured
