"""RVC v2: a VITS generator against waveform critics, fine-tuned from a base or trained from nothing."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import torch
from torch import nn

from ...audio.sound import FRAME_RATE
from ...audio.spectra import LogMel
from ...core.errors import MenuraError
from ...core.host import Host
from ...core.settings import AUTO
from ...dataset.store import Dataset
from ...features.encoder_files import CONTENTVEC, default_stream
from ...features.streams import ContentStream, Inputs
from ...losses.divergence import kl_loss
from ...models.critics import Critics, CriticsConfig
from ...models.hifigan import DecoderConfig
from ...models.vits import VitsConfig, VitsGenerator, VitsSynthesizer
from ...voices.rvc_file import standard_content
from ...voices.rvc_shapes import DILATIONS, SPECTRA, V2_UPSAMPLING
from ..budget import Budget
from ..recipe import Objective, Plan, Step
from ..settings import NO_BASE, TrainSettings
from .choices import WAVEFORM_TERMS, chosen, for_device, with_losses, with_rate
from .rvc_base import Base, published_base
from .voice_recipe import Batch, VoiceRecipe
from .waveform_losses import CRITICS, GENERATOR, WaveformLosses


@dataclass(frozen=True)
class _Preset:
    """A step encodes `window_frames` of each example and decodes `segment_frames` of those."""

    window_frames: int
    segment_frames: int
    batch_size: int
    learning_rate: float
    validation_windows: int


_PRESETS = {
    "small": _Preset(window_frames=100, segment_frames=24, batch_size=8, learning_rate=1e-3, validation_windows=16),
    "full": _Preset(window_frames=300, segment_frames=36, batch_size=4, learning_rate=1e-4, validation_windows=4),
}
_SMALL_CRITICS = CriticsConfig((2, 3, 5, 7, 11), (8, 32, 64, 128, 128), (16, 32, 64, 128, 128, 128))
# From nothing, critics have little to teach until the spectrum is roughly right, and they cost most of a step.
_CRITICS_FROM = {"small": 0.8, "full": 0.1}
_LOSS_WEIGHTS = WAVEFORM_TERMS | {"mel": 45.0, "kl": 1.0, "adversarial": 1.0, "features": 2.0}
_DEFAULT_PASSES = 100


def _fresh_model(preset: str, rate: int, content_width: int) -> tuple[VitsConfig, int, CriticsConfig]:
    """The generator, its posterior's depth and the critics. 'full' is RVC v2 as published."""
    upsampling = V2_UPSAMPLING[rate]
    if preset == "full":
        decoder = DecoderConfig(512, upsampling.rates, upsampling.kernels, (3, 7, 11), (DILATIONS,) * 3)
        return VitsConfig(rate, content_width, decoder), 16, CriticsConfig()
    decoder = DecoderConfig(128, upsampling.rates, upsampling.kernels, (7,), (DILATIONS,))
    sizes = {"latent": 48, "width": 96, "feed_forward": 192, "layers": 2, "speaker_width": 16}
    return VitsConfig(rate, content_width, decoder, True, **sizes), 4, _SMALL_CRITICS


def _stream_for_base(host: Host, base: Base, encoder: str) -> ContentStream:
    standard = standard_content(base.generator_config, base.names[0])
    stream = default_stream(host, encoder)
    if standard.projected:
        return replace(standard, encoder=stream.encoder)
    if stream.width != standard.width:
        raise MenuraError(
            f"The base takes features of width {standard.width}, but the encoder {encoder} gives {stream.width}. "
            "Set 'encoder' to auto, or 'base' to none."
        )
    return stream


