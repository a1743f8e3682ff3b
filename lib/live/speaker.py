"""Running estimates of what the file driver measures over a whole source."""

import numpy as np
import torch

from ..audio.sound import FRAME_RATE
from ..features.pitch_track import PitchTrack
from ..features.streams import local_noise_floor
from ..pipeline.stages import Pipeline, speech_gain

_LEVEL_FRAMES, _FLOOR_FRAMES = 10 * FRAME_RATE, 5 * FRAME_RATE
# Of voiced frames. After them, the automatic shift holds.
_SETTLING_FRAMES = 250
_RECHOOSE_GROWTH = 1.2


class Speaker:
    """What is known of the person at the microphone. It outlives a change of voice."""

    def __init__(self, block: int) -> None:
        self._gain, self.is_settled, self._block = 1.0, False, block
        self._spoken, self._recent = np.zeros(0), np.zeros(1)
        self._pitch = self._ahead = np.zeros(0, np.float32)
        # The last shift, and the pipeline and the number of voiced frames that it was chosen for.
        self._chosen_for: Pipeline | None = None
        self._shift, self._chosen_at = 0.0, 0

    def update(self, pipeline: Pipeline, power: np.ndarray, f0: np.ndarray, has_speech: np.ndarray) -> None:
        """`power` is that of a block's frames, and `f0` also has the frames ahead. `has_speech` is one value."""
        self._recent = np.concatenate([self._recent, power])[-_FLOOR_FRAMES:]
        if f0[: self._block].any() if pipeline.tracker else has_speech:
            self._spoken = np.concatenate([self._spoken, power])[-_LEVEL_FRAMES:]
            self._gain = speech_gain(self._spoken)
        if not self.is_settled:
            final, self._ahead = np.split(f0, [self._block])
            if final.any():
                self._pitch = np.concatenate([self._pitch, final])
            if np.count_nonzero(self._pitch) >= _SETTLING_FRAMES:
                self.is_settled, self._chosen_for = True, None

    def gain(self, pipeline: Pipeline) -> float:
        return self._gain if pipeline.inputs.energy else 1.0

    def noise_floor(self, pipeline: Pipeline) -> float:
        power = torch.from_numpy(self._recent * self.gain(pipeline) ** 2)
        return float(local_noise_floor(power)[-1]) if pipeline.inputs.gated else 0.0

    def shift(self, pipeline: Pipeline) -> float:
        """Telling song from speech is slow, so it is chosen anew only when much more of the pitch is known."""
        known = self._pitch if len(self._pitch) else self._ahead
        count = int(np.count_nonzero(known))
        if self._chosen_for is not pipeline or count > _RECHOOSE_GROWTH * self._chosen_at:
            self._shift = pipeline.choose_shift(PitchTrack(known))[0]
            self._chosen_for, self._chosen_at = pipeline, count
        return self._shift
