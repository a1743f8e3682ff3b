"""What a recipe is told about a step, and its only source of randomness."""

import torch
from torch import Tensor

from ..core.devices import uploaded


class Step:
    """One pass over some of a step's examples. `share` is how much of the budget is used; stages follow it.

    Each draw is made for all the step's examples and then cut down to this pass's `rows`. So an example
    gets the same values however the step is split over passes and processes, and a resumed run draws
    what an unbroken one would. With `on_cpu`, a GPU gets the very values that a CPU would.
    """

    def __init__(
        self,
        number: int,
        share: float,
        seed: int,
        examples: int,
        rows: slice,
        device: torch.device,
        on_cpu: bool = False,
    ) -> None:
        self.number, self.share = number, share
        self.fraction = (rows.stop - rows.start) / examples
        self._examples, self._rows, self._device = examples, rows, device
        self._on_cpu = torch.Generator().manual_seed(seed)
        self._on_device = torch.Generator(device if device.type == "cuda" and not on_cpu else "cpu").manual_seed(
            seed + 1
        )

    def integers(self, below: int) -> Tensor:
        """[batch], on the CPU."""
        return torch.randint(below, (self._examples,), generator=self._on_cpu)[self._rows]

    def sobol(self) -> Tensor:
        """[batch] in 0…1, on the device: scrambled Sobol points, which cover the range evenly within each step."""
        engine = torch.quasirandom.SobolEngine(
            1, scramble=True, seed=int(torch.randint(2**31, (), generator=self._on_cpu))
        )
        return uploaded(engine.draw(self._examples)[self._rows, 0], self._device)

    def uniform(self, *shape: int) -> Tensor:
        """[batch, *shape] in 0…1, on the device."""
        source = self._on_device if self._on_device.device.type == "cuda" else self._on_cpu
        return torch.rand((self._examples, *shape), generator=source, device=source.device)[self._rows].to(self._device)

    def noise(self, like: Tensor) -> Tensor:
        """Gaussian, shaped like its argument, whose first axis is the batch."""
        shape = (self._examples, *like.shape[1:])
        return torch.randn(shape, generator=self._on_device, device=self._on_device.device)[self._rows].to(self._device)

    @classmethod
    def fixed(cls, seed: int, examples: int, device: torch.device) -> "Step":
        """For validation, which always draws the same."""
        return cls(0, 1.0, seed, examples, slice(0, examples), device)
