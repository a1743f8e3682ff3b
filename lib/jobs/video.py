"""A video's sound, and the same video with another. Both count time from the video's beginning, or within a window."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..audio.like import Like, times_of
from ..audio.read import open_media, read_blocks
from ..audio.sound import Sound
from ..audio.stream import excerpt
from ..audio.tags import pictures_of
from ..audio.tracks import can_copy
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.progress import Progress

# A start on the video's own clock and a duration, in seconds. A duration of 0 runs to the end.
Window = tuple[float, float]
WHOLE = (0.0, 0.0)
_LENGTH_LEEWAY_SECONDS = 0.25


def video_sound(host: Host, path: Path, window: Window = WHOLE) -> Sound:
    """Its first sound track, led in by silence if that starts after the picture."""
    with open_media(path) as container:
        tracks, (start, begin) = len(container.streams.audio), times_of(container)
    if not tracks:
        raise MenuraError("The video has no sound track. Give one that has.")
    if tracks > 1:
        host.notify(f"This is the first of the video's {tracks} sound tracks.")
    first, last, progress = max(window[0], begin), sum(window) if window[1] else np.inf, Progress(host, "Reading")
    sound = excerpt(read_blocks(path, lambda done: progress.update(done, "its sound")), first - start, last - start)
    if not sound.length:
        raise MenuraError("This part of the video has no sound. Trim it otherwise.")
    for damage in sound.damage:
        host.notify(damage)
    return Sound(np.pad(sound.samples, ((0, 0), (max(round((start - first) * sound.rate), 0), 0))), sound.rate)


def note_length(host: Host, sound: Sound, seconds: float) -> None:
    """Of a sound for a video that lasts `seconds`."""
    if abs((own := sound.length / sound.rate) - seconds) > _LENGTH_LEEWAY_SECONDS:
        host.notify(f"The sound lasts {own:.1f} s and the video {seconds:.1f} s. They start together.")


def replace_sound(host: Host, source: Path, stem: Path, sound: Sound, window: Window = WHOLE) -> Path:
    """Write `stem` as an MP4 if that can hold the picture. Nothing of the old sound stays, even outside the window.
    With a window, the video keeps its clock, so that the same window fits the result."""
    sound.check("The audio")
    with open_media(source) as container:
        if not (pictures := pictures_of(container)):
            raise MenuraError("The video has no picture. Give one that has, or save the sound with Save Audio.")
        fitting = (kind for kind in ("mp4", "mov") if all(can_copy(kind, track) for track in pictures))
        target, seconds = stem.with_suffix(f".{next(fitting, 'mkv')}"), (container.duration or 0) / 1e6
    like = Like.of(source, target)
    if window != WHOLE:
        seconds = min(window[1] or np.inf, like.origin + seconds - window[0]) if seconds else window[1]
    like = replace(like, start=max(window[0], like.origin), origin=like.origin if window == WHOLE else 0.0)
    if seconds:
        note_length(host, sound, seconds)
    progress = Progress(host, "Writing")
    blocks = (block.samples for block in sound.blocks(lambda done: progress.update(done, "the video")))
    for remark in like.write(blocks, sound.rate, len(sound.samples), sound.length):
        host.notify(remark)
    return target
