"""What the recipes that make a Voice from speech have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import mean
from typing import Any

import torch
from torch import Tensor

from ..audio.sound import FRAME_RATE, Sound
from ..core.devices import to_device
from ..core.files import short_digest
from ..core.host import Host, Quiet
from ..dataset.feature_cache import FeatureCache
from ..dataset.store import Dataset
from ..dataset.windows import ClipSequence, measure_speakers
from ..evaluation.scores import Scorer
from ..evaluation.sources import source_clips
from ..features.speaker import missing_speaker_encoder
from ..features.streams import CONTENT_STRIDE, Inputs, fill_unvoiced, standardise
from ..nn.source_filter import REFERENCE_HZ
from ..nn.synthesizer import Frames, Synthesizer, gaussian_noise
from ..pipeline.convert import convert
from ..pipeline.settings import ConvertSettings
from ..voices.pooling import pooled
from ..voices.voice import PitchRange, Profile, Search, Voice, VoiceInfo
from .gan_recipe import GanRecipe
from .planning import contradiction
from .recipe import Plan, frozen_copy
from .settings import Request, VoiceSettings
from .step import Step

_VALIDATION_FRAMES = 2 * FRAME_RATE
_VALIDATION_BATCH = 2
_SAMPLE_SECONDS = 5
_DRY_RUN_CLIPS = 2


@dataclass(frozen=True)
class Batch:
    """`audio` [batch, frames · hop] is what the voice should make of `frames`. `unbroken` is as in Windows."""

    frames: Frames
    audio: Tensor
    unbroken: Tensor


class VoiceRecipe(GanRecipe):
    """A subclass writes `plan` and `default_budget`, and in `__init__` sets `synthesizer` and calls `assemble`.
    Its plan's model has 'inputs' and 'synthesizer'."""

    settings: VoiceSettings
    # The part of the networks that becomes the voice.
    synthesizer: Synthesizer
    search: Search = "cosine"
    retrieval = VoiceInfo.retrieval
    close_matches = False
    # How many frames of each speaker are pooled into the retrieval index.
    max_index_size = 30_000
    # The length of a training example.
    window_frames = FRAME_RATE
    validation_windows = 24
    content_dropout = 0.15

    @classmethod
    def plan_of(cls, result: Voice, is_full_size: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        inputs = result.info.inputs
        encoder = "+".join(stream.encoder for stream in inputs.content) or None
        settings = {"sample_rate": result.sample_rate, "encoder": encoder, "pitch": inputs.tracker}
        return settings, {"inputs": asdict(inputs), "synthesizer": asdict(result.network.config)}

    @classmethod
    def fine_tuned(cls, fresh: dict[str, Any], base: dict[str, Any], changed: Request) -> dict[str, Any]:
        inputs, asked = (Inputs.from_json(model["inputs"]) for model in (base, fresh))
        if changed["encoder"]:
            if asked.width != inputs.width:
                raise contradiction("encoder", "+".join(stream.encoder for stream in inputs.content))
            inputs = replace(inputs, content=asked.content)
        return fresh | base | {"inputs": asdict(replace(inputs, tracker=inputs.tracker and asked.tracker))}

    def __init__(self, host: Host, dataset: Dataset, plan: Plan) -> None:
        super().__init__(host, dataset, plan)
        self.inputs = Inputs.from_json(plan.model["inputs"])
        self.rate = self.settings.sample_rate
        self._features = FeatureCache(host, dataset, self.inputs, self.rate, reduced=self.settings.precision == "bf16")
        self._scorer: Scorer | None = None

    def load_data(self, dry_run: bool, first: float = 0.0) -> None:
        most = _DRY_RUN_CLIPS if dry_run else None
        training, held_out = (self.dataset.clips(held_out)[:most] for held_out in (False, True))
        self._features.compute(training + held_out, first)
        self.training_sequence = ClipSequence(training, self._features.load)
        self.held_out_sequence = ClipSequence(held_out, self._features.load)
        count = training[-1].speaker + 1
        self._speakers = measure_speakers(self.host, self.training_sequence, count, self.inputs.width)
        self._moments = torch.stack([speaker.moments for speaker in self._speakers])
        self._indexes: list[Tensor] = []

    def _standardised(self, content: Tensor, speakers: Tensor) -> Tensor:
        """`content` is [batch, rows, width]. Each speaker is standardised alone, as a source is in conversion."""
        if not self.inputs.standardised:
            return content.float()
        return standardise(content, to_device(self._moments[speakers], content.device).transpose(0, 1)[:, :, None])

    def batch(self, sequence: ClipSequence, starts: Sequence[int], length: int) -> Batch:
        windows, device = sequence.windows(starts, length), self.host.device
        f0 = windows.f0
        if self.inputs.pitch_filled:
            spans = (self._speakers[index].pitch for index in windows.speaker.tolist())
            rows = zip(f0, spans, strict=True)
            f0 = torch.stack([fill_unvoiced(row, span[1] if span else REFERENCE_HZ) for row, span in rows])
        content = self._standardised(to_device(windows.content, device), windows.speaker)
        content = content.repeat_interleave(CONTENT_STRIDE, 1)
        frames = Frames(
            content, f0, (windows.f0 > 0).float(), windows.energy, windows.speaker, torch.zeros(len(starts))
        )
        return Batch(frames.to(device), to_device(windows.audio, device), to_device(windows.unbroken, device))

    def draw_batch(self, step: Step) -> Batch:
        starts = CONTENT_STRIDE * step.integers(self.training_sequence.frames // CONTENT_STRIDE)
        return self.batch(self.training_sequence, starts.tolist(), self.window_frames)

    def with_dropout(self, frames: Frames, step: Step) -> Frames:
        """On the content, so that the voice leans on no single channel of its own speaker's."""
        if not self.content_dropout:
            return frames
        rows = frames.content[:, ::CONTENT_STRIDE]
        rows = rows * (step.uniform(*rows.shape[1:]) >= self.content_dropout) / (1 - self.content_dropout)
        return replace(frames, content=rows.repeat_interleave(CONTENT_STRIDE, dim=1))

    def generate(self, batch: Batch, step: Step) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        return batch.audio, self.synthesizer(self.with_dropout(batch.frames, step), step.noise), {}

    def held_out_batches(self) -> Iterator[Batch]:
        starts = self.held_out_sequence.spread_starts(_VALIDATION_FRAMES, self.validation_windows)
        for first in range(0, len(starts), _VALIDATION_BATCH):
            yield self.batch(self.held_out_sequence, starts[first : first + _VALIDATION_BATCH], _VALIDATION_FRAMES)

    def held_out_errors(self) -> Tensor:
        """Each window's mel error by the path that conversion takes, which never sees the target audio."""
        noise = gaussian_noise(torch.Generator().manual_seed(0))
        errors = [
            self.mel_loss(real[None], generated[None])
            for batch in self.held_out_batches()
            for real, generated in zip(batch.audio, self.synthesizer(batch.frames, noise), strict=True)
        ]
        return torch.stack(errors).cpu()

    def validate(self) -> dict[str, float]:
        return {"loss": float(self.held_out_errors().mean())}

    def samples(self) -> dict[str, Sound]:
        batch = self.batch(
            self.held_out_sequence, [0], min(_SAMPLE_SECONDS * FRAME_RATE, self.held_out_sequence.frames)
        )
        rendered = self.synthesizer(batch.frames, gaussian_noise(torch.Generator().manual_seed(0)))
        return {
            "original": Sound(batch.audio.cpu().numpy(), self.rate),
            "held-out": Sound(rendered.float().cpu().numpy(), self.rate),
            "other-speaker": self.converted(Quiet(self.host)),
        }

    def converted(self, host: Host) -> Sound:
        clip = source_clips(self.sources)[0]
        clip = replace(clip, samples=clip.samples[:, : _SAMPLE_SECONDS * clip.rate])
        with self.current_result() as voice:
            return convert(host, voice, clip, ConvertSettings(output_rate="voice")).sound

    def score(self) -> float | None:
        if self._scorer is None:
            return None
        with self.current_result() as voice:
            return mean(clip.overall for clip in self._scorer(voice))

    def score_basis(self) -> str:
        if self._scorer is None:
            return ""
        return short_digest(bool(self._scorer.naturalness), *(sound.samples.tobytes() for sound in self.sources))

    def try_result(self) -> None:
        self.converted(self.host)
        if not self.settings.patience:
            return
        if missing := missing_speaker_encoder(self.host):
            self.host.notify(f"Early stopping goes by held-out mel error. {missing}")
        else:
            self._scorer = Scorer(self.host, self.sources, self.dataset)

    def _index(self, speaker: int) -> Tensor:
        """From whole clips, evenly chosen."""
        own = [clip for clip in self.training_sequence.clips if clip.speaker == speaker]
        fraction = min(self.max_index_size * CONTENT_STRIDE / sum(clip.frames for clip in own), 1.0)
        rows = torch.cat(
            [self.training_sequence.load(clip).content for n, clip in enumerate(own) if n * fraction % 1 < fraction]
        )
        frames = self._standardised(rows[None], torch.tensor([speaker]))[0]
        # It cannot be cancelled, since saving after a cancel needs it.
        return pooled(frames).half()

    def result(self, name: str) -> Voice:
        if not self._indexes:
            self._indexes = [self._index(speaker) for speaker in range(len(self._speakers))]
        indexes = self._indexes
        profiles = tuple(
            Profile(PitchRange(*speaker.pitch) if speaker.pitch else None, len(index))
            for speaker, index in zip(self._speakers, indexes, strict=True)
        )
        names = self.dataset.speakers[: len(profiles)] or (name,)
        span = profiles[0].pitch_range
        several = profiles if len(profiles) > 1 else ()
        info = VoiceInfo(
            name,
            self.inputs,
            names,
            self.search,
            span,
            self.settings.note,
            several,
            self.retrieval,
            close_matches=self.close_matches,
        )
        index = torch.cat(indexes) if self.inputs.content else None
        return Voice(
            info, frozen_copy(self.synthesizer), index, self._moments.mean(0) if self.inputs.standardised else None
        )
