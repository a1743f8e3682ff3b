"""UnivNet's discriminator of a linear spectrogram (Jang and others, 2021). Applio trains RefineGAN against three."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from ..core.devices import full_precision

# The transform's size, the hop and the window, in samples at any rate.
RESOLUTIONS = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))


class ResolutionDiscriminator(nn.Module):
    def __init__(self, fft: int, hop: int, window: int, width: int) -> None:
        super().__init__()
        self.fft, self.hop, self.window = fft, hop, window
        halving = (nn.Conv2d(width, width, (3, 9), (1, 2), (1, 4)) for _ in range(3))
        layers = [nn.Conv2d(1, width, (3, 9), padding=(1, 4)), *halving, nn.Conv2d(width, width, 3, padding=1)]
        self.layers = nn.ModuleList(map(weight_norm, layers))
        self.score = weight_norm(nn.Conv2d(width, 1, 3, padding=1))

    def forward(self, audio: Tensor) -> list[Tensor]:
        """Every layer's output, [batch, channels, bins, frames]; the last is the score. The window is rectangular."""
        margin = (self.window - self.hop) // 2
        with full_precision(audio.device):
            pieces = functional.pad(audio.float(), (margin, margin), mode="reflect").unfold(1, self.window, self.hop)
            outputs = [torch.fft.rfft(pieces, self.fft).abs().mT[:, None]]
        for layer in self.layers:
            outputs.append(functional.leaky_relu(layer(outputs[-1]), 0.1))
        return [*outputs[1:], self.score(outputs[-1])]
