"""The part of a step that every recipe with a waveform shares: spectral terms, and critics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ...audio.spectra import MelConfig
from ...losses.adversarial import adversarial_loss, critic_loss, feature_loss, gradient_penalty
from ...losses.multiscale import MEL_COUNTS
from ...losses.settings import TERMS
from ...losses.spectral import MelDistance
from ...losses.suite import SpectralExtras
from ..recipe import CRITICS, GENERATOR, Objective
from ..settings import TrainSettings
from ..step import Step

# Moving the bands reads the losses back and rebuilds the filters.
_ADAPT_EVERY = 8
_EDGE_NAMES = [(f"band/{count}/low", f"band/{count}/high") for count in MEL_COUNTS]


@contextmanager
def _frozen(critics: nn.Module) -> Iterator[None]:
    """No gradients for their weights, and no new estimate of a spectral norm."""
    critics.eval().requires_grad_(False)
    try:
        yield
    finally:
        critics.train().requires_grad_(True)


class WaveformLosses:
    """`resolutions` are the mel term's; TSI and HPSS look at the last. `mel` stays fixed, for validation."""

    def __init__(
        self, settings: TrainSettings, resolutions: Sequence[MelConfig], critics: nn.Module | None, device: torch.device
    ) -> None:
        self._settings, self._critics = settings, critics
        self.mel = MelDistance(resolutions).to(device)
        self._extras = SpectralExtras(resolutions[-1], settings).to(device)
        self._adaptive = self._extras.multiscale if settings.multiscale_adaptation else None
        self.weights = {GENERATOR: {term: getattr(settings, term) for term in TERMS if term != "penalty"}}
        if critics is not None:
            self.weights[CRITICS] = {"critic": 1.0, "penalty": settings.penalty}

    def objectives(
        self, real: Tensor, generated: Tensor, step: Step, emphasis: float = 0.0, **own_terms: Tensor
    ) -> Iterator[Objective]:
        """The critics' update if they have joined, then the generator's against the updated critics.
        `emphasis` is MelDistance's."""
        settings, critics = self._settings, self._critics
        terms = {"mel": self.mel(real, generated, emphasis), **own_terms, **self._extras(real, generated)}
        if critics is not None and settings.uses_critics and step.share >= settings.critics_from:
            scores = [verdict[-1].chunk(2) for verdict in critics(torch.cat([real, generated.detach()]))]
            critic_terms = {"critic": critic_loss([[pair[0]] for pair in scores], [[pair[1]] for pair in scores])}
            if settings.penalty:
                critic_terms["penalty"] = gradient_penalty(critics, real, generated, step.uniform())
            yield Objective(CRITICS, critic_terms)
            with _frozen(critics):
                on_real, on_generated = critics(real), critics(generated)
            terms |= {"adversarial": adversarial_loss(on_generated), "features": feature_loss(on_real, on_generated)}
        yield Objective(GENERATOR, terms, generated)

    def end_step(self, number: int, shared: Callable[[Tensor], Tensor]) -> None:
        if self._adaptive is not None and number % _ADAPT_EVERY == 0:
            self._adaptive.adapt(self._settings.multiscale_adaptation, shared)

    def band_edges(self) -> dict[str, float]:
        if self._adaptive is None:
            return {}
        pairs = zip(_EDGE_NAMES, self._adaptive.edges, strict=True)
        return {name: hertz for names, edges in pairs for name, hertz in zip(names, edges, strict=True)}

    def restore_band_edges(self, edges: Mapping[str, float]) -> None:
        if self._adaptive is not None:
            self._adaptive.set_edges([(edges[low], edges[high]) for low, high in _EDGE_NAMES])
