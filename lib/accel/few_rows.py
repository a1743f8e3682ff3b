"""Matrix products of a few rows, as a live stream has. Their cost is in reading the weights.

On x86, FBGEMM keeps the weights in fp16 and computes in fp32, which for 7 rows is three times as fast as MKL.
"""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

Product = Callable[[Tensor], Tensor]

_products = WeakKeyDictionary[nn.Module, Product]()


def packs_weights(weight: Tensor) -> bool:
    return weight.device.type == "cpu" and torch.backends.quantized.engine in ("x86", "fbgemm")


def packed_product(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), bias)
    return lambda rows: torch.ops.quantized.linear_dynamic_fp16(rows, packed)


def few_rows_product(layer: nn.Linear | nn.Conv1d) -> Product:
    """A frozen layer as [rows, inputs] to [rows, outputs]; a convolution's inputs are channels · taps."""
    weight = layer.weight.detach().flatten(1)
    if not packs_weights(weight):
        return lambda rows: functional.linear(rows, weight, layer.bias)
    if layer not in _products:
        _products[layer] = packed_product(weight, layer.bias)
    return _products[layer]
