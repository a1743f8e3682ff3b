"""The convolutions at the front of HuBERT base and wav2vec 2.0 base, arranged for a CPU."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .onednn import inference_dtype

# Each layer's input is then just short of a length that FewShapes pads to.
_ROWS_AT_ONCE = 47


class ChunkedFrontEnd(nn.Module):
    """Gives what Transformers' feature extractor with a group norm does, [batch, channels, rows].

    That norm spans the whole sound, so the plain way holds 7 MB for each second, several times over. But it
    follows a linear layer, so its statistics follow from those of the waveform's short windows. Folded
    into that layer, it lets the rest run in small chunks with the channels last.
    """

    def __init__(self, plain: Any) -> None:
        super().__init__()
        self.plain = plain

    def forward(self, audio: Tensor) -> Tensor:
        if audio.device.type != "cpu":
            return self.plain(audio)
        return torch.stack([self._encode(item) for item in audio]).mT

    def _encode(self, audio: Tensor) -> Tensor:
        first, *others = self.plain.conv_layers
        windows = audio.unfold(0, first.conv.kernel_size[0], first.conv.stride[0])
        weight, bias = _folded(first.conv, first.layer_norm, windows)
        # Autocast would convert them again for every chunk.
        form: dict[str, Any] = {"dtype": inference_dtype() or torch.float32, "memory_format": torch.channels_last}
        kernels = [layer.conv.weight[:, :, None].to(**form) for layer in others]
        strides = [layer.conv.stride[0] for layer in others]
        # A row looks at `field` windows, and the next one starts `hop` windows later.
        hop = math.prod(strides)
        field = 1 + sum((kernel.shape[3] - 1) * math.prod(strides[:index]) for index, kernel in enumerate(kernels))
        rows, chunks = (len(windows) - field) // hop + 1, []
        windows = functional.pad(windows, (0, 0, 0, (rows - 1) * hop + field - len(windows)))
        for start in range(0, rows * hop, _ROWS_AT_ONCE * hop):
            hidden = functional.linear(windows[start : start + (_ROWS_AT_ONCE - 1) * hop + field], weight, bias)
            image = first.activation(hidden)[None, None].permute(0, 3, 1, 2)
            for layer, kernel, stride in zip(others, kernels, strides, strict=True):
                image = layer.activation(functional.conv2d(image, kernel, layer.conv.bias, (1, stride)))
            chunks.append(image[0, :, 0].T)
        return torch.cat(chunks)


def _folded(layer: nn.Conv1d, norm: nn.GroupNorm, windows: Tensor) -> tuple[Tensor, Tensor]:
    """A channel w·x has mean w·E[x] and variance wᵀ·Cov(x)·w. In float64, since those terms nearly cancel."""
    weight, precise = layer.weight[:, 0].double(), windows.double()
    variance = (weight @ precise.T.cov(correction=0) * weight).sum(1)
    weight = weight * (norm.weight / (variance + norm.eps).sqrt())[:, None]
    return weight.float(), (norm.bias - weight @ precise.mean(0)).float()
