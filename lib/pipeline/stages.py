"""The stages of a conversion, from a source's pitch and content: make the prosody, retrieve, synthesize.

They take and give tensors on the device, read nothing back, and remember nothing but an overflow in fp16.
A driver cuts the audio into spans, and passes in what must be known of the whole source: it measures a file first,
and keeps running estimates of a live stream.
"""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ..audio.level import SILENT_PEAK, SPEECH_RMS, active_rms
from ..audio.write import FileFormat
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.settings import AUTO
from ..features.content import ContentEncoder, usual_precision
from ..features.pitch import PitchTracker
from ..features.pitch_edits import is_singing
from ..features.pitch_track import PitchTrack
from ..features.streams import CONTENT_STRIDE, energy_of, fill_unvoiced, noise_gate, standardise
from ..nn.excitation import starting_phases
from ..nn.source_filter import REFERENCE_HZ
from ..nn.synthesizer import Frames, Noise, Synthesizer, gaussian_noise
from ..runtime.few_rows import Product
from ..runtime.prepare import computing, default_precision, for_inference, graphs_of
from ..runtime.search import kept_scorers
from ..runtime.shapes import is_short
from ..scene.denoiser import Denoiser, find_denoiser
from ..voices.speakers import with_speaker
from ..voices.voice import Voice
from .formants import FORMANT_REACH, with_formants_shifted
from .held_notes import LEVEL_REACH, held_weight, levelled, steadied
from .retrieval import amount_by_closeness, blend, mean_of_neighbours, nearest_vectors
from .settings import ConvertSettings

Result = TypeVar("Result")
Measure = Tensor | float
# The voice's own content moments count as this many vectors (half a second), which steadies those of a short source.
PRIOR_VECTORS = 25


@dataclass(frozen=True)
class Prosody:
    """Each is [frames], or [batch, frames]. `held` is 1 within a held note, and `phase` is the excitation's before the
    frame. `power` is what the result's loudness follows, at the source's level. The others are as in Frames."""

    f0: Tensor
    voiced: Tensor
    energy: Tensor
    held: Tensor
    phase: Tensor
    power: Tensor

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Prosody":
        return Prosody(*map(function, vars(self).values()))

    def between(self, start: int, stop: int) -> "Prosody":
        return self.mapped(lambda values: values[..., start:stop])


def speech_gain(power: np.ndarray) -> float:
    """What brings frames of this power to the level that voices are trained at."""
    return SPEECH_RMS / max(active_rms(power), SILENT_PEAK)


class NotFinite(Exception):
    """`Pipeline.checked` answers it."""


def read_back(values: Tensor) -> Tensor:
    """To the CPU, which waits for the device. So this is where results are checked."""
    values = values.cpu()
    # The sum of values as small as ours is finite if they all are.
    if not values.sum().isfinite():
        raise NotFinite
    return values


