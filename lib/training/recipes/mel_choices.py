"""What the recipes around a vocoder choose alike: their mel settings, and the scale of what they predict."""

import numpy as np
import torch

from ...audio.spectra import LogMel, MelConfig
from ...core.errors import MenuraError
from ...core.host import Host
from ...dataset.feature_cache import FeatureCache
from ...dataset.store import Dataset
from ...features.streams import Inputs
from ...models.acoustics import AcousticScale, mel_config
from ...models.source_filter import REFERENCE_HZ, SourceFilterConfig
from ...models.vocoder import Vocoder, VocoderConfig
from ..settings import NO_BASE, TrainSettings
from ..vocoders import given_vocoder
from .choices import chosen, for_device, refuse_foreign, with_rate
from .resolutions import RESOLUTIONS

_MEASURED_SECONDS = 45
_FEWEST_BANDS = 20


def with_mel(host: Host, dataset: Dataset, settings: TrainSettings) -> tuple[TrainSettings, MelConfig]:
    """Those of the given vocoder, if there is one."""
    refuse_foreign(settings, dataset)
    vocoder = given_vocoder(host, settings)
    if vocoder:
        settings = chosen(
            settings, sample_rate=vocoder.network.config.mel.rate, mel_bands=vocoder.network.config.mel.bands
        )
    settings = with_rate(for_device(host, settings), dataset, tuple(RESOLUTIONS))
    rate = int(settings.sample_rate)
    settings = chosen(settings, base=NO_BASE, pitch="fcpe", mel_bands=RESOLUTIONS[rate].envelope_bands)
    if settings.mel_bands < _FEWEST_BANDS:
        raise MenuraError(f"'mel_bands' cannot be {settings.mel_bands}. Give {_FEWEST_BANDS} or more, or 0.")
    mel = mel_config(rate, settings.mel_bands)
    if vocoder:
        vocoder.check_fits(mel, "this training")
    return settings, mel


def measure_scale(host: Host, dataset: Dataset, mel: MelConfig, tracker: str) -> AcousticScale:
    clips = dataset.some_clips(_MEASURED_SECONDS)
    features, log_mel = FeatureCache(host, dataset, Inputs((), tracker), mel.rate), LogMel(mel)
    features.compute(clips)
    frames = torch.cat([log_mel(torch.from_numpy(dataset.read(clip, mel.rate))[None])[0].T for clip in clips])
    f0, centre = torch.cat(list(map(features.pitch, clips))), frames.mean(0)
    pitch = float(f0[f0 > 0].median()) if f0.any() else REFERENCE_HZ
    return AcousticScale(
        mel, np.round(centre.tolist(), 2).tolist(), round(float((frames - centre).std()), 2), round(pitch)
    )


def untrained_vocoder(mel: MelConfig, tracker: str) -> Vocoder:
    """For the rehearsal, which comes before the real one is trained."""
    return Vocoder(VocoderConfig(mel, SourceFilterConfig(mel.rate, mel.bands, 16, 1, mel.bands), tracker))
