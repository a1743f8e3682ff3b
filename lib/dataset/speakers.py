"""What a voice must know of each speaker's training clips."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.host import Host
from ..core.progress import tracked
from ..features.streams import moments, speech_rows
from .tape import Tape


@dataclass(frozen=True)
class SpeakerStatistics:
    """`pitch` is the 5th, 50th and 95th percentile in Hz, if any frame is voiced; `moments` [2, width] are
    the means of the content and of its square."""

    pitch: tuple[float, ...] | None
    moments: Tensor


def measure_speakers(host: Host, tape: Tape, count: int, width: int) -> list[SpeakerStatistics]:
    pitches: list[list[Tensor]] = [[torch.zeros(0)] for _ in range(count)]
    sums, rows = torch.zeros(count, 2, width), [0] * count
    for clip in tracked(host, "Reading features", tape.clips):
        features = tape.load(clip)
        pitches[clip.speaker].append(features.f0[features.f0 > 0])
        speech = speech_rows(features.content, features.energy)
        sums[clip.speaker] += moments(speech)
        rows[clip.speaker] += len(speech)
    return [
        SpeakerStatistics(tuple(np.percentile(f0, (5, 50, 95)).tolist()) if len(f0) else None, total / max(number, 1))
        for f0, total, number in zip((torch.cat(parts).numpy() for parts in pitches), sums, rows, strict=True)
    ]
