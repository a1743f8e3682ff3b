"""Matrix products of a few rows, as a live stream has. Their cost is in reading the weights.

On x86, FBGEMM keeps the weights in fp16 and computes in fp32, which for 7 rows is three times as fast as MKL.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

Product = Callable[[Tensor], Tensor]

_products = WeakKeyDictionary[nn.Module, Product]()


def packs_weights(weight: Tensor) -> bool:
    return weight.device.type == "cpu" and torch.backends.quantized.engine in ("x86", "fbgemm")


def frozen_product(weight: Tensor, bias: Tensor | None) -> Product:
    """As functional.linear."""
    if not packs_weights(weight):
        return lambda rows: functional.linear(rows, weight, bias)
    packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), bias)
    return lambda rows: torch.ops.quantized.linear_dynamic_fp16(rows, packed)


def few_rows_product(*layers: Any) -> Product:
    """Frozen layers as [rows, inputs] to [rows, all their outputs]. A convolution's inputs are channels · taps."""
    if (product := _products.get(first := layers[0])) is None:
        weight = torch.cat([layer.weight.detach().flatten(1) for layer in layers])
        product = frozen_product(weight, None if first.bias is None else torch.cat([one.bias for one in layers]))
        # A GPU's copy would outlive the stream.
        if packs_weights(weight):
            _products[first] = product
    return product
