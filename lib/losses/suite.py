"""The spectral terms that any recipe with a waveform can add."""

from dataclasses import replace

from torch import Tensor, nn

from ..audio.spectra import NO_POWER_FLOOR, LogMel, MelConfig
from ..core.precision import full_precision
from .envelopes import tefs_loss, tsi_loss
from .hpss import hpss_loss
from .multiscale import MultiScaleMel
from .settings import LossSettings


class SpectralExtras(nn.Module):
    """Computes only the terms that have a weight. `mel` is the spectrum that TSI and HPSS look at."""

    def __init__(self, mel: MelConfig, settings: LossSettings) -> None:
        super().__init__()
        self._settings = settings
        self.log_mel = LogMel(replace(mel, power_floor=NO_POWER_FLOOR))
        self.multiscale = None
        if settings.multiscale_mel > 0:
            self.multiscale = MultiScaleMel(
                mel.rate,
                settings.multiscale_distance,
                settings.multiscale_magnitude,
                settings.multiscale_log,
                settings.multiscale_centred,
            )

    def forward(self, real: Tensor, generated: Tensor) -> dict[str, Tensor]:
        """Both are [batch, samples]."""
        settings, terms = self._settings, {}
        with full_precision(real.device):
            if self.multiscale is not None:
                terms["multiscale_mel"] = self.multiscale(real, generated)
            if settings.tefs > 0:
                terms["tefs"] = tefs_loss(real, generated)
            if settings.tsi > 0 or settings.hpss > 0:
                mels = self.log_mel(real), self.log_mel(generated)
                if settings.tsi > 0:
                    terms["tsi"] = tsi_loss(real, *mels)
                if settings.hpss > 0:
                    terms["hpss"] = hpss_loss(*mels, linear=settings.hpss_scale == "linear")
        return terms
