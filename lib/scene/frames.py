"""Running the scene network over a recording of any length, and what its scores mean."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ..audio.level import SILENT_PEAK
from ..audio.sound import FRAME_RATE
from ..audio.stream import Signal
from ..core.devices import full_precision, inferring, to_device
from ..core.errors import require
from ..core.host import Host
from ..core.progress import Advance
from ..core.tensor_files import read_tensors
from ..core.weights import load_network
from ..runtime.shapes import block_frames
from .network import CELL, HOP, SceneNetwork, spectrum_of

WEIGHTS = Path(__file__).with_name("scene.safetensors")
RATE = 16_000
# Scores come 50 times a second.
SCORE_RATE = 50
SCORE_HOP = RATE // SCORE_RATE
# Whole seconds are whole samples at every rate. The context covers the network's reach.
TILE_SECONDS, CONTEXT_SECONDS = 40, 4

Flags = NDArray[np.bool_]

# A voice is a stretch over the first probability, with this many frames over the second.
_MAYBE_VOICE, _SURELY_VOICE, _SURE_FRAMES = 0.3, 0.75, 5
_LISTENED_FRAMES = 3 * SCORE_RATE


@runtime_checkable
class _Placed(Protocol):
    """A Signal that may be on the device already."""

    def on_device(self, start: int, stop: int) -> Tensor: ...


def _outputs(host: Host, spectrum: Tensor, masks: bool) -> tuple[Tensor, ...]:
    fault = f"{WEIGHTS} is damaged: {{}}. Install Menura again."
    network = host.resident(
        "scene", "the scene network", lambda: load_network(SceneNetwork, read_tensors(WEIGHTS)[0], fault)
    )
    real, imaginary = torch.view_as_real(spectrum).unbind(-1)
    power = functional.pad(real * real + imaginary * imaginary, (0, 0, 0, -len(spectrum) % CELL))
    with inferring(), full_precision(host.device):
        return tuple(output.to(spectrum.device) for output in network(power[None].to(host.device), masks))


def run_network(host: Host, spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """Complex [frames, bins] to its scores [frames / 2, 5] and its mask."""
    scores, mask = _outputs(host, spectrum, masks=True)
    return scores[0], mask[0, : len(spectrum)]


def second_blocks(
    length: int, device: torch.device, channels: int = 1, rate: int = RATE
) -> list[list[tuple[slice, slice]]]:
    """Runs of tiles that go to the device together. A tile is the samples to compute, and which of those to keep."""
    size, context = TILE_SECONDS * rate, CONTEXT_SECONDS * rate
    laid = [
        (
            slice(max(start - context, 0), min(start + size + context, length)),
            slice(min(start, context), min(start, context) + size),
        )
        for start in range(0, length, size)
    ]
    count = max(math.ceil(block_frames(device) / FRAME_RATE / TILE_SECONDS / channels), 1)
    return [laid[start : start + count] for start in range(0, len(laid), count)]


def runs(flags: Flags) -> list[slice]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return [slice(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]


def widened(flags: Flags, frames: int) -> Flags:
    return require("scipy.ndimage").maximum_filter1d(flags, 2 * frames + 1)


def moving_mean(values: np.ndarray, frames: int) -> np.ndarray:
    return require("scipy.ndimage").uniform_filter1d(values.astype(np.float64), frames)


def frame_powers(samples: np.ndarray) -> np.ndarray:
    """Of mono audio at 16 kHz, for each frame of the scores."""
    return np.square(np.pad(samples, (0, -len(samples) % SCORE_HOP))).reshape(-1, SCORE_HOP).mean(1)


def frames_within(start: int, stop: int, rate: int, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """The frames that samples [start, stop) touch, and where among those samples each begins. The last of the `frames`
    takes all that follows it."""
    first, last = (min(sample * SCORE_RATE // rate, frames - 1) for sample in (start, stop - 1))
    touched = np.arange(first, last + 1)
    return touched, (-(-touched * rate // SCORE_RATE) - start).clip(0)


def listen(host: Host, tile: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Mono audio at 16 kHz to the values of its Scores, and its spectrum and mask, which are [2 · frames, bins].
    All are on the device."""
    power, spectrum = _power_and_spectrum(tile)
    scores, mask = _outputs(host, spectrum, masks=True)
    return _values(scores[0], power), spectrum, mask[0, : len(spectrum)]


