"""The input as the encoders expect it: mono at 16 kHz, without rumble, and mirrored beyond its ends."""

import copy
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from ..audio.level import peak
from ..audio.sound import Samples, Sound
from ..audio.stream import SoundStream, resampled
from ..core.devices import to_device
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.progress import Progress
from ..core.tiling import excerpts, tiles
from ..features.filters import mirrored, without_rumble
from ..features.streams import ANALYSIS_HOP, ANALYSIS_RATE
from ..runtime.shapes import block_frames
from .scratch import IN_MEMORY, Scratch

_PEAK = 0.95
_TILE = 30 * ANALYSIS_RATE
# The high-pass forgets far sooner.
_FILTER_CONTEXT = ANALYSIS_RATE // 2
_MIN_SECONDS = 0.05


def check_convertible(stream: SoundStream, label: str) -> None:
    if stream.length < _MIN_SECONDS * stream.rate:
        raise MenuraError(
            f"{label} is only {stream.length} samples long, too short to hold a sound of speech. "
            f"Give at least {_MIN_SECONDS} s."
        )


class Source:
    """It is filtered once, on the device, and `gain` has brought its peak under full scale. If it `is_one_block`, it
    stays there with all that is computed from it. Otherwise that waits on the CPU, in its `scratch`."""

    def __init__(
        self, host: Host | None, stream: SoundStream, scratch: Scratch = IN_MEMORY, label: str = "The audio"
    ) -> None:
        check_convertible(stream, label)
        self.stream, self.scratch, reading = stream, scratch, host and Progress(host, "Reading")
        self._device = host.device if host else torch.device("cpu")
        self.length = stream.length_at(ANALYSIS_RATE)
        block = block_frames(self._device) * ANALYSIS_HOP
        self.is_one_block = self.length <= block and scratch.folder is None
        # Centred first, because resampling would turn an offset into a click at each end.
        mono = stream.centred_mono(lambda done: reading.update(done, label) if reading else None)
        mono = resampled(mono, stream.rate, ANALYSIS_RATE, self.length)
        laid = tiles(range(self.length), max(block, _TILE), _FILTER_CONTEXT)
        filtered, highest = scratch.spool(), _PEAK
        for tile, samples in zip(laid, excerpts(mono, laid), strict=True):
            highest = max(highest, peak(samples))
            audio = without_rumble(to_device(torch.from_numpy(samples), self._device), ANALYSIS_RATE)[tile.kept()]
            filtered.append(audio.cpu().numpy())
        self.gain = _PEAK / highest
        self._samples = filtered.view(gain=self.gain)
        self._on_device = audio * self.gain if self.is_one_block else None

    def part(self, name: str, blocks: Iterable[Samples] | None) -> "Source":
        """The same with a scratch of its own, and with other samples if those are given."""
        part = copy.copy(self)
        part.scratch = self.scratch.part(name)
        if blocks is not None:
            part._samples, part._on_device = part.scratch.spool(blocks), None
        return part

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, span: slice) -> Samples:
        return self._samples[span]

    def read(self, start: int, stop: int) -> Samples:
        return mirrored(lambda first, last: torch.from_numpy(self[first:last]), self.length, start, stop).numpy()

    def on_device(self, start: int, stop: int) -> Tensor:
        """As `read`."""
        if not self.is_one_block:
            return to_device(torch.from_numpy(self.read(start, stop)), self._device)
        if self._on_device is None:
            self._on_device = to_device(torch.from_numpy(self[:]), self._device)
        whole = self._on_device
        return mirrored(lambda first, last: whole[first:last], self.length, start, stop)

    def blocks(self, margin: int = 0) -> Iterator[Samples]:
        """With `margin` mirrored samples at each end. All but the last hold a whole number of frames."""
        end = self.length + margin
        return (self.read(start, min(start + _TILE, end)) for start in range(-margin, end, _TILE))


def analysis_audio(sound: Sound) -> Samples:
    return Source(None, SoundStream.of(sound))[:]
