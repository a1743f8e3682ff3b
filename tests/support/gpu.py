"""A stand-in for a CUDA device, on the CPU.

Tensors that are sent to "cuda" say that they are there, so the product takes its GPU's paths. As on a card, they do not
mix with the CPU's, NumPy cannot read them, and graphs follow the rules of replay.py. Each copy in either direction, and
each wait for a value, is counted. It knows nothing of streams, memory or cuDNN, and autocast follows the CPU's lists.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .replay import graphs_on_the_cpu, tensors_in

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
# These wait for the device, if only to know the shape of their result.
_WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "masked_select", "unique"}
_FROM_DATA = {"tensor", "as_tensor", "new_tensor"}
_PRODUCTS = {"linear", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"}
_INDEXING = {"__getitem__", "__setitem__"}
# A module compares its old and new weights when it moves.
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "__deepcopy__", *_INDEXING}


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return not tensor.is_mkldnn and getattr(tensor.untyped_storage(), "on_gpu", False)


def _placed(tensor):
    tensor.untyped_storage().on_gpu = True
    return tensor


def _is_gpu(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


def _caller():
    frame = sys._getframe()
    while frame := frame.f_back:
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.startswith("menura.") and name != "to_device":
            return f"{module.rpartition('.')[2]}.{name}"
    return "the test"


def _product_in_half(func, args, kwargs):
    """As a card's tensor cores do, it rounds the factors and the result, and sums in float32. Most CPUs' own way
    takes ten times as long."""
    args, kwargs = tree_map_only(Tensor, lambda one: one.half().float(), (args, kwargs))
    with torch.autocast("cpu", enabled=False):
        return func(*args, **kwargs).half()


class StandInGpu(TorchFunctionMode):
    """`uploads` and `read_backs` count by the function of the product that made them. `graphs` were captured."""

    def __init__(self, graphs):
        super().__init__()
        self.uploads, self.read_backs, self.graphs = Counter(), Counter(), graphs

    def reset(self):
        self.uploads.clear()
        self.read_backs.clear()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            return self._attribute(func, args[0])
        if name == "pin_memory":
            return args[0].clone()
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        given = tensors_in((args, kwargs))
        is_there = any(map(is_on_gpu, given))
        if is_there:
            self._check(name, args, given)
        if "device" in kwargs and kwargs["device"] is not None:
            is_there = _is_gpu(kwargs["device"])
            kwargs["device"] = CPU if is_there else kwargs["device"]
        if name in _FROM_DATA and is_there and not any(map(is_on_gpu, tensors_in(args[name == "new_tensor" :]))):
            self.uploads[_caller()] += 1
        if kwargs.get("generator") is not None and _is_gpu(kwargs["generator"].device) != is_there:
            raise RuntimeError(f"{name} has a generator of another device")
        if name == "__deepcopy__":
            args[1].pop(id(args[0].untyped_storage()), None)
        is_half = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.half
        result = _product_in_half(func, args, kwargs) if is_half and name in _PRODUCTS else func(*args, **kwargs)
        if is_there and name not in ("copy_", "__set__"):
            for tensor in tensors_in(result):
                _placed(tensor)
        return result

    def _attribute(self, func, tensor):
        answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
        name = getattr(func.__self__, "__name__", "")
        return answers[name] if name in answers and is_on_gpu(tensor) else func(tensor)

    def _moved(self, name, tensor, *args, **kwargs):
        if name == "to":
            if args and isinstance(args[0], Tensor):
                args = (GPU if is_on_gpu(args[0]) else CPU, args[0].dtype)
            copies = kwargs.pop("copy", False)
            device, dtype, _, form = torch._C._nn._parse_to(*args, **kwargs)
        else:
            device, dtype, form, copies = (GPU if name == "cuda" else CPU), None, None, False
        was_there = is_on_gpu(tensor)
        is_there = was_there if device is None else _is_gpu(device)
        if is_there != was_there:
            (self.uploads if is_there else self.read_backs)[_caller()] += 1
        form = form or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, copy=copies or is_there != was_there, memory_format=form)
        return _placed(result) if is_there else result

    def _check(self, name, args, given):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        indices = tensors_in(args[1]) if name in _INDEXING else []
        # A mask, or a single place, must be known to the CPU.
        if name in _WAITS or any(is_on_gpu(one) and (one.dtype == torch.bool or not one.ndim) for one in indices):
            self.read_backs[_caller()] += 1
        strays = [one for one in given if one.ndim and one.numel() and not is_on_gpu(one)]
        if strays and name in ("copy_", *_INDEXING):
            (self.uploads if is_on_gpu(args[0]) else self.read_backs)[_caller()] += 1
        elif strays and name not in _MAY_MIX:
            raise RuntimeError(f"{name} expected all tensors to be on the same device")


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


class _Autocast(torch.autocast):
    def __init__(self, device_type, *args, **kwargs):
        super().__init__("cpu", *args, **kwargs)


@contextmanager
def stand_in_gpu(name="NVIDIA GeForce RTX 3060", free=8 * 2**30):
    """For this thread. Give a host `GPU` as its device, and "bf16" as its training_precision."""
    is_enabled, dtype = torch.is_autocast_enabled, torch.get_autocast_dtype
    with ExitStack() as stack:
        graphs = stack.enter_context(graphs_on_the_cpu())
        cuda = {
            "get_device_name": lambda device: name,
            "get_device_capability": lambda device: (8, 6),
            "mem_get_info": lambda device: (free, free),
            "Stream": mock.Mock(),
        }
        stack.enter_context(mock.patch.dict("menura.runtime.steps._idle_streams", clear=True))
        stack.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        stack.enter_context(mock.patch("torch.backends.cudnn.is_acceptable", return_value=False))
        stack.enter_context(
            mock.patch.multiple(
                torch,
                Generator=_Generator,
                autocast=_Autocast,
                is_autocast_enabled=lambda kind="cpu": is_enabled("cpu"),
                get_autocast_dtype=lambda kind: dtype("cpu"),
            )
        )
        yield stack.enter_context(StandInGpu(graphs))
