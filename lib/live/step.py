"""One step on the device: its audio goes up once, passes both halves, and comes back once if the speaker is known."""

from dataclasses import replace
from functools import partial

import torch

from ..audio.sound import Samples
from ..core.devices import CPU, moved_together, to_device
from ..pipeline.stages import NotFinite, read_back
from ..runtime.steps import OwnStream, RepeatedStep, Undisturbed
from .analysis import LiveAnalysis
from .pipeline import LivePipeline
from .speaker import Speaker
from .synthesis import LiveSynthesis
from .timing import PAST


class Steps:
    """All that a stream remembers of its features. Only the thread that converts may use it."""

    def __init__(self, device: torch.device, block: int, undisturbed: Undisturbed | None) -> None:
        self._device, self._block, self._speaker, self._stream = device, block, Speaker(block), OwnStream(device)
        self._analyse, self._synthesize = RepeatedStep(device, undisturbed), RepeatedStep(device, undisturbed)
        self._analysis: LiveAnalysis | None = None
        self._synthesis: LiveSynthesis | None = None

    def convert(self, pipeline: LivePipeline, window: Samples) -> tuple[Samples, float]:
        """From the step's audio at 16 kHz, what LiveSynthesis gives, and the shift that it has."""
        try:
            with self._stream.entered():
                return self._convert(pipeline, window)
        except NotFinite:
            # It would stay in the running statistics for good.
            self.restart()
            raise

    def restart(self) -> None:
        with self._stream.entered():
            self._analyse.clear()
            self._synthesize.clear()
        self._analysis = self._synthesis = None

    def _convert(self, pipeline: LivePipeline, window: Samples) -> tuple[Samples, float]:
        if self._analysis is None or self._analysis.key != pipeline.analysis_key:
            self._analysis = LiveAnalysis(pipeline, self._block)
        if self._synthesis is None or self._synthesis.key != pipeline.synthesis_key:
            self._synthesis = LiveSynthesis(pipeline, self._block, self._synthesize.generator)
        speaker, scalar = self._speaker, partial(torch.full, (), device=self._device)
        audio, gate_power = to_device(torch.from_numpy(window), self._device), scalar(pipeline.gate_power)

        key = (self._analysis, pipeline.precision) if self._analysis.stays_on_device else None
        with pipeline.computing(pipeline.precision):
            found = self._analyse(key, self._analysis, audio, scalar(speaker.gain(pipeline)), gate_power)
        heard = found.power[PAST : PAST + self._block], found.f0[PAST:], found.has_speech.float()
        # Until the speaker is known, each block counts for its own level and shift. That takes a second wait.
        if is_early := pipeline.tracker is not None and not speaker.is_settled:
            speaker.update(pipeline, *_read_back(*heard))

        self._synthesis.follow(pipeline)
        shift, voice = speaker.shift(pipeline), pipeline.held[pipeline.voice]
        measures = map(scalar, (speaker.gain(pipeline), speaker.noise_floor(pipeline), shift))
        # The shift and the gate are in tensors, and any other setting may be baked in.
        baked = self._synthesis, voice, replace(pipeline.settings, shift=0.0), pipeline.synthesis_precision
        audio = self._synthesize(baked, partial(self._synthesis, pipeline), found, gate_power, *measures)
        result, *measured = _read_back(audio, *heard)
        if not is_early:
            speaker.update(pipeline, *measured)
        return result, shift


def _read_back(*tensors: torch.Tensor) -> list[Samples]:
    return [read_back(one).numpy() for one in moved_together(tensors, CPU)]
