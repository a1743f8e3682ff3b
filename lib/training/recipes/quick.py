"""The quick voice: a source-filter model trained from nothing, with light critics on request."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import ClassVar

from ...audio.sound import FRAME_RATE
from ...core.host import Host
from ...dataset.store import Dataset
from ...features.encoder_files import default_stream
from ...features.streams import Inputs
from ...models.critics import SpectrumCritics
from ...models.source_filter import SourceFilterConfig, SourceFilterSynthesizer
from ...voices.voice import Voice
from ..budget import Budget
from ..recipe import Objective, Plan
from ..settings import NO_BASE, TrainSettings
from ..step import Step
from .choices import WAVEFORM_TERMS, chosen, for_device, refuse_foreign, with_losses, with_rate
from .resolutions import RESOLUTIONS, light_critics, mel_resolutions
from .roughening import roughened
from .voice_recipe import Batch, VoiceRecipe


@dataclass(frozen=True)
class _Preset:
    width: int
    blocks: int
    batch_size: int


_PRESETS = {"small": _Preset(width=192, blocks=5, batch_size=12), "full": _Preset(256, 8, 32)}
ENCODER = "wav2vec2"
_MEL_WEIGHT = 45.0
_CRITICS_FROM = 0.6
# The result exaggerates for the sake of other people's speech. Training and validation do not.
_EXAGGERATED = {"content_gain": 1.25, "sharpening": 0.2, "consonant_lift": 0.4}
_PLAIN = {"content_gain": 1.0, "sharpening": 0.0, "consonant_lift": 0.0}
_MEL_EMPHASIS = 0.5


class QuickRecipe(VoiceRecipe):
    search = "cosine"
    adamw: ClassVar = {"betas": (0.9, 0.99), "weight_decay": 0.05}
    retrieval = 0.15
    max_bank_rows = 20_000
    window_frames = FRAME_RATE
    validation_windows = 24
    content_dropout = 0.15

    @classmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        refuse_foreign(settings, dataset)
        settings = with_rate(for_device(host, settings), dataset, tuple(RESOLUTIONS))
        preset, rate = _PRESETS[settings.preset], int(settings.sample_rate)
        settings = chosen(
            settings,
            base=NO_BASE,
            encoder=ENCODER,
            pitch="fcpe",
            batch_size=preset.batch_size,
            learning_rate=2e-3,
        )
        settings = with_losses(settings, WAVEFORM_TERMS | {"mel": _MEL_WEIGHT}, _CRITICS_FROM, clip_norm=_MEL_WEIGHT)
        stream = default_stream(host, settings.encoder)
        inputs = Inputs((stream,), settings.pitch, pitch_filled=True, standardised=True, energy=True, gated=True)
        bands = RESOLUTIONS[rate].envelope_bands
        config = SourceFilterConfig(rate, stream.width, preset.width, preset.blocks, bands, **_EXAGGERATED)
        critics = light_critics(rate, settings.preset)
        return Plan(settings, {"inputs": asdict(inputs), "synthesizer": asdict(config), "critics": critics})

    @classmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget:
        return Budget(steps=20_000, minutes=10)

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        self._config = SourceFilterConfig(**plan.model["synthesizer"])
        self._synthesizer = SourceFilterSynthesizer(SourceFilterConfig(**plan.model["synthesizer"] | _PLAIN))
        self.assemble(self._synthesizer, SpectrumCritics(**plan.model["critics"]), mel_resolutions(self.rate))

    @property
    def synthesizer(self) -> SourceFilterSynthesizer:
        return self._synthesizer

    def voice(self, name: str) -> Voice:
        voice = super().voice(name)
        voice.synthesizer.config = self._config
        return voice

    def objectives(self, batch: Batch, step: Step) -> Iterator[Objective]:
        frames = replace(self.thinned(batch.frames, step), energy=roughened(batch.frames.energy, step))
        audio = self.synthesizer(frames, step.noise)
        yield from self.waveform_losses.objectives(batch.audio, audio, step, _MEL_EMPHASIS)