class Pipeline:
    """One voice under one set of settings. A diffusion voice starts from the result of the `draft`, if there is one.
    `precision` is that of the analysis. What follows the network looks `reach` frames to each side."""

    def __init__(self, host: Host, voice: Voice, settings: ConvertSettings, draft: Voice | None = None) -> None:
        """Refuses what the voice cannot do. A mix of speakers becomes a voice of its own."""
        inputs = self.inputs = voice.info.inputs
        voice.network.check_converts(voice.name, draft is not None)
        if settings.shift:
            check_takes_pitch(voice)
        if draft:
            alike = replace(draft.info.inputs, tracker=inputs.tracker, gated=inputs.gated)
            if (draft.sample_rate, alike) != (voice.sample_rate, inputs):
                raise MenuraError(
                    f"The draft '{draft.name}' and '{voice.name}' differ in sample rate or encoder. "
                    "Train the draft on the same dataset with the same ones."
                )
        self.host, self.settings, self.draft = host, settings, draft
        self.voice, self.speaker = with_speaker(host, voice, settings.speaker)
        self.pitch_range = self.voice.pitch_range_of(self.speaker)
        # None takes each frame's matches by how close they are.
        self.retrieval = settings.retrieval
        if settings.retrieval is None and not voice.info.close_matches:
            self.retrieval = voice.info.retrieval
        self.reach = (LEVEL_REACH if inputs.energy else 0) + (FORMANT_REACH if settings.formant else 0)
        self.synthesis_precision = self.precision = settings.precision or default_precision(host)
        if settings.precision is None and self.precision == "fp32":
            self.precision = usual_precision(host.device, inputs)

    @functools.cached_property
    def encoders(self) -> list[ContentEncoder]:
        return [ContentEncoder(self.host, stream) for stream in self.inputs.content]

    @functools.cached_property
    def tracker(self) -> PitchTracker | None:
        return PitchTracker(self.host, self.settings.pitch or self.inputs.tracker) if self.inputs.tracker else None

    @functools.cached_property
    def denoiser(self) -> Denoiser | None:
        # The built-in mask is no stand-in here: it was measured, and saved no words.
        return find_denoiser(self.host, "noise stays in the source")

    def computing(self, precision: str) -> AbstractContextManager[object]:
        return computing(precision, self.host.device)

    def checked(self, work: Callable[[], Result]) -> Result:
        """Do work that reads results back. Where fp16 overflows, it is done again in fp32, as is all later work."""
        try:
            return work()
        except NotFinite:
            if self.synthesis_precision != "fp16":
                raise MenuraError(
                    f"The voice '{self.voice.name}' gave NaN or infinite samples. Its training failed; use another."
                ) from None
        self.precision = self.synthesis_precision = "fp32"
        self.host.notify(f"The voice '{self.voice.name}' overflows in fp16, so it was computed again in fp32.")
        return self.checked(work)

    def prosody(self, f0: Tensor, power: Tensor, gain: Measure, noise_floor: Measure, shift: Measure) -> Prosody:
        """From the source's pitch and its frames' power, [frames]. The `gain` brings it to the level that the voice was
        trained at, `noise_floor` is the power of its steady noise after that, and `shift` is in semitones."""
        at_level = power * gain**2
        energy = energy_of(noise_gate(at_level, f0 > 0, noise_floor) if self.inputs.gated else at_level)
        if self.inputs.gated:
            # The source's own loudness would bring its noise back in long pauses.
            power = (energy.exp() * (SPEECH_RMS / gain)).square()
        shifted = f0 * 2 ** (shift / 12)
        if self.inputs.pitch_filled:
            shifted = fill_unvoiced(shifted, self.pitch_range.median if self.pitch_range else REFERENCE_HZ)
        held = held_weight(f0, energy) if self.inputs.energy else torch.zeros_like(f0)
        return Prosody(shifted, (f0 > 0).float(), energy, held, starting_phases(shifted), power)

    def render(
        self, content: Tensor, prosody: Prosody, moments: Tensor | None, seeds: Sequence[int], wanted: range
    ) -> Tensor:
        """The last stages for a batch of tiles, each with its seed: the `wanted` frames, [batch, frames, hop]."""
        voice, device = self.voice.placed(self.host), self.host.device
        # A draft's weights could move from under the graph.
        graphs = graphs_of(voice.network) if is_short(*prosody.f0.shape) and not self.draft else None
        generators = [graphs.generator] if graphs else [torch.Generator(device) for _ in seeds]
        draws = [gaussian_noise(generator.manual_seed(seed)) for generator, seed in zip(generators, seeds, strict=True)]

        def noise(like: Tensor) -> Tensor:
            return torch.cat([draw(like[:1]) for draw in draws])

        def compute(content: Tensor, prosody: Prosody, moments: Tensor | None) -> Tensor:
            frames = self.retrieve(voice, content, prosody, moments)
            return self.synthesize(voice, frames, noise, wanted, prosody.between(wanted.start, wanted.stop))

        if graphs is None:
            return compute(content, prosody, moments)
        # The seed and the shift are in the inputs, and any other setting may be baked in.
        key = voice.key, replace(self.settings, seed=0, shift=0.0), self.speaker, self.synthesis_precision, wanted
        return graphs(key, compute, content, prosody, moments)

    def retrieve(self, voice: Voice, content: Tensor, prosody: Prosody, moments: Tensor | None) -> Frames:
        """What the placed `voice` is given, from content [batch, frames / 2, width]. `moments` [2, width] are the
        source's means of x and x², for a voice whose content is standardised."""
        vectors = content if moments is None else standardise(content, moments)
        content, index = vectors.repeat_interleave(CONTENT_STRIDE, 1), voice.index_of(self.speaker)
        if index is not None and self.retrieval != 0:
            queries, search = vectors.flatten(0, 1), voice.info.search
            # Distances are small differences of large numbers, but cosines can bear reduced precision.
            with self.computing(self.precision if search == "cosine" else "fp32"):
                nearest = nearest_vectors(queries, index, search, self.scorers(voice, index))
            neighbours = index[nearest]
            found = mean_of_neighbours(queries, neighbours, search)
            amount: Tensor | float | None = self.retrieval
            if amount is None:
                amount = amount_by_closeness(queries, neighbours).repeat_interleave(CONTENT_STRIDE).view_as(prosody.f0)
            # RVC WebUI protects the frames whose pitch is 0, so none in a voice that takes no pitch.
            protect = self.settings.protect if self.inputs.tracker else 0.0
            found = found.view_as(vectors).repeat_interleave(CONTENT_STRIDE, 1)
            content = blend(content, found, prosody.voiced, amount, protect)
        if self.inputs.energy:
            with self.computing("fp32"):
                content = steadied(content, prosody.held)
        speaker = torch.full((len(content),), self.speaker, device=content.device)
        return Frames(content, prosody.f0, prosody.voiced, prosody.energy, speaker, prosody.phase[:, 0])

    def scorers(self, voice: Voice, index: Tensor) -> list[Product] | None:
        return kept_scorers(voice, index, voice.info.search == "cosine")

    def network(self, voice: Voice) -> Synthesizer:
        return for_inference(voice.network)

    def synthesize(self, voice: Voice, frames: Frames, noise: Noise, wanted: range, heard: Prosody) -> Tensor:
        """The `wanted` frames as [batch, frames, hop], at the placed `voice`'s own level. `heard` is their prosody."""
        start = None
        with self.computing(self.synthesis_precision):
            if self.draft:
                start = for_inference(self.draft.placed(self.host).network)(frames, noise)
                voice = self.voice.placed(self.host)
            audio = self.network(voice).convert(frames, noise, wanted, self.settings, start)
        audio = audio.float().unflatten(1, (-1, voice.hop))
        if self.settings.formant:
            audio = with_formants_shifted(audio, frames.f0[:, wanted.start : wanted.stop], self.settings.formant)
        return levelled(audio, heard.energy, heard.held) if self.inputs.energy else audio

    def choose_shift(self, track: PitchTrack, power: np.ndarray | None = None) -> tuple[float, str]:
        """Semitones, and why. `power` is that of the source's frames."""
        settings, usual, f0 = self.settings, self.pitch_range, track.f0
        if settings.shift:
            return settings.shift, f"Pitch shifted by {settings.shift:+g} semitones."
        if self.inputs.tracker is None:
            return 0.0, "This voice takes no pitch."
        if settings.auto_shift == "off":
            return 0.0, "Pitch kept."
        if usual is None:
            return 0.0, (
                "Pitch kept: this voice does not record its range. If it sounds too low or high, load it with a "
                "'sample' of the voice, or set 'shift' to +12 from a man to a woman and -12 the other way."
            )
        if not f0.any():
            return 0.0, "Pitch kept: none was found in the audio."
        median = float(np.median(f0[f0 > 0]))
        semitones = 12 * math.log2(usual.median / median)
        if settings.auto_shift == "song" or (settings.auto_shift == AUTO and (track.tuned or is_singing(f0, power))):
            shift = 12 * round(semitones / 12)
            return float(shift), f"Pitch shifted by {shift:+d} semitones, as singing, to keep its key."
        return semitones, f"Pitch shifted by {semitones:+.1f} semitones, from {median:.0f} Hz into the voice's range."

    def output_rate(self, source_rate: int, form: FileFormat) -> int:
        if self.settings.output_rate is None:
            return form.nearest_rate(source_rate if form.keeps_rate else max(source_rate, self.voice.sample_rate))
        return source_rate if self.settings.output_rate == "input" else self.voice.sample_rate


def check_takes_pitch(voice: Voice) -> None:
    if voice.info.inputs.tracker is None:
        raise MenuraError(
            f"The voice '{voice.name}' was trained without pitch. Set 'shift' to 0, and give it no pitch track."
        )
