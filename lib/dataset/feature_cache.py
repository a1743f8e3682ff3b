"""Features of clips, computed once and kept in the dataset under the clip's own content hash."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..core.errors import MenuraError
from ..core.host import Host
from ..core.progress import Progress
from ..core.tensor_files import read_tensors, write_tensors
from ..features.content import ContentEncoder
from ..features.pitch import PitchTracker
from ..features.streams import ANALYSIS_RATE, Extractor, Inputs, frame_energy
from .store import Clip, Dataset

# About 2 GB if every clip is 10 s long at 40 kHz.
_CLIPS_IN_MEMORY = 1024


@dataclass(frozen=True)
class ClipFeatures:
    """content [frames / 2, width] in float16; f0 (0 where unvoiced) and energy [frames]; audio [frames, hop]."""

    content: Tensor
    f0: Tensor
    energy: Tensor
    audio: Tensor


class FeatureCache:
    """The streams that `inputs` names, and the audio at `rate`, for any clip of a dataset."""

    def __init__(self, host: Host, dataset: Dataset, inputs: Inputs, rate: int) -> None:
        self._host, self._dataset, self._rate = host, dataset, rate
        self._encoders = [ContentEncoder(host, stream) for stream in inputs.content]
        self._tracker = PitchTracker(host, inputs.tracker) if inputs.tracker else None
        self.load = functools.lru_cache(_CLIPS_IN_MEMORY)(self._load)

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
        missing = [clip for clip in clips if not self._path(extractor, clip).is_file()]
        progress = Progress(self._host, title)
        done, total = 0, sum(clip.frames for clip in missing)
        for number, clip in enumerate(missing, 1):
            progress.update(done / total, f"clip {number} of {len(missing)}")
            done += clip.frames
            if self._path(extractor, clip).is_file():
                continue
            values = extractor(self._dataset.read(clip, ANALYSIS_RATE)).to(dtype)
            if not values.isfinite().all():
                raise MenuraError(f"{title} gave NaN or infinite values. Choose another encoder or tracker.")
            write_tensors(self._path(extractor, clip), {"values": values})

    def _path(self, extractor: Extractor, clip: Clip) -> Path:
        return self._dataset.folder / "features" / extractor.cache_name / f"{clip.id}.safetensors"

    def _read(self, extractor: Extractor, clip: Clip) -> Tensor:
        path = self._path(extractor, clip)
        try:
            return read_tensors(path)[0]["values"]
        except (MenuraError, OSError) as error:
            raise MenuraError(f"The cached file {path} is damaged. Delete it, and it will be made again.") from error

    def pitch(self, clip: Clip) -> Tensor:
        return self._read(self._tracker, clip) if self._tracker else torch.zeros(clip.frames)

    def _load(self, clip: Clip) -> ClipFeatures:
        return ClipFeatures(
            content=torch.cat([self._read(encoder, clip) for encoder in self._encoders], dim=1),
            f0=self.pitch(clip),
            energy=frame_energy(self._dataset.read(clip, ANALYSIS_RATE)),
            audio=torch.from_numpy(self._dataset.read(clip, self._rate)).view(clip.frames, -1),
        )
