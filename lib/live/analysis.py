"""A live step's first half: the pitch and the content of its audio."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..core.devices import full_precision
from ..features.pitch import decode_salience
from ..features.streams import ANALYSIS_HOP, CONTENT_STRIDE
from ..nn.fcpe import STEP_CONTEXT, Fcpe, FcpeState
from ..nn.streaming import History
from ..nn.wav2vec2 import EncoderState, WaveformEncoder
from .pipeline import LivePipeline
from .timing import AHEAD, PAST

# Pauses hardly count, or a long one would become the norm and its noise would pass for speech.
_PAUSE_WEIGHT = 1e-4
# The frames before the block that a tracker reads.
_TRACKER_CONTEXT = 24
# FCPE keeps its state, and needs only a spectrum's window.
_FCPE_CONTEXT = 8


@dataclass(frozen=True)
class Features:
    """Of the PAST, the block and those AHEAD: `f0` and `power` are [frames], and `content` is [frames / 2, width].
    `has_speech` is one value, for the last two of these spans."""

    f0: Tensor
    power: Tensor
    content: Tensor
    has_speech: Tensor


class LiveAnalysis:
    """It serves any pipeline with the same `analysis_key`. A network that has no state reads the past again."""

    def __init__(self, pipeline: LivePipeline, block: int) -> None:
        self.key, self._count, self._tracker = pipeline.analysis_key, block + AHEAD, pipeline.tracker
        device, rows = pipeline.host.device, block // CONTENT_STRIDE
        self._encoders: list[tuple[Any, EncoderState | None]] = []
        for encoder in pipeline.encoders:
            network, state = pipeline.held[encoder.cache_name], None
            if network.can_stream:
                state = EncoderState(network.config, rows, AHEAD // CONTENT_STRIDE).to(device)
            self._encoders.append((network, state))
        self._pitch_network: Any = pipeline.held.get(self._tracker.cache_name) if self._tracker else None
        is_fcpe = self._pitch_network and isinstance(self._pitch_network.network, Fcpe)
        self._pitch_state = FcpeState(block).to(device) if is_fcpe else None
        self._f0 = History((PAST,), block).to(device)
        self._content = History((PAST // CONTENT_STRIDE, pipeline.inputs.width), rows).to(device)

    @property
    def stays_on_device(self) -> bool:
        """Transformers' WavLM computes its positions on the CPU, and some trackers run there."""
        if any(isinstance(network, WaveformEncoder) and not state for network, state in self._encoders):
            return False
        return self._tracker is None or self._tracker.has_network

    def __call__(self, window: Tensor, gain: Tensor, gate_power: Tensor) -> Features:
        """`window` is the step's audio at 16 kHz, and `gain` brings it to the level of speech."""
        power = window.view(-1, ANALYSIS_HOP)[: PAST + self._count].square().mean(1)
        has_speech = power[PAST:].max() > gate_power
        f0 = torch.where(has_speech, self._pitch(window * gain), 0)
        if self._tracker:
            has_speech = f0.any()
        weight, contents = torch.where(has_speech, 1.0, _PAUSE_WEIGHT), []
        for network, state in self._encoders:
            if state is None:
                contents.append(network(window[None])[0, PAST // CONTENT_STRIDE :][: self._count // CONTENT_STRIDE])
            else:
                contents.append(network.step(window[(PAST + AHEAD) * ANALYSIS_HOP :], state, weight))
        # A pitch that overflowed would be an index out of range. Passed on in the content, it is noticed at the end.
        content = torch.where(f0.sum().isfinite(), torch.cat(contents, 1), torch.nan)
        return Features(self._f0.extended(f0.nan_to_num()), power, self._content.extended(content), has_speech)

    def _pitch(self, window: Tensor) -> Tensor:
        """Hz [block + AHEAD]."""
        if self._tracker is None:
            return window.new_zeros(self._count)
        parts, context = self._pitch_network, _FCPE_CONTEXT if self._pitch_state else _TRACKER_CONTEXT
        audio = window[None, (PAST - context) * ANALYSIS_HOP :]
        if self._pitch_state is None:
            return self._tracker.track(parts, audio)[0, context:][: self._count]
        salience = parts.network.step(parts.mel(audio)[0].T[context - STEP_CONTEXT :], self._pitch_state)
        with full_precision(window.device):
            f0 = functional.pad(decode_salience(salience.float(), parts.cents, parts.threshold), (context, 0))
        return self._tracker.corrected(f0[None], audio)[0, context:][: self._count]
