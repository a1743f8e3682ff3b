"""RVC v2: a VITS generator against waveform critics, fine-tuned from a base or trained from nothing."""

from dataclasses import asdict, dataclass, replace

from torch import Tensor

from ...audio.sound import FRAME_RATE
from ...audio.spectra import magnitudes
from ...core.errors import MenuraError
from ...core.host import Host
from ...core.settings import AUTO
from ...dataset.store import Dataset
from ...features.encoder_files import CONTENTVEC, default_stream
from ...features.streams import ContentStream, Inputs
from ...models.critics import Critics, CriticsConfig
from ...models.hifigan import DecoderConfig
from ...models.vits import VitsConfig, VitsGenerator, VitsSynthesizer
from ...voices.rvc_file import standard_content
from ...voices.rvc_shapes import DILATIONS, SPECTRA, V2_UPSAMPLING
from ...voices.voice import Voice
from ..budget import Budget
from ..recipe import Plan
from ..settings import NO_BASE, TrainSettings
from .choices import FULL_SIZE_BASE, chosen, for_device, refuse_foreign, with_losses, with_rate
from .rvc_base import Base, published_base
from .vits_recipe import LACKING_PARTS, LOSS_WEIGHTS, VitsRecipe


@dataclass(frozen=True)
class _Preset:
    window_frames: int
    batch_size: int
    learning_rate: float
    validation_windows: int


_PRESETS = {
    "small": _Preset(window_frames=100, batch_size=8, learning_rate=1e-3, validation_windows=16),
    "full": _Preset(window_frames=300, batch_size=8, learning_rate=1e-4, validation_windows=4),
}
# At full size, those that RVC's bases were trained with.
_SEGMENT_FRAMES = {32_000: 40, 40_000: 32, 48_000: 36}
_SMALL_SEGMENT_FRAMES = 24
SMALL_CRITICS = CriticsConfig((2, 3, 5, 7, 11), (8, 32, 64, 128, 128), (16, 32, 64, 128, 128, 128))
# From nothing, critics have little to teach until the spectrum is roughly right, and they cost most of a step.
_CRITICS_FROM = {"small": 0.8, "full": 0.1}
_DEFAULT_PASSES = 100


def _fresh_model(preset: str, rate: int, content_width: int) -> tuple[VitsConfig, int, CriticsConfig]:
    """The generator, its posterior's depth and the critics. 'full' is RVC v2 as published."""
    upsampling = V2_UPSAMPLING[rate]
    if preset == "full":
        decoder = DecoderConfig(512, upsampling.rates, upsampling.kernels, (3, 7, 11), (DILATIONS,) * 3)
        return VitsConfig(rate, content_width, decoder), 16, CriticsConfig()
    decoder = DecoderConfig(128, upsampling.rates, upsampling.kernels, (7,), (DILATIONS,))
    sizes = {"latent": 48, "width": 96, "feed_forward": 192, "layers": 2, "speaker_width": 16}
    return VitsConfig(rate, content_width, decoder, True, **sizes), 4, SMALL_CRITICS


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


class RvcRecipe(VitsRecipe):
    search = "distance"
    max_bank_rows = 100_000

    @classmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        refuse_foreign(settings, dataset)
        if settings.base not in (AUTO, NO_BASE):
            if settings.preset == "small":
                raise MenuraError(FULL_SIZE_BASE)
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
        settings = with_losses(settings, LOSS_WEIGHTS, critics_from)
        model = {
            "inputs": asdict(Inputs((stream,), settings.pitch if generator.pitched else None)),
            "synthesizer": asdict(generator),
            "posterior_layers": posterior_layers,
            "critics": asdict(critics),
        }
        return Plan(settings, model)

    @classmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget:
        if settings.preset == "small":
            return Budget(minutes=30)
        frames_per_step = settings.batch_size * settings.accumulation * _PRESETS["full"].window_frames
        steps = _DEFAULT_PASSES * dataset.seconds(held_out=False) * FRAME_RATE / frames_per_step
        return Budget(steps=int(min(max(steps, 2_000), 20_000)))

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        spectrum, model = SPECTRA[self.rate], plan.model
        synthesizer = VitsSynthesizer(VitsConfig(**model["synthesizer"]))
        self.generator = VitsGenerator(synthesizer, spectrum.bins, model["posterior_layers"])
        self._critics = Critics(CriticsConfig(**model["critics"]))
        self.assemble(self.generator, self._critics, [spectrum])
        preset = _PRESETS[self.settings.preset]
        self.window_frames, self.validation_windows = preset.window_frames, preset.validation_windows
        self.segment_frames = _SEGMENT_FRAMES[self.rate] if self.settings.preset == "full" else _SMALL_SEGMENT_FRAMES

    def load_base(self) -> None:
        base = self._read_base(self.settings.base, self.settings.base_discriminator)
        self.generator.load_state_dict(base.generator.state_dict())
        self._critics.load_state_dict(base.critics.state_dict())

    def load_result(self, result: Voice) -> None:
        """A voice file lacks the posterior and the critics. RVC's voices grew from its base, which has both."""
        super().load_result(result)
        config, sizes = self.synthesizer.config, ("latent", "width", "speaker_width")
        if self.settings.preset == "full" and all(getattr(config, size) == getattr(VitsConfig, size) for size in sizes):
            base = self._read_base(published_base(self.rate), AUTO)
            self.generator.posterior.load_state_dict(base.generator.posterior.state_dict())
            self._critics.load_state_dict(base.critics.state_dict())
            self.host.notify(f"A voice has no posterior encoder or critics, so those are from RVC's {base.names[0]}.")
        else:
            self.host.notify(LACKING_PARTS)

    def _read_base(self, generator: str, critics: str) -> Base:
        base = Base.read(self.host, generator, critics)
        base.mention_unpinned_files(self.host)
        return base

    def spectrogram(self, audio: Tensor) -> Tensor:
        return magnitudes(audio, SPECTRA[self.rate].fft, SPECTRA[self.rate].hop)
