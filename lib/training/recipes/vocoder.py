"""A vocoder: HiFi-GAN, or for CPUs a source-filter generator that is also told the pitch."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...audio.sound import FRAME_RATE, Sound
from ...audio.spectra import LogMel, MelConfig
from ...core.devices import uploaded
from ...core.errors import MenuraError
from ...core.files import write_bytes
from ...core.host import Host, Quiet
from ...core.settings import AUTO
from ...dataset.feature_cache import ClipFeatures, FeatureCache
from ...dataset.store import Clip, Dataset
from ...dataset.tape import Tape
from ...features.streams import CONTENT_STRIDE, Inputs, fill_unvoiced
from ...inference.vocoding import resynthesize
from ...models.acoustics import Acoustics
from ...models.critics import SpectrumCritics, VocoderCritics
from ...models.frames import gaussian_noise
from ...models.hifigan import DecoderConfig
from ...models.source_filter import REFERENCE_HZ, SourceFilterConfig
from ...models.vocoder import Vocoder, VocoderConfig
from ...voices.models import RESULT_NAME, VocoderModel
from ..budget import Budget
from ..recipe import CRITICS, GENERATOR, Objective, Plan, Recipe
from ..settings import TrainSettings
from ..step import Step
from .choices import WAVEFORM_TERMS, chosen, with_losses
from .mel_choices import with_mel
from .predicted_mels import Predictor
from .resolutions import RESOLUTIONS, UPSAMPLING, light_critics, mel_resolutions
from .waveform_losses import WaveformLosses

_CRITICS_ON = {"adversarial": 1.0, "features": 2.0}
# A window's outermost mel frames hear mirrored audio, so they are dropped.
_EDGE_FRAMES = 2
_BLURRED_SHARE = 0.3
_VALIDATION_FRAMES, _VALIDATION_WINDOWS = 2 * FRAME_RATE, 24


@dataclass(frozen=True)
class _Preset:
    """`size` is a source-filter generator's width and blocks, or a HiFi-GAN's channels."""

    size: tuple[int, ...]
    batch_size: int
    learning_rate: float
    segment_frames: int
    critics_from: float | None
    budget: Budget


_PRESETS = {
    ("source-filter", "small"): _Preset((192, 4), 12, 2e-3, 100, None, Budget(20_000, 10)),
    ("source-filter", "full"): _Preset((256, 8), 32, 1e-3, 100, 0.5, Budget(steps=40_000)),
    ("hifigan", "small"): _Preset((128,), 8, 1.5e-3, 40, 0.85, Budget(minutes=45)),
    ("hifigan", "full"): _Preset((512,), 16, 2e-4, 36, 0.0, Budget(steps=400_000)),
}


def _model(settings: TrainSettings, mel: MelConfig, preset: _Preset) -> dict[str, Any]:
    if settings.decoder == "source-filter":
        width, blocks = preset.size
        generator = SourceFilterConfig(mel.rate, mel.bands, width, blocks, RESOLUTIONS[mel.rate].envelope_bands)
        return {
            "network": asdict(VocoderConfig(mel, generator, settings.pitch)),
            "critics": light_critics(mel.rate, settings.preset),
        }
    is_full, upsampling = settings.preset == "full", UPSAMPLING[mel.rate]
    kernels, dilations = (3, 7, 11) if is_full else (3, 7), (1, 3, 5) if settings.block_type == "1" else (1, 3)
    decoder = DecoderConfig(preset.size[0], upsampling.rates, upsampling.kernels, kernels, (dilations,) * len(kernels))
    critics = {
        "period_channels": (32, 128, 512, 1024, 1024) if is_full else (8, 32, 64, 128, 128),
        "scale_width": 128 if is_full else 16,
    }
    return {"network": asdict(VocoderConfig(mel, decoder, None, int(settings.block_type))), "critics": critics}


class VocoderRecipe(Recipe):
    result_name = RESULT_NAME
    adamw: ClassVar = {"betas": (0.8, 0.99), "weight_decay": 0.01}

    @classmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        wanted = Predictor.named(host, settings.mels_from).mel if settings.mels_from else None
        if wanted:
            settings = chosen(settings, sample_rate=wanted.rate, mel_bands=wanted.bands)
        settings, mel = with_mel(host, dataset, settings)
        if wanted and wanted != mel:
            raise MenuraError(
                f"The model '{settings.mels_from}' predicts {wanted.bands} mel bands at {wanted.rate} Hz, but this "
                f"vocoder takes {mel.bands} at {mel.rate} Hz. Leave 'sample_rate' and 'mel_bands' automatic, or "
                "use another base."
            )
        is_full = settings.preset == "full"
        settings = chosen(settings, decoder="hifigan" if is_full else "source-filter")
        if settings.decoder == "nsf" or (settings.decoder == "source-filter" and settings.block_type != AUTO):
            raise MenuraError("A vocoder's 'decoder' is source-filter, or hifigan, which alone has a 'block_type'.")
        if settings.decoder == "hifigan":
            settings = chosen(settings, block_type=1 if is_full else 2)
        preset = _PRESETS[settings.decoder, settings.preset]
        settings = chosen(settings, batch_size=preset.batch_size, learning_rate=preset.learning_rate)
        usual = WAVEFORM_TERMS | {"mel": 45.0} | ({} if preset.critics_from is None else _CRITICS_ON)
        settings = with_losses(
            settings, usual, 0.6 if preset.critics_from is None else preset.critics_from, clip_norm=500
        )
        return Plan(settings, _model(settings, mel, preset))

    @classmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget:
        return _PRESETS[settings.decoder, settings.preset].budget

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        self.vocoder = Vocoder(config := VocoderConfig(**plan.model["network"]))
        self.networks = nn.ModuleDict({GENERATOR: self.vocoder})
        critics = None
        if self.settings.uses_critics:
            critics = self.networks[CRITICS] = (SpectrumCritics if config.tracker else VocoderCritics)(
                **plan.model["critics"]
            )
        self._mel, self._log_mel = config.mel, LogMel(config.mel).to(host.device)
        self._losses = WaveformLosses(self.settings, mel_resolutions(config.mel.rate), critics, host.device)
        self.loss_weights = self._losses.weights
        self._features = FeatureCache(host, dataset, Inputs((), config.tracker), config.mel.rate)

    def load_result(self, result: VocoderModel) -> None:
        self.vocoder.load_state_dict(result.network.state_dict())

    def load_data(self, trial: bool, first: float = 0.0) -> None:
        self._training, self._held_out = (self._tape(held_out, trial, first) for held_out in (False, True))

    def _tape(self, held_out: bool, trial: bool, first: float) -> Tape:
        """Predicted mels travel as content, two frames to a row."""
        clips = self.dataset.clips(held_out)[: 4 if trial else None]
        self._features.compute(clips, first)
        if not self.settings.mels_from:
            return Tape(clips, self._features.load)
        files, clips = Predictor.named(self.host, self.settings.mels_from).predict(self.host, self.dataset, clips)
        if not clips:
            raise MenuraError(
                "Too few clips align with their transcripts to predict mels for. Correct the transcripts."
            )

        def load(clip: Clip, first: int, last: int) -> ClipFeatures:
            rows = files.values(clip, slice(first, last)).view(-1, CONTENT_STRIDE * self._mel.bands)
            return replace(self._features.load(clip, first, last), content=rows)

        return Tape(clips, load)

    def batch(self, tape: Tape, starts: Sequence[int], frames: int) -> tuple[Acoustics, Tensor]:
        """Acoustics with the generator's margin of true context, and the `frames` of audio that they should give."""
        device, outer = self.host.device, self.vocoder.margin + _EDGE_FRAMES
        windows = tape.windows(starts, frames + 2 * outer)
        audio, f0 = (
            uploaded(windows.audio, device),
            torch.stack([fill_unvoiced(row, REFERENCE_HZ) for row in windows.f0]),
        )
        if self.settings.mels_from:
            mel = uploaded(windows.content, device).float().view(len(starts), -1, self._mel.bands)
        else:
            mel = self._log_mel(audio).mT
        sound = Acoustics(mel, uploaded(f0, device), uploaded((windows.f0 > 0).float(), device))
        return sound.between(_EDGE_FRAMES, -_EDGE_FRAMES), audio[:, outer * self._mel.hop : -outer * self._mel.hop]

    def draw_batch(self, step: Step) -> tuple[Acoustics, Tensor]:
        starts = CONTENT_STRIDE * step.integers(self._training.frames // CONTENT_STRIDE)
        return self.batch(
            self._training, starts.tolist(), _PRESETS[self.settings.decoder, self.settings.preset].segment_frames
        )

    def objectives(self, batch: tuple[Acoustics, Tensor], step: Step) -> Iterator[Objective]:
        sound, real = batch
        if self.vocoder.config.tracker and not self.settings.mels_from:
            # Models predict mels whose harmonics are blurred, and those must not come out as whispers.
            blurred = functional.avg_pool1d(sound.mel, 5, 1, 2, count_include_pad=False)
            sound = replace(sound, mel=torch.where(step.uniform(1, 1) < _BLURRED_SHARE, blurred, sound.mel))
        yield from self._losses.objectives(
            real, self.vocoder.render(sound, real.new_zeros(len(real)), step.noise), step
        )

    def end_step(self, number: int, shared: Callable[[Tensor], Tensor]) -> None:
        self._losses.end_step(number, shared)

    def state(self) -> dict[str, float]:
        return self._losses.band_edges()

    def restore(self, state: Mapping[str, float]) -> None:
        self._losses.restore_band_edges(state)

    def _rendered(self, start: int, frames: int) -> tuple[Tensor, Tensor]:
        sound, real = self.batch(self._held_out, [start], frames)
        return real, self.vocoder.render(sound, real.new_zeros(1), gaussian_noise(torch.Generator().manual_seed(start)))

    def validate(self) -> dict[str, float]:
        starts = self._held_out.spread_starts(_VALIDATION_FRAMES, _VALIDATION_WINDOWS)
        errors = [self._losses.mel(*self._rendered(start, _VALIDATION_FRAMES)) for start in starts]
        return {"loss": float(torch.stack(errors).mean())}

    def samples(self) -> dict[str, Sound]:
        pair = zip(("original", "held-out"), self._rendered(0, min(5 * FRAME_RATE, self._held_out.frames)), strict=True)
        return {name: Sound(audio.cpu().numpy(), self._mel.rate) for name, audio in pair}

    def result(self, name: str) -> VocoderModel:
        return VocoderModel(copy.deepcopy(self.vocoder).cpu().requires_grad_(False), name, self.settings.note)

    def try_result(self) -> None:
        model = self.result("in training")
        try:
            resynthesize(
                Quiet(self.host),
                model,
                Sound(self.dataset.read(self._held_out.clips[0], self._mel.rate)[None], self._mel.rate),
            )
        finally:
            self.host.release(model.key)

    def write_result(self, path: Path, name: str) -> None:
        write_bytes(path, self.result(name).encode())
