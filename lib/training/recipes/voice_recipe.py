"""What the recipes that make a Voice from speech have in common."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor, nn

from ...audio.sound import FRAME_RATE, Sound
from ...audio.spectra import MelConfig
from ...core.devices import uploaded
from ...core.files import short_digest, write_bytes
from ...core.host import Host, Quiet
from ...dataset.feature_cache import FeatureCache
from ...dataset.speakers import measure_speakers
from ...dataset.store import Dataset
from ...dataset.tape import Tape
from ...evaluation.scores import Scorer
from ...evaluation.sources import source_clips
from ...features.speaker import missing_speaker_encoder
from ...features.streams import CONTENT_STRIDE, Inputs, fill_unvoiced, standardise
from ...inference.convert import convert
from ...inference.settings import ConvertSettings
from ...models.frames import Frames, gaussian_noise
from ...models.source_filter import REFERENCE_HZ
from ...voices.native import encode_voice
from ...voices.voice import VOICE_FILE, PitchRange, Profile, Search, Synthesizer, Voice, VoiceInfo
from ..recipe import CRITICS, GENERATOR, Plan, Recipe
from ..step import Step
from .waveform_losses import WaveformLosses

_VALIDATION_FRAMES = 2 * FRAME_RATE
_VALIDATION_BATCH = 2
_SAMPLE_SECONDS = 5
_TRIAL_CLIPS = 2


@dataclass(frozen=True)
class Batch:
    """`audio` [batch, frames · hop] is what the voice should make of `frames`. `unbroken` is as in Windows."""

    frames: Frames
    audio: Tensor
    unbroken: Tensor


class VoiceRecipe(Recipe):
    result_name = VOICE_FILE
    search: Search
    retrieval = VoiceInfo.retrieval
    # For each speaker.
    max_bank_rows: int
    window_frames: int
    validation_windows: int
    content_dropout = 0.0

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        self.inputs = Inputs.from_json(plan.model["inputs"])
        self.rate = int(plan.settings.sample_rate)
        self._features = FeatureCache(host, dataset, self.inputs, self.rate, reduced=self.settings.precision == "bf16")
        self._scorer: Scorer | None = None

    def assemble(self, generator: nn.Module, critics: nn.Module | None, resolutions: Sequence[MelConfig]) -> None:
        """Take the networks, and set up the losses. `resolutions` are the mel term's."""
        critics = critics if self.settings.uses_critics else None
        self.networks = nn.ModuleDict({GENERATOR: generator} | ({} if critics is None else {CRITICS: critics}))
        self.waveform_losses = WaveformLosses(self.settings, resolutions, critics, self.host.device)
        self.loss_weights = self.waveform_losses.weights

    @property
    @abstractmethod
    def synthesizer(self) -> Synthesizer:
        """The part of the networks that becomes the voice."""

    def load_result(self, result: Voice) -> None:
        self.synthesizer.load_state_dict(result.synthesizer.state_dict())

    def load_data(self, trial: bool, first: float = 0.0) -> None:
        most = _TRIAL_CLIPS if trial else None
        training, held_out = (self.dataset.clips(held_out)[:most] for held_out in (False, True))
        self._features.compute(training if trial else training + held_out, first)
        self.training_tape = Tape(training, self._features.load)
        self.held_out_tape = Tape(held_out, self._features.load)
        count = training[-1].speaker + 1
        self._speakers = measure_speakers(self.host, self.training_tape, count, self.inputs.width)
        self._moments = torch.stack([speaker.moments for speaker in self._speakers])

    def _as_heard(self, content: Tensor, speakers: Tensor) -> Tensor:
        """`content` is [batch, rows, width]. Each speaker is standardised alone, as a source is in conversion."""
        if not self.inputs.standardised:
            return content.float()
        return standardise(content, uploaded(self._moments[speakers], content.device).transpose(0, 1)[:, :, None])

    def batch(self, tape: Tape, starts: Sequence[int], length: int) -> Batch:
        windows, device = tape.windows(starts, length), self.host.device
        f0 = windows.f0
        if self.inputs.pitch_filled:
            spans = (self._speakers[index].pitch for index in windows.speaker.tolist())
            rows = zip(f0, spans, strict=True)
            f0 = torch.stack([fill_unvoiced(row, span[1] if span else REFERENCE_HZ) for row, span in rows])
        frames = Frames(
            content=self._as_heard(uploaded(windows.content, device), windows.speaker).repeat_interleave(
                CONTENT_STRIDE, 1
            ),
            f0=f0,
            voiced=(windows.f0 > 0).float(),
            energy=windows.energy,
            speaker=windows.speaker,
            phase=torch.zeros(len(starts)),
        )
        return Batch(frames.to(device), uploaded(windows.audio, device), uploaded(windows.unbroken, device))

    def draw_batch(self, step: Step) -> Batch:
        starts = CONTENT_STRIDE * step.integers(self.training_tape.frames // CONTENT_STRIDE)
        return self.batch(self.training_tape, starts.tolist(), self.window_frames)

    def thinned(self, frames: Frames, step: Step) -> Frames:
        """With dropout on the content, so that the voice leans on no single channel of its own speaker's."""
        if not self.content_dropout:
            return frames
        rows = frames.content[:, ::CONTENT_STRIDE]
        rows = rows * (step.uniform(*rows.shape[1:]) >= self.content_dropout) / (1 - self.content_dropout)
        return replace(frames, content=rows.repeat_interleave(CONTENT_STRIDE, dim=1))

    def end_step(self, number: int, shared: Callable[[Tensor], Tensor]) -> None:
        self.waveform_losses.end_step(number, shared)

    def state(self) -> dict[str, float]:
        return self.waveform_losses.band_edges()

    def restore(self, state: Mapping[str, float]) -> None:
        self.waveform_losses.restore_band_edges(state)

    def held_out_batches(self) -> Iterator[Batch]:
        starts = self.held_out_tape.spread_starts(_VALIDATION_FRAMES, self.validation_windows)
        for first in range(0, len(starts), _VALIDATION_BATCH):
            yield self.batch(self.held_out_tape, starts[first : first + _VALIDATION_BATCH], _VALIDATION_FRAMES)

    def held_out_errors(self) -> Tensor:
        """Each window's mel error by the path that conversion takes, which never sees the target audio."""
        noise = gaussian_noise(torch.Generator().manual_seed(0))
        errors = [
            self.waveform_losses.mel(real[None], generated[None])
            for batch in self.held_out_batches()
            for real, generated in zip(batch.audio, self.synthesizer(batch.frames, noise), strict=True)
        ]
        return torch.stack(errors).cpu()

    def validate(self) -> dict[str, float]:
        return {"loss": float(self.held_out_errors().mean())}

    def samples(self) -> dict[str, Sound]:
        batch = self.batch(self.held_out_tape, [0], min(_SAMPLE_SECONDS * FRAME_RATE, self.held_out_tape.frames))
        rendered = self.synthesizer(batch.frames, gaussian_noise(torch.Generator().manual_seed(0)))
        return {
            "original": Sound(batch.audio.cpu().numpy(), self.rate),
            "held-out": Sound(rendered.float().cpu().numpy(), self.rate),
            "other-speaker": self.converted(Quiet(self.host)),
        }

    def converted(self, host: Host) -> Sound:
        clip = source_clips(self.sources)[0]
        clip = replace(clip, samples=clip.samples[:, : _SAMPLE_SECONDS * clip.rate])
        with self.trial_voice() as voice:
            return convert(host, voice, clip, ConvertSettings(output_rate="voice")).sound

    def score(self) -> float | None:
        if self._scorer is None:
            return None
        with self.trial_voice() as voice:
            return mean(clip.overall for clip in self._scorer(voice))

    def score_basis(self) -> str:
        return short_digest(*(sound.samples.tobytes() for sound in self.sources)) if self._scorer else ""

    def try_result(self) -> None:
        self.converted(self.host)
        if not self.settings.patience:
            return
        if missing := missing_speaker_encoder(self.host):
            self.host.notify(f"Early stopping goes by held-out mel error. {missing}")
        else:
            self._scorer = Scorer(self.host, self.sources, self.dataset)

    def _bank(self, speaker: int) -> Tensor:
        """Whole clips, evenly chosen, so that the rows stay in their spoken order."""
        own = [clip for clip in self.training_tape.clips if clip.speaker == speaker]
        share = min(self.max_bank_rows * CONTENT_STRIDE / sum(clip.frames for clip in own), 1.0)
        rows = torch.cat([self.training_tape.load(clip).content for n, clip in enumerate(own) if n * share % 1 < share])
        return self._as_heard(rows[None], torch.tensor([speaker]))[0].half()

    def voice(self, name: str) -> Voice:
        banks = [self._bank(speaker) for speaker in range(len(self._speakers))]
        profiles = tuple(
            Profile(PitchRange(*speaker.pitch) if speaker.pitch else None, len(bank))
            for speaker, bank in zip(self._speakers, banks, strict=True)
        )
        names = self.dataset.speakers[: len(profiles)] or (name,)
        span, several = profiles[0].pitch_range, profiles if profiles[1:] else ()
        info = VoiceInfo(name, self.inputs, names, self.search, span, self.settings.note, several, self.retrieval)
        # A copy, because a host may move or freeze the networks of a voice.
        synthesizer = copy.deepcopy(self.synthesizer).cpu().requires_grad_(False)
        bank = torch.cat(banks) if self.inputs.content else None
        return Voice(info, synthesizer, bank, self._moments.mean(0) if self.inputs.standardised else None)

    @contextmanager
    def trial_voice(self) -> Iterator[Voice]:
        voice = self.voice("in training")
        try:
            yield voice
        finally:
            self.host.release(voice.key)

    def write_result(self, path: Path, name: str) -> None:
        write_bytes(path, encode_voice(self.voice(name)))
