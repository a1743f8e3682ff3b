"""Converting a stream: it is cut into blocks of one size however it comes, and their results are crossfaded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..audio.filters import fit_length, resample, rumble_filter
from ..audio.level import HIGHEST_PEAK, limited, limiter_width
from ..audio.sound import FRAME_RATE, Samples
from ..core.devices import inferring
from ..core.errors import MenuraError, require
from ..core.host import Host
from ..core.settings import parse_settings
from ..features.streams import ANALYSIS_HOP, ANALYSIS_RATE, CONTENT_STRIDE
from ..pipeline.unused import tell_unused_by
from ..runtime.steps import Undisturbed
from ..voices.voice import Voice
from .pipeline import LivePipeline
from .settings import LiveSettings, live_specs
from .step import Steps
from .synthesis import BEFORE
from .timing import FRAME_MS, LOOK_AHEAD, PAST

# A block must be a whole number of samples.
_RATES = range(8_000, 192_001, FRAME_RATE // CONTENT_STRIDE)
LOUDEST_SAMPLE = 100


class LiveStream:
    """The result is made from features alone: no path leads from the input's samples to the output.

    block       the samples of one step
    look_ahead  the samples by which a step's result ends before its input does
    shift       the semitones that were last applied
    """

    def __init__(
        self,
        host: Host,
        voice: Voice,
        sample_rate: Any,
        settings: Mapping[str, Any],
        quiet: bool = False,
        undisturbed: Undisturbed | None = None,
    ) -> None:
        """Unless `quiet`, it names the settings that cannot have an effect."""
        if sample_rate not in _RATES:
            raise MenuraError(
                f"Live conversion cannot run at {sample_rate!r} Hz. Give a multiple of {_RATES.step} from "
                f"{_RATES.start} to {_RATES[-1]}, such as 44100 or 48000."
            )
        self.host, self.sample_rate, self.shift, self.undisturbed = host, int(sample_rate), 0.0, undisturbed
        chosen = LiveSettings.among(parse_settings(live_specs(), settings))
        self._frames = chosen.block // FRAME_MS if chosen.block else voice.network.live_frames
        self.block, self.look_ahead = self._samples(self._frames), self._samples(LOOK_AHEAD)
        with inferring():
            self._pipeline = LivePipeline(host, voice, dict(settings), None)
        if not quiet:
            tell_unused_by(self._pipeline)
        self._steps = Steps(host.device, self._frames, undisturbed)
        self._filter_state = np.zeros((len(rumble_filter(self.sample_rate)), 2))
        self._window = np.zeros(self._samples(PAST) + self.block + self.look_ahead, np.float32)
        self._waiting, self._ready = np.zeros(0, np.float32), np.zeros(self.block, np.float32)
        self._tail = np.zeros(self._samples(1), np.float32)
        self._fade = np.sin(np.linspace(0, np.pi / 2, len(self._tail), dtype=np.float32)) ** 2

    def _samples(self, frames: int) -> int:
        return frames * self.sample_rate // FRAME_RATE

    @property
    def latency(self) -> float:
        """The seconds by which `process` delays the sound."""
        return (self.block + self.look_ahead) / self.sample_rate

    @property
    def voice(self) -> Voice:
        return self._pipeline.chosen_voice

    @property
    def settings(self) -> dict[str, Any]:
        return {**self._pipeline.given, "block": self._frames * FRAME_MS}

    def change(self, voice: Voice | None, settings: Mapping[str, Any]) -> None:
        """From the next block on, also from another thread. The other settings stay, and so does everything if this
        one is refused."""
        if (block := parse_settings(live_specs(), settings).get("block")) and block != self._frames * FRAME_MS:
            raise MenuraError("'block' sets the delay, so it cannot change while converting. Stop, and start again.")
        with inferring():
            earlier = self._pipeline
            self._pipeline = LivePipeline(self.host, voice or self.voice, {**earlier.given, **settings}, earlier)

    def close(self) -> None:
        """Give back a GPU's graphs now. The rest goes with this object."""
        self._steps.restart()

    def process(self, block: ArrayLike) -> Samples:
        """Floats [samples] of any length to as many of the result, which is `latency` late."""
        samples = checked_samples(block)
        waiting, results = np.concatenate([self._waiting, samples]), [self._ready]
        whole = len(waiting) // self.block * self.block
        results += [self.step(waiting[start : start + self.block]) for start in range(0, whole, self.block)]
        result = np.concatenate(results)
        self._waiting, self._ready = waiting[whole:].copy(), result[len(samples) :].copy()
        return result[: len(samples)]

    def step(self, samples: Samples) -> Samples:
        """One whole block to one of the result, for a caller that collects the blocks itself."""
        pipeline, rate, frames = self._pipeline, self.sample_rate, PAST + self._frames + LOOK_AHEAD
        filtered, self._filter_state = require("scipy.signal").sosfilt(
            rumble_filter(rate), samples, zi=self._filter_state
        )
        self._window = np.concatenate([self._window[self.block :], filtered], dtype=np.float32)
        window = fit_length(resample(self._window, rate, ANALYSIS_RATE), frames * ANALYSIS_HOP)
        audio, self.shift = pipeline.checked(lambda: self._steps.convert(pipeline, window))
        audio = resample(audio, pipeline.voice.sample_rate, rate)
        audio = limited(audio, limiter_width(rate), HIGHEST_PEAK)[self._samples(BEFORE) :]
        fade = len(self._tail)
        if pipeline.inputs.tracker is None:
            audio = audio[_best_offset(self._tail, audio[: 2 * fade]) :]
        audio[:fade] = self._tail + (audio[:fade] - self._tail) * self._fade
        self._tail = audio[self.block : self.block + fade]
        return audio[: self.block]


def _best_offset(tail: Samples, audio: Samples) -> int:
    """Where `audio` is most like `tail`. A voice that takes no pitch has no phase that could be carried on."""
    energy = np.convolve(np.square(audio), np.ones(len(tail)), "valid")
    return int((np.correlate(audio, tail) / np.sqrt(energy + 1e-12)).argmax())


def checked_samples(block: ArrayLike) -> Samples:
    samples = np.asarray(block)
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise MenuraError(
            f"Give one channel of floats from -1 to 1, shaped [samples], not {samples.dtype} {list(samples.shape)}."
        )
    # This also catches NaN, which would stay in the running statistics for good.
    if not (np.abs(samples) <= LOUDEST_SAMPLE).all():
        raise MenuraError("The audio has samples that are NaN or far over full scale. Give floats from -1 to 1.")
    return samples.astype(np.float32)
