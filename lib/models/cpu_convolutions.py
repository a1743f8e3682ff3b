"""The decoder's residual stacks, arranged for inference on a CPU. They are most of an RVC conversion.

Signals are [time, channels] and pass in chunks that stay in the processor's cache. Long kernels over many
channels go through a short Fourier transform, which needs a third of the multiplications or fewer.
The result is the plain one to within rounding.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core.tiling import tiles

_BLOCK = 24
_CHUNK_VALUES = 2**18
# Fewer rows leave a matrix product waiting for its weights.
_MIN_CHUNK = 3_000
# Below this many taps times channels, the transforms cost more than they save.
_TRANSFORM_FROM = 400
_MIN_TRANSFORMED_LENGTH = 300

Convolve = Callable[[Tensor], Tensor]


def _transforms(taps: int) -> tuple[Tensor, Tensor, Tensor]:
    """Matrices X [products, block], K [products, taps] and Y [products, block − taps + 1], for which
    Yᵀ((X·x) ⊙ (K·k)) is the valid correlation of a block x with a kernel k.

    They are the real Fourier transform, with each complex product (a + ib)(p + iq) made of three real
    ones: p(a + b), a(q − p) and b(p + q).
    """
    angles = 2 * np.pi / _BLOCK * np.outer(np.arange(_BLOCK // 2 + 1), np.arange(_BLOCK))
    real = np.cos(angles[[0, -1]])
    cos, sin = np.cos(angles[1:-1]), np.sin(angles[1:-1])
    signal = np.concatenate([real, cos - sin, cos, -sin])
    kernel = np.concatenate([real, cos, sin - cos, cos + sin])[:, :taps]
    result = np.concatenate([real / 2, cos - sin, -sin, -cos])[:, : _BLOCK - taps + 1] * 2 / _BLOCK
    return torch.from_numpy(signal).float(), torch.from_numpy(kernel).float(), torch.from_numpy(result).float()


def _transformed(layer: nn.Conv1d, slope: float) -> Convolve:
    (taps,), (dilation,), channels = layer.kernel_size, layer.dilation, layer.in_channels
    into, of_kernel, back = _transforms(taps)
    weights = (of_kernel @ layer.weight.permute(2, 1, 0).flatten(1)).view(-1, channels, channels)
    hop, reach = _BLOCK - taps + 1, taps // 2 * dilation
    assert layer.bias is not None
    bias = layer.bias.repeat(dilation)

    def convolve(signal: Tensor) -> Tensor:
        count = math.ceil(len(signal) / (hop * dilation))
        padded = functional.pad(signal, (0, 0, reach, count * hop * dilation - len(signal) + reach))
        # With `dilation` samples side by side in each row, the kernel's taps are neighbouring rows.
        blocks = padded.view(-1, dilation * channels).unfold(0, _BLOCK, hop).permute(2, 0, 1)
        gathered = torch.ops.aten.leaky_relu.out(blocks, slope, out=signal.new_empty(blocks.shape))
        products = (into @ gathered.flatten(1)).view(len(into), -1, channels) @ weights
        rows = (back.T @ products.flatten(1)).view(hop, count, -1).transpose(0, 1)
        return torch.add(rows, bias, out=signal.new_empty(rows.shape)).view(-1, channels)[: len(signal)]

    return convolve


def _direct(layer: nn.Conv1d, slope: float) -> Convolve:
    """As a 2-D convolution with the channels last, which is the layout that oneDNN computes in."""
    (taps,), (dilation,) = layer.kernel_size, layer.dilation
    weight = layer.weight[:, :, None].contiguous(memory_format=torch.channels_last)

    def convolve(signal: Tensor) -> Tensor:
        image = functional.leaky_relu(signal, slope)[None, None].permute(0, 3, 1, 2)
        return functional.conv2d(image, weight, layer.bias, 1, (0, taps // 2 * dilation), (1, dilation))[0, :, 0].T

    return convolve


def suits(signal: Tensor, stacks: Sequence[Sequence[nn.Conv1d]]) -> bool:
    is_inference = signal.device.type == "cpu" and not torch.is_grad_enabled()
    return is_inference and all(layer.kernel_size[0] % 2 for stack in stacks for layer in stack)


def mean_of_stacks(signal: Tensor, stacks: Sequence[Sequence[nn.Conv1d]], slope: float) -> Tensor:
    """[batch, channels, time], unchanged in shape. In each stack, every pair of layers f, g does
    x ← x + g(leaky(f(leaky(x))))."""
    _, channels, length = signal.shape
    # In bf16 the transform's rounding would be heard, and the direct way is fast anyway.
    may_transform = not torch.is_autocast_enabled("cpu") and length >= _MIN_TRANSFORMED_LENGTH

    def prepared(layer: nn.Conv1d) -> Convolve:
        taps = layer.kernel_size[0]
        pays = may_transform and 3 < taps <= _BLOCK // 2 and taps * channels >= _TRANSFORM_FROM
        return (_transformed if pays else _direct)(layer, slope)

    chains = [list(map(prepared, stack)) for stack in stacks]
    reach = max(sum(layer.kernel_size[0] // 2 * layer.dilation[0] for layer in stack) for stack in stacks)
    result = signal.new_zeros(len(signal), length, channels)
    for item, total in zip(signal, result, strict=True):
        for tile in tiles(range(length), max(_CHUNK_VALUES // channels, _MIN_CHUNK), reach):
            chunk = item[:, tile.start : tile.stop].T.contiguous()
            for chain in chains:
                hidden = chunk
                for first, second in zip(chain[::2], chain[1::2], strict=True):
                    hidden = second(first(hidden)).add_(hidden)
                total[tile.keep_start : tile.keep_stop].add_(hidden[tile.kept()], alpha=1 / len(chains))
    return result.mT
