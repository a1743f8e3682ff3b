"""The balancer's mode `auto`, in which a configured weight only turns its term on.

With g a term's ‖∂L/∂audio‖, a term of the audio gets the weight ρ · 45 · g(mel) / g, so that its gradient is the
fixed proportion ρ of the mel loss's. The discriminators' learning rate follows how well they are doing.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from .balancer import Balancer
from .settings import BalancerSettings

# These do not move. The first two set the scale of the whole gradient, which clipping is tuned to.
_FIXED = {"mel": 45.0, "kl": 1.0, "penalty": 1.0}
PROPORTIONS = {"adversarial": 0.3, "features": 0.3, "multiscale_mel": 0.5, "tsi": 0.2, "tefs": 0.2, "hpss": 0.2}
# One discriminator's least-squares loss: by guessing, and in a healthy game.
_CHANCE, _HEALTHY = 0.5, 0.4


class AutoBalancer(Balancer):
    """`discriminators` is how many the term 'critic' sums over."""

    norm_decay = 0.8

    def __init__(
        self, weights: Mapping[str, float], settings: BalancerSettings, device: torch.device, discriminators: int
    ) -> None:
        # A network that makes no waveform has nothing to balance, and its 'mel' is another loss.
        usual = (
            {} if "mel" in weights and not weights.keys() & PROPORTIONS else _FIXED | dict.fromkeys(PROPORTIONS, 1.0)
        )
        super().__init__(
            {name: weight and usual.get(name, weight) for name, weight in weights.items()}, settings, device
        )
        self._discriminators = discriminators
        self._proportions = self._weights.new_tensor([PROPORTIONS.get(name, 0.0) for name in weights])
        self._is_mel = self._weights.new_tensor([name == "mel" for name in weights])
        # It is the yardstick even when it is off.
        self._weighted.add("mel")

    def _applied(self, state: dict[str, Tensor], values: Tensor, active: Tensor, mode: str, step: int) -> Tensor:
        counts = state["norm_counts"]
        means = state["norm_sums"] / counts.clamp_min(1)
        # A new discriminator's gradient is tiny, and outgrows each measurement. So a term starts at 0 and fades in,
        # and its norm follows a rise at once.
        fade = (counts - 1).clamp_min(0) * (1 - self.norm_decay) / self.norm_decay
        wanted = self._proportions * _FIXED["mel"] * (means * self._is_mel).sum()
        weights = fade * wanted / torch.maximum(means, state["norms"]).clamp_min(1e-12)
        return torch.where(self._proportions > 0, weights, self._weights)

    def learning_rate_factor(self) -> Tensor | float:
        """For discriminators: 2 if they only guess, 1 in a healthy game, and half as much for each further 0.1 off
        their loss. Worse than guessing, they are overshooting or new, and it goes back to 1."""
        if "critic" not in self._names:
            return 1.0
        loss = self._state["history"][self._names.index("critic")] / self._discriminators
        loss = torch.where(loss > _CHANCE, (2 * _CHANCE - loss).clamp_min(_HEALTHY), loss)
        return 2 ** ((loss - _HEALTHY) / (_CHANCE - _HEALTHY))
