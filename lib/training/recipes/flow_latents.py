"""The recipe flow on the latents of another audio encoder. Only that encoder's decoder can make them heard."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import nn

from ...audio.sound import Sound
from ...core.devices import uploaded
from ...core.errors import MenuraError
from ...core.files import write_bytes
from ...core.host import Host
from ...core.settings import AUTO
from ...dataset.latents import latent_facts, latent_tape
from ...dataset.store import Dataset
from ...dataset.tape import Tape
from ...features.streams import CONTENT_STRIDE, Inputs
from ...models.flow import FlowConfig, FlowSynthesizer
from ...models.flow_field import Sampling
from ...voices.native import encode_voice
from ...voices.voice import VOICE_FILE, Voice, VoiceInfo
from ..budget import Budget
from ..recipe import GENERATOR, Objective, Plan, Recipe
from ..settings import NO_BASE, TrainSettings
from ..step import Step
from .choices import chosen, for_device, refuse_foreign
from .flow import ADAMW, PRESETS, flow_choices, flow_config
from .flow_objective import TERM, FlowBatch, FlowObjective, average_decay

_VALIDATION_WINDOWS = 32


class LatentFlowRecipe(Recipe):
    result_name = VOICE_FILE
    adamw = ADAMW

    @classmethod
    def plan(cls, host: Host, dataset: Dataset, settings: TrainSettings) -> Plan:
        refuse_foreign(settings, dataset)
        if settings.task == "convert" or settings.vocoder != AUTO:
            raise MenuraError(
                "A model of latents cannot convert, and takes no vocoder. Set 'task' to all and 'vocoder' to auto."
            )
        facts = latent_facts(dataset, settings.latents)
        settings = flow_choices(chosen(for_device(host, settings), base=NO_BASE))
        config = replace(flow_config(settings, facts.sample_rate, facts.channels, {}), latent_scale=facts.scale)
        return Plan(settings, {"synthesizer": asdict(config)})

    @classmethod
    def default_budget(cls, dataset: Dataset, settings: TrainSettings) -> Budget:
        return PRESETS[settings.preset].budget

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        self._flow = FlowSynthesizer(FlowConfig(**plan.model["synthesizer"]))
        self.networks = nn.ModuleDict({GENERATOR: self._flow.field})
        self.loss_weights = {GENERATOR: {TERM: 1.0}}
        self._objective = FlowObjective(self._flow.field, self.settings)
        self._length = CONTENT_STRIDE * PRESETS[self.settings.preset].window_frames

    def average_decay(self, number: int) -> float:
        return average_decay(self.settings.ema, number)

    def load_result(self, result: Voice) -> None:
        self._flow.load_state_dict(result.synthesizer.state_dict())

    def load_data(self, trial: bool, first: float = 0.0) -> None:
        self._training, self._held_out = (
            latent_tape(self.dataset, self.settings.latents, held) for held in (False, True)
        )

    def _batch(self, tape: Tape, starts: Sequence[int]) -> FlowBatch:
        windows, device = tape.windows(starts, self._length), self.host.device
        clean = uploaded(windows.content, device) / self._flow.config.latent_scale
        return FlowBatch(clean, uploaded(windows.unbroken // CONTENT_STRIDE, device))

    def draw_batch(self, step: Step) -> FlowBatch:
        return self._batch(
            self._training, (CONTENT_STRIDE * step.integers(self._training.frames // CONTENT_STRIDE)).tolist()
        )

    def objectives(self, batch: FlowBatch, step: Step) -> Iterator[Objective]:
        yield self._objective(batch, step)

    def validate(self) -> dict[str, float]:
        starts = self._held_out.spread_starts(self._length, _VALIDATION_WINDOWS)
        return self._objective.validate([self._batch(self._held_out, starts)])

    def samples(self) -> dict[str, Sound]:
        return {}

    def try_result(self) -> None:
        with torch.no_grad():
            self._flow.field.sample((1, 8), {}, Sampling(), torch.zeros_like)

    def write_result(self, path: Path, name: str) -> None:
        info = VoiceInfo(name, Inputs((), None, pitch_filled=True), (name,), note=self.settings.note)
        write_bytes(path, encode_voice(Voice(info, copy.deepcopy(self._flow))))
