"""One recording to cleaned clips, remembered by its content."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from ..audio.bandwidth import measure_bandwidth
from ..audio.filters import high_pass
from ..audio.health import clipped_share, noise_floor, outline
from ..audio.level import SPEECH_RMS, limit_peak, speech_rms
from ..audio.slicing import MIN_CLIP_FRAMES, find_clips, quietest_cut
from ..audio.sound import FRAME_RATE, Samples, Sound
from ..core.errors import BrokenPackage, MenuraError
from ..core.files import read_json, short_digest, write_json
from ..core.progress import Advance
from .settings import PrepareSettings
from .sources import Source
from .store import Recording, clip_path, store_clip

# Raise this when the same file and settings would give other clips.
_REVISION = 2
# Shorter recordings are held out whole or not at all; longer ones each give their end.
_LONG_SECONDS = 60
_MIN_TAIL_SECONDS = 0.5
_SILENT_RMS = 1e-4
_PEAK = 0.98


class UnusableRecording(MenuraError):
    """A fault of one input file, which does not stop the others."""

    def __init__(self, kind: str, problem: str) -> None:
        super().__init__(problem)
        self.kind = kind


@dataclass(frozen=True)
class Health:
    """The file's whole length, and what audio/health.py measures of it."""

    seconds: float
    clipped: float
    noise_floor: float
    span_seconds: float
    outline: list[float]


def cut_recording(
    source: Source, digest: str, folder: Path, settings: PrepareSettings, advance: Advance, split: bool = False
) -> tuple[Recording, Health]:
    """`split` holds out the recording's end even if it is short."""
    memo = folder / "cuts" / f"{short_digest(_REVISION, digest, settings.held_out, settings.clip_seconds, split)}.json"
    if memo.is_file():
        stored = read_json(memo)
        recording = Recording.from_json(stored["recording"])
        if all(clip_path(folder, clip).is_file() for clip in recording.clips):
            return replace(recording, path=source.path), Health(**stored["health"])
    sound = _read(source, lambda share: advance(share / 2))
    samples, rate, clipped = _cleaned(sound, source.path), sound.rate, clipped_share(sound.samples)
    del sound
    spans = find_clips(samples, rate, settings.clip_seconds)
    if not spans:
        raise UnusableRecording("silence", f"{source.path} holds only silence or clicks. Leave it out.")
    parts = [(0, len(samples), False)]
    if split or len(samples) >= _LONG_SECONDS * rate:
        boundary = _boundary(samples, rate, spans, settings.held_out)
        parts = [(0, boundary, False), (boundary, len(samples), True)]
    clips = []
    for first, last, held_out in parts:
        part = samples[first:last]
        for span in find_clips(part, rate, settings.clip_seconds):
            advance((1 + (first + span.start) / len(samples)) / 2)
            clip = limit_peak(part[span], _PEAK)
            clips.append(store_clip(folder, clip, rate, (first + span.start) / rate, held_out))
    if not clips:
        raise UnusableRecording(
            "too short", f"{source.path} holds too little sound to train on. Add longer recordings."
        )
    recording = Recording(source.path, rate, measure_bandwidth(samples[spans[0].start :], rate), tuple(clips))
    health = Health(len(samples) / rate, clipped, round(noise_floor(samples, rate), 1), *outline(samples, rate))
    write_json(memo, {"recording": asdict(recording), "health": asdict(health)})
    return recording, health


def _read(source: Source, advance: Advance) -> Sound:
    try:
        return source.sound(advance)
    except MenuraError as error:
        # A missing package is no fault of the file, and would fail every other one too.
        if isinstance(error, BrokenPackage):
            raise
        raise UnusableRecording("unreadable", str(error)) from error


def _cleaned(sound: Sound, path: str) -> Samples:
    """Mono, without rumble, at one gain throughout, so that breaths stay quieter than speech."""
    if sound.length * FRAME_RATE < MIN_CLIP_FRAMES * sound.rate:
        shortest = MIN_CLIP_FRAMES / FRAME_RATE
        raise UnusableRecording("too short", f"{path} is shorter than {shortest} s. Leave it out.")
    samples = high_pass(sound.mono(), sound.rate)
    level = speech_rms(samples, sound.rate)
    if level < _SILENT_RMS:
        raise UnusableRecording("silence", f"{path} is silent. Record it again, or leave it out.")
    return samples * np.float32(SPEECH_RMS / level)


def _boundary(samples: Samples, rate: int, spans: list[slice], share: float) -> int:
    """A quiet sample with about `share` of the sound, not of the silence, after it."""
    seconds = np.array([span.stop - span.start for span in spans]) / rate
    tail = min(max(share * seconds.sum(), _MIN_TAIL_SECONDS), seconds.sum() / 3)
    from_here_on = seconds[::-1].cumsum()[::-1]
    index = np.flatnonzero(from_here_on >= tail)[-1]
    aim = spans[index].start / rate + from_here_on[index] - tail
    leeway = min(tail / 3, 3.0)
    return quietest_cut(samples, rate, max(aim - leeway, 0), aim + leeway)
