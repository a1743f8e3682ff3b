"""How networks compute on a device: in which precision, with or without gradients, and in how much memory."""

import ctypes
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

CPU = torch.device("cpu")
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# What `runtime.prepare` has made of each network that is on a GPU. Hosts free it, and know nothing else of it.
PREPARED = WeakKeyDictionary[nn.Module, Any]()


@contextmanager
def inferring() -> Iterator[None]:
    """Without gradients, but outside ComfyUI's inference mode, whose tensors could never be used in training."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    return nullcontext() if precision == "fp32" else torch.autocast(device.type, _DTYPES[precision])


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """For spectra and phase, which reduced precision audibly spoils."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


def has_tensor_cores(device: torch.device) -> bool:
    """Without them, fp16 gains nothing. Turing's smaller chips lack them, and give NaN in fp16."""
    is_small_turing = re.search(r"GTX|MX ?\d|CMP 30HX|\bT\d{3,4}\b", torch.cuda.get_device_name(device))
    return torch.cuda.get_device_capability(device) >= (7, 0) and not is_small_turing


def fastest_precision(device: torch.device) -> str:
    """For training, where no host knows better."""
    if device.type != "cuda":
        return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"
    if torch.cuda.get_device_capability(device) >= (8, 0):
        return "bf16"
    return "fp16" if has_tensor_cores(device) else "fp32"


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy need not wait for the GPU, so the next batch is built while it still works."""
    if device.type == "cuda" and values.device.type == "cpu":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def moved_together(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """In one copy, since each waits for the device. They have one type and one device, and any shapes."""
    if not tensors or tensors[0].device == device:
        return list(tensors)
    parts = to_device(torch.cat([one.flatten() for one in tensors]), device).split([one.numel() for one in tensors])
    return [part.view(one.shape) for part, one in zip(parts, tensors, strict=True)]


def known_to_be_zero(values: Tensor) -> bool:
    """For skipping work. Only a CPU looks, since any other device would have to be waited for."""
    return values.is_cpu and not values.any()


def forget(network: nn.Module) -> None:
    """Free what was prepared for a network that leaves its device."""
    for part in network.modules() if PREPARED else ():
        if prepared := PREPARED.pop(part, None):
            prepared.close()


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has a class for it. Its driver and Apple's raise others."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error).lower()


def return_freed_memory() -> None:
    """glibc keeps what was freed between small blocks that live on, such as oneDNN's kernels for each new shape."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextmanager
def tf32_products(device: torch.device) -> Iterator[None]:
    """Tensor cores for float32 matrix products. The flag is the whole process's, so it is put back."""
    if device.type != "cuda":
        yield
        return
    # PyTorch 2.9 added a new flag, and refuses to read the old one once that has been set.
    name, value = ("fp32_precision", "tf32") if hasattr(torch.backends, "fp32_precision") else ("allow_tf32", True)
    before = getattr(torch.backends.cuda.matmul, name)
    setattr(torch.backends.cuda.matmul, name, value)
    try:
        yield
    finally:
        setattr(torch.backends.cuda.matmul, name, before)
