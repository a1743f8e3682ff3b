"""Diffusion over mel frames: a voice that converts, repairs, and draws new sound from noise."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor

from ...audio.sound import FRAME_RATE, Sound
from ...core.errors import MenuraError
from ...core.host import Host, Quiet
from ...core.settings import AUTO
from ...dataset.store import Dataset
from ...features.encoder_files import default_stream
from ...features.streams import Inputs
from ...inference.generate import repair, sample
from ...inference.settings import DrawSettings, RepairSettings
from ...models.acoustics import PROSODY_CHANNELS
from ...models.flow import FlowConfig, FlowSynthesizer
from ...models.flow_field import CONTEXT, Sampling
from ...models.frames import gaussian_noise
from ...voices.models import VocoderModel
from ...voices.voice import Voice
from ..budget import Budget
from ..recipe import GENERATOR, Objective, Plan
from ..settings import TrainSettings
from ..step import Step
from .choices import chosen, with_losses
from .flow_objective import MAX_EMA, TERM, FlowBatch, FlowObjective, average_decay, tasks_of
from .mel_choices import measure_scale, untrained_vocoder, with_mel
from .resolutions import mel_resolutions
from .voice_recipe import Batch, VoiceRecipe


@dataclass(frozen=True)
class FlowPreset:
    width: int
    dilations: Sequence[int]
    batch_size: int
    learning_rate: float
    window_frames: int
    budget: Budget


PRESETS = {
    "small": FlowPreset(256, (1, 2, 1, 3, 1, 1), 16, 1.5e-3, 100, Budget(minutes=40)),
    "full": FlowPreset(512, (1, 2, 4, 8) * 3, 32, 3e-4, 400, Budget(steps=100_000)),
}
ADAMW = {"betas": (0.9, 0.99), "weight_decay": 0.02}
_DEMO_GUIDANCE = (1.0, 2.0, 3.0)
_DEMO_SECONDS = 4
_DEMO_GAPS = [(0.5, 0.6), (1.2, 1.3), (1.9, 2.0)]


def flow_choices(settings: TrainSettings) -> TrainSettings:
    preset, objective = PRESETS[settings.preset], "v" if settings.task == "unconditional" else "rectified-flow"
    if settings.inpainting and "convert" not in tasks_of(settings):
        raise MenuraError("'inpainting' goes with the task convert. Set it to 0.")
    settings = chosen(settings, batch_size=preset.batch_size, learning_rate=preset.learning_rate, objective=objective)
    return with_losses(settings, {}, clip_norm=1.0, ema=MAX_EMA)


def flow_config(settings: TrainSettings, rate: int, channels: int, conditions: dict[str, int]) -> FlowConfig:
    preset, tasks = PRESETS[settings.preset], tasks_of(settings)
    if "infill" in tasks or settings.inpainting:
        conditions = conditions | {CONTEXT: channels + 1}
    return FlowConfig(rate, settings.objective, tasks, channels, conditions, preset.width, preset.dilations)


class FlowRecipe(VoiceRecipe):
    needs_vocoder = True
    adamw = ADAMW
    search = "cosine"
    max_bank_rows = 30_000
    validation_windows = 16
    content_dropout = 0.15

    @classmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        settings, mel = with_mel(host, dataset, settings)
        settings, inputs, conditions = flow_choices(settings), Inputs((), settings.pitch, pitch_filled=True), {}
        if "convert" in tasks_of(settings):
            settings = chosen(settings, encoder="wav2vec2")
            inputs = replace(inputs, content=(default_stream(host, settings.encoder),), standardised=True, energy=True)
            conditions = {"content": inputs.width, "pitch": PROSODY_CHANNELS, "loudness": 1}
        elif settings.encoder != AUTO:
            raise MenuraError(f"The task {settings.task} hears no content. Set 'encoder' to auto.")
        scale = measure_scale(host, dataset, mel, settings.pitch)
        config = replace(flow_config(settings, mel.rate, scale.channels, conditions), scale=scale)
        return Plan(settings, {"inputs": asdict(inputs), "synthesizer": asdict(config)})

    @classmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget:
        return PRESETS[settings.preset].budget

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        flow = self._flow = FlowSynthesizer(FlowConfig(**plan.model["synthesizer"]))
        flow.use_vocoder(untrained_vocoder(flow.log_mel.config, self.settings.pitch))
        for part in (flow.coder, flow.log_mel, flow.vocoder):
            part.to(host.device)
        self.assemble(flow.field, None, mel_resolutions(self.rate))
        self.loss_weights = {GENERATOR: {TERM: 1.0}}
        self.window_frames = PRESETS[self.settings.preset].window_frames
        self._objective = FlowObjective(flow.field, self.settings)

    @property
    def synthesizer(self) -> FlowSynthesizer:
        return self._flow

    def take_vocoder(self, vocoder: VocoderModel) -> None:
        vocoder.check_fits(self._flow.log_mel.config, "this run")
        self._flow.use_vocoder(vocoder.network.to(self.host.device))

    def load_result(self, result: Voice) -> None:
        self._flow.field.load_state_dict(result.synthesizer.get_submodule("field").state_dict())

    def average_decay(self, number: int) -> float:
        return average_decay(self.settings.ema, number)

    def _flow_batch(self, batch: Batch) -> FlowBatch:
        conditions = self._flow.conditions(batch.frames) if self.inputs.content else {}
        return FlowBatch(self._flow.packed(batch.audio, batch.frames), batch.unbroken, conditions)

    def objectives(self, batch: Batch, step: Step) -> Iterator[Objective]:
        yield self._objective(self._flow_batch(replace(batch, frames=self.thinned(batch.frames, step))), step)

    def validate(self) -> dict[str, float]:
        figures = self._objective.validate(map(self._flow_batch, self.held_out_batches()))
        return figures | ({"mel": float(self.held_out_errors().mean())} if self.inputs.content else {})

    def samples(self) -> dict[str, Sound]:
        batch = self.batch(self.held_out_tape, [0], _DEMO_SECONDS * FRAME_RATE)
        found = {"original": self._sound(batch.audio)}
        for guidance in _DEMO_GUIDANCE if self.inputs.content else ():
            noise = gaussian_noise(torch.Generator().manual_seed(0))
            found[f"guidance-{guidance:g}"] = self._sound(
                self._flow(batch.frames, noise, None, Sampling(guidance=guidance))
            )
        host, tasks = Quiet(self.host), self._flow.config.tasks
        with self.trial_voice() as voice:
            if "infill" in tasks:
                found["repaired"] = repair(host, voice, found["original"], _DEMO_GAPS, RepairSettings())
            if "unconditional" in tasks:
                found["from-noise"] = sample(host, voice, _DEMO_SECONDS, DrawSettings())
        return found | ({"other-speaker": self.converted(host)} if self.inputs.content else {})

    def _sound(self, audio: Tensor) -> Sound:
        return Sound(audio.float().cpu().numpy(), self.rate)

    def try_result(self) -> None:
        if self.inputs.content:
            super().try_result()
        else:
            with torch.no_grad():
                self.samples()
