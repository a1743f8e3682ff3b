"""How networks compute: in which precision, and whether with gradients."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from .few_shapes import FewShapes

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@contextmanager
def inferring() -> Iterator[None]:
    """Without gradients, but outside ComfyUI's inference mode, whose tensors could never be used in training."""
    with torch.inference_mode(False), torch.no_grad():
        yield


@contextmanager
def computing_in(precision: str, device: torch.device) -> Iterator[None]:
    compiles_kernels = device.type == "cpu" and torch.backends.mkldnn.is_available() and not torch.is_grad_enabled()
    with (
        nullcontext() if precision == "fp32" else torch.autocast(device.type, _DTYPES[precision]),
        FewShapes() if compiles_kernels else nullcontext(),
    ):
        yield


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
