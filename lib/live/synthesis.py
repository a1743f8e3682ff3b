"""A live step's second half: the pipeline's later stages, on a sliding window.

Each window has the phase and the noise that the one before had where they overlap, so the two agree there.
"""

from itertools import count

import torch
from torch import Tensor

from ..audio.sound import FRAME_RATE
from ..core.devices import known_to_be_zero
from ..features.filters import moving_max, moving_mean, upsampled
from ..features.streams import CONTENT_STRIDE, is_speech, moments
from ..nn.streaming import History, RunningMean
from ..nn.synthesizer import Frames, Noise, gaussian_noise
from ..pipeline.held_notes import CONTENT_REACH
from ..pipeline.stages import PRIOR_VECTORS
from .analysis import Features
from .pipeline import LivePipeline
from .timing import AHEAD, PAST

# Rendered before and after the block: for the resampler, the crossfade and its alignment.
BEFORE, AFTER = 2, 3
_REMEMBERED_VECTORS = 30 * FRAME_RATE // CONTENT_STRIDE
_SHORT_FRAMES, _LONG_FRAMES = FRAME_RATE // 2, 20 * FRAME_RATE
_MOST_GAIN = 10.0
# The gate is open if any frame of a window is over it. The window runs from 200 ms ago to 30 ms ahead.
_GATE_FRAMES = 24
# How many frames back the window's middle is.
_GATE_DELAY = 8


class LiveSynthesis:
    """It serves any pipeline with the same `synthesis_key`."""

    def __init__(self, pipeline: LivePipeline, block: int, generator: torch.Generator) -> None:
        self.key, self._block, self._context = pipeline.synthesis_key, block, pipeline.voice.network.live_context
        device, width = pipeline.host.device, pipeline.inputs.width
        self._draw, self._drawn = gaussian_noise(generator.manual_seed(pipeline.settings.seed)), dict[int, Tensor]()
        self._moments = RunningMean((2, width), _REMEMBERED_VECTORS).to(device)
        self._short, self._long = (RunningMean((2,), span / block).to(device) for span in (_SHORT_FRAMES, _LONG_FRAMES))
        # Each frame's content, f0, voiced and energy.
        self._past, self._has_begun = History((self._context, width + 3), block).to(device), False
        self._phase, self._levelled = torch.zeros(1, device=device), ("", 0)

    def follow(self, pipeline: LivePipeline) -> None:
        """Before each step, and outside its graph. Another voice has another level of its own."""
        if self._levelled != (pipeline.voice.key, pipeline.speaker):
            self._levelled = pipeline.voice.key, pipeline.speaker
            self._short.weight.zero_()
            self._long.weight.zero_()

    def __call__(
        self, pipeline: LivePipeline, found: Features, gate_power: Tensor, gain: Tensor, floor: Tensor, shift: Tensor
    ) -> Tensor:
        """The block with BEFORE and AFTER frames, at the voice's rate and the source's level."""
        voice, block, context = pipeline.held[pipeline.voice], self._block, self._context
        prosody, prior = pipeline.prosody(found.f0, found.power, gain, floor, shift), voice.content_moments
        statistics = None if prior is None else self._content_moments(prior, found, prosody.energy)
        prosody = prosody.mapped(lambda values: values[None])
        start = PAST if known_to_be_zero(prosody.held[:, PAST:]) else PAST - CONTENT_REACH
        content = found.content[None, start // CONTENT_STRIDE :]
        frames = pipeline.retrieve(voice, content, prosody.between(start, len(found.f0)), statistics)

        frames = self._after_the_past(frames.between(PAST - start, None))
        wanted = range(context - BEFORE, context + block + AFTER)
        heard = prosody.between(PAST - BEFORE, PAST + block + AFTER)
        audio = pipeline.synthesize(voice, frames, self._noise(), wanted, heard)[0] / gain

        is_open = moving_mean(moving_max((found.power > gate_power).float(), _GATE_FRAMES), 3)
        gains = is_open[PAST - BEFORE - _GATE_DELAY :][: len(audio)]
        if amount := pipeline.settings.follow_loudness:
            gains = gains * self._loudness_gain(heard.power[0, BEFORE:], audio[BEFORE:], amount)
        return (audio * upsampled(gains, voice.hop)).flatten()

    def _content_moments(self, prior: Tensor, found: Features, energy: Tensor) -> Tensor:
        final, own = slice(PAST // CONTENT_STRIDE, (PAST + self._block) // CONTENT_STRIDE), self._moments
        counted = is_speech(energy)[final, None] & found.has_speech
        own.add(moments(found.content[final] * counted) / counted.sum().clamp_min(1), counted.sum())
        return (PRIOR_VECTORS * prior + own.weight * own.value) / (PRIOR_VECTORS + own.weight)

    def _after_the_past(self, new: Frames) -> Frames:
        rows = torch.cat([new.content, torch.stack([new.f0, new.voiced, new.energy], -1)], -1)[0]
        if not self._has_begun:
            self._past.rows.copy_(rows[:1])
            self._has_begun = True
        rows, phase = self._past.extended(rows)[None], self._phase.clone()
        f0, voiced, energy = rows[..., -3:].unbind(-1)
        self._phase.add_(f0[:, : self._block].sum() / FRAME_RATE).remainder_(1)
        return Frames(rows[..., :-3], f0, voiced, energy, new.speaker, phase)

    def _noise(self) -> Noise:
        """A draw whose last axis spans the window moves along with it, and a starting phase stays."""
        numbers, frames = count(), self._context + self._block + AHEAD

        def noise(like: Tensor) -> Tensor:
            number, length = next(numbers), like.shape[-1]
            if length % frames and length > 1:
                return self._draw(like)
            if (drawn := self._drawn.get(number)) is None or drawn.shape != like.shape:
                drawn = self._drawn[number] = self._draw(like)
            elif moved := length // frames * self._block:
                drawn.copy_(torch.cat([drawn[..., moved:], self._draw(like[..., :moved])], -1))
            return drawn

        return noise

    def _loudness_gain(self, source_power: Tensor, audio: Tensor, amount: float) -> Tensor:
        """As for a file: it follows from second to second by `amount`, and wholly in the long run."""
        powers = torch.stack([source_power.mean(), audio.square().mean()]) + 1e-12
        short, long = (torch.div(*mean.add(powers)).sqrt() for mean in (self._short, self._long))
        return (short**amount * long ** (1 - amount)).clamp_max(_MOST_GAIN)
