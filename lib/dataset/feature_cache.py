"""Features of clips, computed once and kept in the dataset under the clip's own content hash."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..audio.sound import FRAME_RATE
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.progress import Progress
from ..core.tensor_files import read_rows, write_tensors
from ..features.content import ContentEncoder
from ..features.pitch import PitchTracker
from ..features.streams import ANALYSIS_RATE, CONTENT_STRIDE, Extractor, Inputs, frame_energy
from .store import Clip, Dataset

# An hour at 48 kHz. Of the other clips, each step reads only its own windows from disk.
MEMORY_BYTES = 2**30


@dataclass(frozen=True)
class ClipFeatures:
    """content [frames / 2, width] in float16; f0 (0 where unvoiced) and energy [frames]; audio [frames, hop]."""

    content: Tensor
    f0: Tensor
    energy: Tensor
    audio: Tensor

    def between(self, first: int, last: int) -> "ClipFeatures":
        rows, frames = slice(first // CONTENT_STRIDE, last // CONTENT_STRIDE), slice(first, last)
        return ClipFeatures(self.content[rows], self.f0[frames], self.energy[frames], self.audio[frames])


class FeatureCache:
    """The streams that `inputs` names, and the audio at `rate`, for any clip of a dataset."""

    def __init__(self, host: Host, dataset: Dataset, inputs: Inputs, rate: int) -> None:
        self._host, self._dataset, self._rate, self._width = host, dataset, rate, inputs.width
        self._encoders = [ContentEncoder(host, stream) for stream in inputs.content]
        self._tracker = PitchTracker(host, inputs.tracker) if inputs.tracker else None
        self._in_memory: dict[str, ClipFeatures] = {}
        self.bytes_held = 0

    def compute(self, clips: Sequence[Clip], first: float = 0.0) -> None:
        """One extractor at a time, so that a small GPU need not hold them all.

        Processes that begin at different shares, `first`, of the clips divide the work among them.
        """
        start = int(first * len(clips))
        clips = [*clips[start:], *clips[:start]]
        if self._tracker:
            self._compute("Tracking pitch", self._tracker, clips, torch.float32)
        for encoder in self._encoders:
            self._compute("Encoding content", encoder, clips, torch.float16)

    def _compute(self, title: str, extractor: Extractor, clips: Sequence[Clip], dtype: torch.dtype) -> None:
        missing = [clip for clip in clips if not self._path(extractor.cache_name, clip).is_file()]
        progress = Progress(self._host, title)
        done, total = 0, sum(clip.frames for clip in missing)
        for number, clip in enumerate(missing, 1):
            progress.update(done / total, f"clip {number} of {len(missing)}")
            done += clip.frames
            if self._path(extractor.cache_name, clip).is_file():
                continue
            values = extractor(self._dataset.read(clip, ANALYSIS_RATE)).to(dtype)
            if not values.isfinite().all():
                raise MenuraError(f"{title} gave NaN or infinite values. Choose another encoder or tracker.")
            write_tensors(self._path(extractor.cache_name, clip), {"values": values})

    def _path(self, name: str, clip: Clip) -> Path:
        return self._dataset.folder / "features" / name / f"{clip.id}.safetensors"

    def _read(self, name: str, clip: Clip, rows: slice) -> dict[str, Tensor]:
        path = self._path(name, clip)
        try:
            return read_rows(path, rows)
        except MenuraError as error:
            raise MenuraError(f"The cached file {path} is damaged. Delete it, and it will be made again.") from error

    def pitch(self, clip: Clip, frames: slice = slice(None)) -> Tensor:
        if self._tracker is None:
            return torch.zeros(clip.frames)[frames]
        return self._read(self._tracker.cache_name, clip, frames)["values"]

    def load(self, clip: Clip, first: int = 0, last: int | None = None) -> ClipFeatures:
        """Frames [first, last), both even. Clips stay in memory until it is full; none is ever put out,
        since batches are drawn at random and no clip is likelier to come again than another."""
        last = clip.frames if last is None else last
        size = clip.frames * (self._width + 4 * (2 + self._rate // FRAME_RATE))
        if clip.id not in self._in_memory and self.bytes_held + size <= MEMORY_BYTES:
            self._in_memory[clip.id] = self._assemble(clip, 0, clip.frames, self._sound(clip))
            self.bytes_held += size
        if held := self._in_memory.get(clip.id):
            return held.between(first, last)
        name = f"sound-{self._rate}"
        if not self._path(name, clip).is_file():
            write_tensors(self._path(name, clip), self._sound(clip))
        return self._assemble(clip, first, last, self._read(name, clip, slice(first, last)))

    def _sound(self, clip: Clip) -> dict[str, Tensor]:
        return {
            "energy": frame_energy(self._dataset.read(clip, ANALYSIS_RATE)),
            "audio": torch.from_numpy(self._dataset.read(clip, self._rate)).view(clip.frames, -1),
        }

    def _assemble(self, clip: Clip, first: int, last: int, sound: dict[str, Tensor]) -> ClipFeatures:
        rows = slice(first // CONTENT_STRIDE, last // CONTENT_STRIDE)
        content = torch.cat([self._read(encoder.cache_name, clip, rows)["values"] for encoder in self._encoders], 1)
        return ClipFeatures(content, self.pitch(clip, slice(first, last)), **sound)
