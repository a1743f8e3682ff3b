"""What the recipes that make a Voice from speech have in common."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...audio.sound import FRAME_RATE, Sound
from ...core.files import write_bytes
from ...core.host import Host
from ...core.progress import tracked
from ...dataset.feature_cache import FeatureCache
from ...dataset.store import Dataset
from ...dataset.tape import Tape
from ...features.streams import (
    ANALYSIS_RATE,
    CONTENT_STRIDE,
    Inputs,
    fill_unvoiced,
    moments,
    speech_rows,
    standardise,
)
from ...inference.convert import convert
from ...inference.settings import ConvertSettings
from ...models.frames import Frames, gaussian_noise
from ...voices.native import encode_voice
from ...voices.voice import PitchRange, Search, Synthesizer, Voice, VoiceInfo
from ..recipe import Plan, Recipe
from .waveform_losses import WaveformLosses

_VALIDATION_FRAMES = 2 * FRAME_RATE
_VALIDATION_BATCH = 2
_TRIAL_CLIPS = 2
_UNPITCHED_HZ = 200.0


@dataclass(frozen=True)
class Batch:
    """`audio` [batch, frames · hop] is what the voice should make of `frames`."""

    frames: Frames
    audio: Tensor


class VoiceRecipe(Recipe):
    result_name = "voice.safetensors"
    search: Search
    max_bank_rows: int
    window_frames: int
    validation_windows: int
    waveform_losses: WaveformLosses

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        self.inputs = Inputs.from_json(plan.model["inputs"])
        self.rate = int(plan.settings.sample_rate)
        self._features = FeatureCache(host, dataset, self.inputs, self.rate)

    @property
    @abstractmethod
    def synthesizer(self) -> Synthesizer:
        """The part of the networks that becomes the voice."""

    def load_data(self, trial: bool) -> None:
        most = _TRIAL_CLIPS if trial else None
        training, held_out = (self.dataset.clips(held_out)[:most] for held_out in (False, True))
        self._features.compute(training if trial else training + held_out)
        self.training_tape = Tape(training, self._features.load)
        self.held_out_tape = Tape(held_out, self._features.load)
        self._measure_speaker()

    def _measure_speaker(self) -> None:
        pitches, sums, rows = [], torch.zeros(2, self.inputs.width), 0
        for clip in tracked(self.host, "Reading features", self.training_tape.clips):
            features = self.training_tape.load(clip)
            pitches.append(features.f0[features.f0 > 0].numpy())
            speech = speech_rows(features.content, features.energy)
            sums, rows = sums + moments(speech), rows + len(speech)
        voiced = np.concatenate(pitches)
        self._pitch_range = PitchRange(*np.percentile(voiced, (5, 50, 95)).tolist()) if len(voiced) else None
        self._moments = sums / max(rows, 1) if self.inputs.standardised else None

    def _as_heard(self, content: Tensor) -> Tensor:
        return content.float() if self._moments is None else standardise(content, self._moments.to(content.device))

    def batch(self, tape: Tape, starts: Sequence[int], length: int) -> Batch:
        windows, device = tape.windows(starts, length), self.host.device
        f0 = windows.f0
        if self.inputs.pitch_filled:
            usual = self._pitch_range.median if self._pitch_range else _UNPITCHED_HZ
            f0 = torch.stack([fill_unvoiced(row, usual) for row in f0])
        frames = Frames(
            content=self._as_heard(windows.content.to(device)).repeat_interleave(CONTENT_STRIDE, dim=1),
            f0=f0,
            voiced=(windows.f0 > 0).float(),
            energy=windows.energy,
            speaker=torch.zeros(len(starts), dtype=torch.long),
            phase=torch.zeros(len(starts)),
        )
        return Batch(frames.to(device), windows.audio.to(device))

    def draw_batch(self, random: torch.Generator) -> Batch:
        starts = self.training_tape.random_starts(self.settings.batch_size, random)
        return self.batch(self.training_tape, starts, self.window_frames)

    def held_out_batches(self) -> Iterator[Batch]:
        starts = self.held_out_tape.spread_starts(_VALIDATION_FRAMES, self.validation_windows)
        for first in range(0, len(starts), _VALIDATION_BATCH):
            self.host.check_cancelled()
            yield self.batch(self.held_out_tape, starts[first : first + _VALIDATION_BATCH], _VALIDATION_FRAMES)

    def validate(self) -> dict[str, float]:
        """The mel error of the path that conversion takes, which never sees the target audio."""
        noise = gaussian_noise(torch.Generator().manual_seed(0))
        errors = [
            self.waveform_losses.mel(batch.audio, self.synthesizer(batch.frames, noise)).expand(len(batch.audio))
            for batch in self.held_out_batches()
        ]
        return {"loss": float(torch.cat(errors).mean())}

    def state(self) -> dict[str, float]:
        return self.waveform_losses.band_edges()

    def restore(self, state: Mapping[str, float]) -> None:
        self.waveform_losses.restore_band_edges(state)

    def _bank(self) -> Tensor:
        """Whole clips, evenly chosen, so that the rows stay in their spoken order."""
        tape = self.training_tape
        share = min(self.max_bank_rows * CONTENT_STRIDE / tape.frames, 1.0)
        clips = [clip for index, clip in enumerate(tape.clips) if index * share % 1 < share]
        return torch.cat([self._as_heard(tape.load(clip).content).half() for clip in clips])

    def _voice(self, name: str) -> Voice:
        info = VoiceInfo(name, self.inputs, (name,), self.search, self._pitch_range, self.settings.note)
        # A copy, because a host may move or freeze the networks of a voice.
        synthesizer = copy.deepcopy(self.synthesizer).cpu().requires_grad_(False)
        return Voice(info, synthesizer, self._bank(), self._moments)

    def try_result(self) -> None:
        speech = self.dataset.read(self.training_tape.clips[0], ANALYSIS_RATE)[:ANALYSIS_RATE]
        voice = self._voice("on trial")
        convert(self.host, voice, Sound(speech[None], ANALYSIS_RATE), ConvertSettings())
        self.host.release(voice.key)

    def write_result(self, path: Path, name: str) -> None:
        write_bytes(path, encode_voice(self._voice(name)))
