"""The multi-scale mel loss, whose scales may each move to their own band of frequencies."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..audio.spectra import NO_POWER_FLOOR, LogMel, MelConfig
from ..core.errors import MenuraError

Edges = tuple[float, float]

MEL_COUNTS = (20, 64, 80, 128, 160, 256)
LOWEST_HZ = 50.0
_DISTANCES = {"l1": functional.l1_loss, "l2": functional.mse_loss, "smooth-l1": functional.smooth_l1_loss}
_EPSILON = 1e-8


def moved_edges(edges: Sequence[Edges], losses: Sequence[float], pace: float, limits: Edges, gap: float) -> list[Edges]:
    """Each scale's band after one adjustment.

    Scales from where the losses' running sum reaches N · median are "high" and move their lower edge;
    the others move their upper edge. A loss above its group's median moves the edge up, and one below
    moves it down, by a factor of 1 ± pace · min(relative excess, 1). The far edge relaxes outwards.
    """
    lowest, highest = limits
    target = len(losses) * statistics.median(losses)
    first_high = next((index for index, total in enumerate(accumulate(losses)) if total >= target), 0)
    moved = []
    for index, ((low, high), loss) in enumerate(zip(edges, losses, strict=True)):
        is_high = index >= first_high
        median = statistics.median(losses[first_high:] if is_high else losses[:first_high])
        excess = (loss - median) / (median + _EPSILON)
        step = pace * min(abs(excess), 1)
        if is_high:
            high = min(high * (1 + step), highest)
            if abs(excess) > _EPSILON:
                low = min(low * (1 + step), high - gap) if excess > 0 else max(low * (1 - step), lowest)
        else:
            low = max(low * (1 - step), lowest)
            if abs(excess) > _EPSILON:
                high = min(high * (1 + step), highest) if excess > 0 else max(high * (1 - step), low + gap)
        moved.append((low, high))
    return moved


class MultiScaleMel(nn.Module):
    """The mean over scales of log_weight · distance(ln mel) + magnitude_weight · distance(mel).

    A scale of n mels has a window of 2^⌊log₂ 16n⌋, and a hop of 10 ms or half the window if that is less.
    """

    def __init__(
        self,
        rate: int,
        distance: str = "l1",
        magnitude_weight: float = 0.0,
        log_weight: float = 1.0,
        centred: bool = False,
    ) -> None:
        super().__init__()
        if distance not in _DISTANCES:
            raise MenuraError(f"There is no distance {distance!r}. Choose one of: {', '.join(_DISTANCES)}.")
        self._rate, self._distance = rate, _DISTANCES[distance]
        self._log_weight, self._magnitude_weight = log_weight, magnitude_weight
        self._configs = []
        for bands in MEL_COUNTS:
            window = 2 ** int(math.log2(16 * bands))
            config = MelConfig(rate, window, min(rate // 100, window // 2), bands, LOWEST_HZ, rate // 2)
            self._configs.append(replace(config, centred=centred, power_floor=NO_POWER_FLOOR))
        self.scales = nn.ModuleList(map(LogMel, self._configs))
        self._latest: Tensor | None = None

    def per_scale(self, real: Tensor, generated: Tensor) -> Tensor:
        losses = []
        for scale in self.scales:
            target_mel, mel = scale(real), scale(generated)
            losses.append(self._log_weight * self._distance(mel, target_mel))
            if self._magnitude_weight:
                losses[-1] = losses[-1] + self._magnitude_weight * self._distance(mel.exp(), target_mel.exp())
        return torch.stack(losses)

    def forward(self, real: Tensor, generated: Tensor) -> Tensor:
        """Both are [batch, samples]."""
        losses = self.per_scale(real, generated)
        self._latest = losses.detach()
        return losses.mean()

    @property
    def edges(self) -> list[Edges]:
        return [(config.low_hz, config.high_hz or self._rate / 2) for config in self._configs]

    def set_edges(self, edges: Sequence[Edges]) -> None:
        """A scale whose filters would become narrower than its bins keeps the band that it has."""
        device = next(self.buffers()).device
        for index, (low, high) in enumerate(edges):
            config = replace(self._configs[index], low_hz=low, high_hz=high)
            if config != self._configs[index] and not config.has_empty_filters():
                self._configs[index], self.scales[index] = config, LogMel(config).to(device)

    def adapt(self, pace: float, all_reduce: Callable[[Tensor], Tensor] = torch.clone) -> None:
        """Move the bands by the latest losses, averaged over the ranks. This reads them back from the device."""
        losses = [] if self._latest is None else all_reduce(self._latest).tolist()
        if losses and all(map(math.isfinite, losses)):
            limits, gap = (LOWEST_HZ, self._rate // 2), int(self._rate * pace) + 1
            self.set_edges(moved_edges(self.edges, losses, pace, limits, gap))
