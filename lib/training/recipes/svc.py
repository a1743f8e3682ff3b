"""VITS-SVC: trained from nothing, with several speakers and encoders, and a choice of decoder."""

from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor

from ...audio.sound import FRAME_RATE
from ...audio.spectra import scaled_log_magnitudes
from ...core.errors import MenuraError
from ...core.host import Host
from ...dataset.store import Dataset
from ...features.encoder_files import CONTENTVEC, default_stream
from ...features.streams import MAX_STREAMS, Inputs
from ...models.critics import Critics, CriticsConfig, SpectrumCritics
from ...models.hifigan import DecoderConfig
from ...models.source_filter import SourceFilterConfig
from ...models.svc import MAX_SPEAKERS, SvcConfig, SvcSynthesizer
from ...models.vits import VitsGenerator
from ...voices.rvc_shapes import DILATIONS
from ...voices.voice import Voice
from ..budget import Budget
from ..recipe import Plan
from ..settings import NO_BASE, TrainSettings
from .choices import chosen, for_device, refuse_foreign, with_losses, with_rate
from .resolutions import RESOLUTIONS, UPSAMPLING, light_critics, mel_resolutions
from .rvc import SMALL_CRITICS
from .vits_recipe import LACKING_PARTS, LOSS_WEIGHTS, VitsRecipe

_SOURCE_FILTER = "source-filter"
_SEGMENT_FRAMES = 32
_POSTERIOR_WINDOW_FRAMES = 4


@dataclass(frozen=True)
class _Preset:
    """`sizes` are SvcConfig's. `envelopes` is the source-filter decoder's width and blocks, and `hifigan`
    the other decoders' channels and kernels."""

    defaults: dict[str, Any]
    sizes: dict[str, int]
    posterior_layers: int
    envelopes: tuple[int, int]
    hifigan: tuple[int, tuple[int, ...]]
    waveform_critics: CriticsConfig
    critics_from: float
    window_frames: int


_PRESETS = {
    "small": _Preset(
        defaults={"encoder": "wav2vec2", "pitch": "fcpe", "decoder": _SOURCE_FILTER, "learning_rate": 1e-3},
        sizes={"latent": 32, "width": 96, "layers": 3, "horizon": 25, "flow_layers": 1, "speaker_width": 16},
        posterior_layers=3,
        envelopes=(160, 3),
        hifigan=(128, (7,)),
        waveform_critics=SMALL_CRITICS,
        critics_from=0.8,
        window_frames=100,
    ),
    "full": _Preset(
        defaults={"encoder": f"{CONTENTVEC}+whisper", "pitch": "rmvpe", "decoder": "nsf", "learning_rate": 2e-4},
        sizes={},
        posterior_layers=16,
        envelopes=(256, 8),
        hifigan=(512, (3, 7, 11)),
        waveform_critics=CriticsConfig(periods=(2, 3, 5, 7, 11)),
        critics_from=0.1,
        window_frames=300,
    ),
}


def _config(settings: TrainSettings, content_width: int) -> SvcConfig:
    preset, rate = _PRESETS[settings.preset], int(settings.sample_rate)
    decoder: DecoderConfig | SourceFilterConfig
    if settings.decoder == _SOURCE_FILTER:
        heard = sum(preset.sizes.get(name, getattr(SvcConfig, name)) for name in ("latent", "speaker_width"))
        decoder = SourceFilterConfig(rate, heard, *preset.envelopes, RESOLUTIONS[rate].envelope_bands)
    else:
        (channels, kernels), upsampling = preset.hifigan, UPSAMPLING[rate]
        decoder = DecoderConfig(channels, upsampling.rates, upsampling.kernels, kernels, (DILATIONS,) * len(kernels))
    return SvcConfig(rate, content_width, settings.decoder, decoder, **preset.sizes)


class SvcRecipe(VitsRecipe):
    search = "cosine"
    max_bank_rows = 30_000
    validation_windows = 24
    content_dropout = 0.15

    @classmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        refuse_foreign(settings, dataset)
        if len(dataset.speakers) > MAX_SPEAKERS:
            raise MenuraError(f"The dataset has {len(dataset.speakers)} speakers. Give {MAX_SPEAKERS} at most.")
        settings = with_rate(for_device(host, settings), dataset, tuple(RESOLUTIONS))
        preset = _PRESETS[settings.preset]
        settings = chosen(settings, base=NO_BASE, batch_size=8 if settings.preset == "small" else 16, **preset.defaults)
        settings = with_losses(settings, LOSS_WEIGHTS, preset.critics_from)
        # A path may have a + of its own.
        names = [settings.encoder] if host.find_model("encoders", settings.encoder) else settings.encoder.split("+")
        if len(names) > MAX_STREAMS:
            raise MenuraError(f"'encoder' names {len(names)} encoders. Give {MAX_STREAMS} at most.")
        streams = tuple(default_stream(host, name) for name in names)
        inputs = Inputs(streams, settings.pitch, pitch_filled=True, standardised=True, energy=True)
        model = {
            "inputs": asdict(inputs),
            "synthesizer": asdict(_config(settings, inputs.width)),
            "posterior_layers": preset.posterior_layers,
        }
        if settings.decoder == _SOURCE_FILTER:
            return Plan(settings, model | {"critics": light_critics(int(settings.sample_rate), settings.preset)})
        return Plan(settings, model | {"critics": asdict(preset.waveform_critics)})

    @classmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget:
        return Budget(minutes=30) if settings.preset == "small" else Budget(steps=100_000)

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        model, self._hop = plan.model, self.rate // FRAME_RATE
        bins = _POSTERIOR_WINDOW_FRAMES * self._hop // 2 + 1
        self.generator = VitsGenerator(
            SvcSynthesizer(SvcConfig(**model["synthesizer"])), bins, model["posterior_layers"]
        )
        self.window_frames = _PRESETS[self.settings.preset].window_frames
        if self.settings.decoder == _SOURCE_FILTER:
            # This decoder costs little, so it renders every frame.
            self.segment_frames = self.window_frames
            self.assemble(self.generator, SpectrumCritics(**model["critics"]), mel_resolutions(self.rate))
        else:
            self.segment_frames = _SEGMENT_FRAMES
            self.assemble(self.generator, Critics(CriticsConfig(**model["critics"])), mel_resolutions(self.rate))

    def load_result(self, result: Voice) -> None:
        super().load_result(result)
        self.host.notify(LACKING_PARTS)

    def spectrogram(self, audio: Tensor) -> Tensor:
        """Plain magnitudes would hide all but the lowest harmonics."""
        return scaled_log_magnitudes(audio, _POSTERIOR_WINDOW_FRAMES * self._hop, self._hop)
