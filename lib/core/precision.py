"""How networks compute: in which precision, and whether with gradients."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@contextmanager
def inferring() -> Iterator[None]:
    """Without gradients, but outside ComfyUI's inference mode, whose tensors could never be used in training."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def computing_in(precision: str, device: torch.device) -> AbstractContextManager[object]:
    return nullcontext() if precision == "fp32" else torch.autocast(device.type, _DTYPES[precision])


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """For spectra and phase, which reduced precision audibly spoils."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


def fastest_precision(device: torch.device) -> str:
    """For training. Older GPUs gain from fp16 only if they have tensor cores, which the GTX 16 series lacks."""
    if device.type != "cuda":
        return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return "bf16"
    has_tensor_cores = torch.cuda.get_device_capability(device) >= (7, 0) and "GTX" not in torch.cuda.get_device_name(
        device
    )
    return "fp16" if has_tensor_cores else "fp32"