def score_values(host: Host, tile: Tensor) -> Tensor:
    """As `listen`, without the spectrum and the mask."""
    power, spectrum = _power_and_spectrum(tile)
    (scores,) = _outputs(host, spectrum, masks=False)
    return _values(scores[0], power)


def _power_and_spectrum(audio: Tensor) -> tuple[Tensor, Tensor]:
    samples = functional.pad(audio, (0, -len(audio) % SCORE_HOP))
    return samples.view(-1, SCORE_HOP).square().mean(1), spectrum_of(samples)[: len(samples) // HOP]


def _values(scores: Tensor, power: Tensor) -> Tensor:
    return torch.column_stack([scores[: len(power), :3].sigmoid(), 10 * scores[: len(power), 3:], power])


def _values_of_block(host: Host, audio: Signal, block: Sequence[tuple[slice, slice]]) -> NDArray[np.float32]:
    start, stop, parts = block[0][0].start, block[-1][0].stop, []
    if isinstance(audio, _Placed):
        samples = audio.on_device(start, stop)
    else:
        samples = to_device(torch.tensor(audio[start:stop]), host.device)
    for span, kept in block:
        values = score_values(host, samples[span.start - start : span.stop - start])
        parts.append(values[kept.start // SCORE_HOP : kept.stop // SCORE_HOP])
    return torch.cat(parts).cpu().numpy()


@dataclass(frozen=True)
class Scores:
    """`values` is [frames, 6]: the network's five scores, and each frame's power. The last frame may be partial."""

    values: NDArray[np.float32]

    @classmethod
    def of(cls, host: Host, audio: Signal, advance: Advance) -> "Scores":
        """Of mono audio at 16 kHz."""
        parts = []
        for block in second_blocks(len(audio), host.device):
            advance(block[0][0].start / len(audio))
            parts.append(_values_of_block(host, audio, block))
        return cls(np.concatenate(parts))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def power(self) -> np.ndarray:
        return self.values[:, 5]

    @functools.cached_property
    def voice(self) -> Flags:
        """Speech, singing or whispering."""
        chance = moving_mean(self.values[:, 0], 5) * widened(self.power > SILENT_PEAK**2, 2)
        found = np.zeros(len(self), bool)
        for run in runs(chance > _MAYBE_VOICE):
            found[run] = (chance[run] > _SURELY_VOICE).sum() >= _SURE_FRAMES
        return found

    @property
    def sure_voice(self) -> Flags:
        return self.voice & (self.values[:, 0] > _SURELY_VOICE)

    @functools.cached_property
    def overlap(self) -> np.ndarray:
        """The probability that two people speak at once."""
        return moving_mean(self.values[:, 1], 15) * self.voice

    @functools.cached_property
    def music(self) -> np.ndarray:
        """The probability of music, alone or under a voice."""
        return moving_mean(self.values[:, 2], SCORE_RATE)

    @functools.cached_property
    def noise_db(self) -> np.ndarray:
        """All that is no voice, against the voice."""
        return self._around_voice(self.values[:, 3])

    @functools.cached_property
    def echo_db(self) -> np.ndarray:
        """What arrives over 50 ms late, against what arrives sooner."""
        return self._around_voice(self.values[:, 4])

    def _around_voice(self, values: np.ndarray) -> np.ndarray:
        """A mean over the voice nearby, carried on through the pauses. A grunt is too short to judge."""
        if not len(spoken := np.flatnonzero(self.voice)) or len(self) < SCORE_RATE // 2:
            return np.full(len(self), -np.inf)
        return np.interp(np.arange(len(self)), spoken, moving_mean(values[spoken], _LISTENED_FRAMES))