class RvcRecipe(VoiceRecipe):
    search = "distance"
    max_bank_rows = 100_000

    @classmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        if settings.base not in (AUTO, NO_BASE):
            settings = chosen(settings, preset="full")
        settings = chosen(for_device(host, settings), encoder=CONTENTVEC, pitch="rmvpe")
        preset = _PRESETS[settings.preset]
        settings = chosen(settings, batch_size=preset.batch_size, learning_rate=preset.learning_rate)
        if settings.base == AUTO:
            settings = with_rate(settings, dataset, tuple(SPECTRA))
            # Nobody has published a base of the small size.
            base_name = published_base(int(settings.sample_rate)) if settings.preset == "full" else NO_BASE
            settings = replace(settings, base=base_name)
        if settings.base == NO_BASE:
            settings = with_rate(settings, dataset, tuple(SPECTRA))
            stream = default_stream(host, settings.encoder)
            generator, posterior_layers, critics = _fresh_model(
                settings.preset, int(settings.sample_rate), stream.width
            )
        else:
            base = Base.read(host, settings.base, settings.base_discriminator)
            generator, posterior_layers, critics = base.generator_config, base.posterior_layers, base.critics_config
            settings = chosen(settings, sample_rate=generator.sample_rate, base_discriminator=base.names[1])
            if int(settings.sample_rate) != generator.sample_rate:
                raise MenuraError(
                    f"The base runs at {generator.sample_rate} Hz, not {settings.sample_rate}. "
                    "Set 'sample_rate' to auto."
                )
            stream = _stream_for_base(host, base, settings.encoder)
        critics_from = _CRITICS_FROM[settings.preset] if settings.base == NO_BASE else 0.0
        settings = with_losses(settings, _LOSS_WEIGHTS, critics_from)
        model = {
            "inputs": asdict(Inputs((stream,), settings.pitch if generator.pitched else None)),
            "generator": asdict(generator),
            "posterior_layers": posterior_layers,
            "critics": asdict(critics),
        }
        return Plan(settings, model)

    @classmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget:
        if settings.preset == "small":
            return Budget(minutes=30)
        frames_per_step = settings.batch_size * _PRESETS["full"].window_frames
        steps = _DEFAULT_PASSES * dataset.seconds(held_out=False) * FRAME_RATE / frames_per_step
        return Budget(steps=int(min(max(steps, 2_000), 20_000)))

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        spectrum, model = SPECTRA[self.rate], plan.model
        self._preset = _PRESETS[self.settings.preset]
        self._generator = VitsGenerator(VitsConfig(**model["generator"]), spectrum.bins, model["posterior_layers"])
        self._critics = Critics(CriticsConfig(**model["critics"]))
        self._spectrum = LogMel(spectrum).to(host.device)
        self.networks = nn.ModuleDict({GENERATOR: self._generator, CRITICS: self._critics})
        self.waveform_losses = WaveformLosses(self.settings, [spectrum], self._critics, host.device)
        self.loss_weights = self.waveform_losses.weights
        self.window_frames = self._preset.window_frames
        self.validation_windows = self._preset.validation_windows

    @property
    def synthesizer(self) -> VitsSynthesizer:
        return self._generator.synthesizer

    def optimizer(self, network: nn.Module) -> torch.optim.Optimizer:
        fused = self.host.device.type in ("cpu", "cuda")
        return torch.optim.AdamW(network.parameters(), betas=(0.8, 0.99), eps=1e-9, weight_decay=0.01, fused=fused)

    def load_base(self) -> None:
        if self.settings.base != NO_BASE:
            base = Base.read(self.host, self.settings.base, self.settings.base_discriminator)
            base.mention_unpinned_files(self.host)
            self._generator.load_state_dict(base.generator.state_dict())
            self._critics.load_state_dict(base.critics.state_dict())

    def objectives(self, batch: Batch, step: Step) -> Iterator[Objective]:
        window, length = self.window_frames, self._preset.segment_frames
        starts = torch.randint(window - length + 1, (len(batch.audio), 1), generator=step.random)
        segment = (starts + torch.arange(length)).to(self.host.device)
        real = batch.audio.unflatten(1, (window, -1)).take_along_dim(segment[..., None], dim=1).flatten(1)
        mask = torch.ones_like(batch.frames.f0)[:, None]
        result = self._generator(batch.frames, self._spectrum.magnitudes(batch.audio), mask, segment, step.noise)
        yield from self.waveform_losses.objectives(real, result.audio, step, kl=kl_loss(result, mask))
