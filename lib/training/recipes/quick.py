"""The quick voice: a source-filter model trained from nothing, with light critics on request."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import torch
from torch import nn

from ...audio.sound import FRAME_RATE
from ...audio.spectra import MelConfig
from ...core.errors import MenuraError
from ...core.host import Host
from ...core.settings import AUTO
from ...dataset.store import Dataset
from ...features.encoder_files import default_stream
from ...features.streams import CONTENT_STRIDE, Inputs
from ...models.critics import SpectrumCritics
from ...models.source_filter import SourceFilterConfig, SourceFilterSynthesizer
from ..budget import Budget
from ..recipe import Objective, Plan, Step
from ..settings import NO_BASE, TrainSettings
from .choices import WAVEFORM_TERMS, chosen, for_device, with_losses, with_rate
from .voice_recipe import Batch, VoiceRecipe
from .waveform_losses import CRITICS, GENERATOR, WaveformLosses


@dataclass(frozen=True)
class _Preset:
    width: int
    blocks: int
    batch_size: int


_PRESETS = {"small": _Preset(width=192, blocks=5, batch_size=12), "full": _Preset(256, 8, 32)}
# For each rate: the envelopes' bands, and the FFT size of the finest of the three mel losses.
_RESOLUTIONS = {
    16_000: (80, 1024),
    24_000: (96, 1536),
    32_000: (104, 2048),
    40_000: (112, 2560),
    48_000: (120, 3072),
}
_CONTENT_DROPOUT = 0.15
_MEL_WEIGHT = 45.0
_CRITICS_FROM = 0.6


class QuickRecipe(VoiceRecipe):
    search = "cosine"
    max_bank_rows = 30_000
    window_frames = FRAME_RATE
    validation_windows = 24
    max_gradient_norm = _MEL_WEIGHT

    @classmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        if settings.base not in (AUTO, NO_BASE):
            raise MenuraError("The recipe quick takes no base. Set 'base' to auto, or 'recipe' to rvc.")
        settings = with_rate(for_device(host, settings), dataset, tuple(_RESOLUTIONS))
        preset, rate = _PRESETS[settings.preset], int(settings.sample_rate)
        settings = chosen(
            settings,
            base=NO_BASE,
            encoder="wav2vec2",
            pitch="fcpe",
            batch_size=preset.batch_size,
            learning_rate=2e-3,
        )
        settings = with_losses(settings, WAVEFORM_TERMS | {"mel": _MEL_WEIGHT}, _CRITICS_FROM)
        stream = default_stream(host, settings.encoder)
        inputs = Inputs((stream,), settings.pitch, pitch_filled=True, standardised=True, energy=True)
        bands, finest = _RESOLUTIONS[rate]
        config = SourceFilterConfig(rate, stream.width, preset.width, preset.blocks, bands)
        critics = {"ffts": [finest // 4, finest], "width": preset.width // 2}
        return Plan(settings, {"inputs": asdict(inputs), "synthesizer": asdict(config), "critics": critics})

    @classmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget:
        return Budget(steps=20_000, minutes=10)

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        self._synthesizer = SourceFilterSynthesizer(SourceFilterConfig(**plan.model["synthesizer"]))
        self.networks = nn.ModuleDict({GENERATOR: self._synthesizer})
        critics = SpectrumCritics(**plan.model["critics"]) if self.settings.uses_critics else None
        if critics is not None:
            self.networks[CRITICS] = critics
        finest = _RESOLUTIONS[self.rate][1]
        resolutions = [MelConfig(self.rate, finest // scale, finest // scale // 4, 128 // scale) for scale in (4, 2, 1)]
        self.waveform_losses = WaveformLosses(self.settings, resolutions, critics, host.device)
        self.loss_weights = self.waveform_losses.weights

    @property
    def synthesizer(self) -> SourceFilterSynthesizer:
        return self._synthesizer

    def optimizer(self, network: nn.Module) -> torch.optim.Optimizer:
        fused = self.host.device.type in ("cpu", "cuda")
        return torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.05, fused=fused)

    def load_base(self) -> None:
        """The random weights are the start."""

    def objectives(self, batch: Batch, step: Step) -> Iterator[Objective]:
        rows = batch.frames.content[:, ::CONTENT_STRIDE]
        kept = torch.rand(rows.shape, generator=step.random).to(rows.device) >= _CONTENT_DROPOUT
        content = (rows * kept / (1 - _CONTENT_DROPOUT)).repeat_interleave(CONTENT_STRIDE, dim=1)
        audio = self.synthesizer(replace(batch.frames, content=content), step.noise)
        yield from self.waveform_losses.objectives(batch.audio, audio, step)
