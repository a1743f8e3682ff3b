"""A video's sound, and the same video with another. Both count time from the video's beginning, or within a window."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..audio.layouts import Layout, layout_of, stereo_mix
from ..audio.like import Like, name_track, times_of
from ..audio.read import open_media, read_blocks, sound_track
from ..audio.sound import Sound
from ..audio.stream import excerpt
from ..audio.tags import pictures_of
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.progress import Progress

# A start on the video's own clock and a duration, in seconds. A duration of 0 runs to the end.
Window = tuple[float, float]
WHOLE = (0.0, 0.0)
_LENGTH_LEEWAY_SECONDS = 0.25
_NO_PICTURE = "The video has no picture. Give one that has, or save the sound with Save Audio."


def video_sound(host: Host, path: Path, window: Window = WHOLE, track: int | None = None) -> tuple[Sound, Layout]:
    """A sound track, led in by silence if it starts after the picture, and its loudspeakers."""
    with open_media(path) as container:
        if not container.streams.audio:
            raise MenuraError("The video has no sound track. Give one that has.")
        chosen = sound_track(container, track, "The video")
        if len(container.streams.audio) > 1:
            host.notify(f"This is {name_track(container, chosen)}. 'track' chooses another.")
        layout = layout_of(chosen) if chosen.codec_context else ()
        start, begin = times_of(container, chosen)
    first, last, progress = max(window[0], begin), sum(window) if window[1] else np.inf, Progress(host, "Reading")
    blocks = read_blocks(path, lambda done: progress.update(done, "its sound"), track)
    sound = excerpt(blocks, first - start, last - start)
    if not sound.length:
        raise MenuraError("This part of the video has no sound. Trim it otherwise.")
    for damage in sound.damage:
        host.notify(damage)
    lead = max(round((start - first) * sound.rate), 0)
    return Sound(np.pad(sound.samples, ((0, 0), (lead, 0))), sound.rate), layout


def picture_of(path: Path, window: Window = WHOLE) -> tuple[tuple[int, int], float]:
    """Its width and height as they are stored, and the seconds by which it starts after `video_sound` does."""
    with open_media(path) as container:
        pictures = [track for track in pictures_of(container) if track.codec_context]
        if not pictures:
            raise MenuraError(_NO_PICTURE)
        # ComfyUI measures the first track that has an image, even if that is a cover.
        context = container.streams.video[0].codec_context or pictures[0].codec_context
        start = float((pictures[0].start_time or 0) * pictures[0].time_base)
        _, begin = times_of(container, sound_track(container, None, path.name))
        return (context.width, context.height), max(start - max(window[0], begin), 0.0)


def note_length(host: Host, sound: Sound, seconds: float) -> None:
    """Of a sound for a video that lasts `seconds`."""
    if abs((own := sound.length / sound.rate) - seconds) > _LENGTH_LEEWAY_SECONDS:
        host.notify(f"The given sound lasts {own:.1f} s and the video {seconds:.1f} s. They start together.")


def replace_sound(
    host: Host,
    source: Path,
    target: Path,
    sound: Sound,
    window: Window = WHOLE,
    track: int | None = None,
    layout: Layout = (),
    anonymous: bool = False,
) -> None:
    """Nothing of the old sound stays, even outside the window. With a window, the video keeps its clock, so that the
    same window fits the result. `track` is the one whose place the sound takes, if the video has it. An
    `anonymous` one holds nothing but the picture and the sound."""
    sound.check("The audio")
    with open_media(source) as container:
        if not pictures_of(container):
            raise MenuraError(_NO_PICTURE)
        seconds = (container.duration or 0) / 1e6
        if track and track > len(container.streams.audio):
            track = None
    like = Like.of(source, target, track, refuses=False)
    if anonymous:
        like = like.anonymous()
    like, channels = replace(like, form=replace(like.form, layout=layout), source_channels=0), len(sound.samples)
    try:
        like.form.check_holds(like.form.nearest_rate(sound.rate), channels, "")
        like.form.file_layout(channels)
    except MenuraError:
        host.notify(f"An MP4 cannot hold these {channels} channels, so they are mixed to stereo.")
        sound = replace(sound, samples=stereo_mix(sound, layout))
    if window != WHOLE:
        seconds = min(window[1] or np.inf, like.origin + seconds - window[0]) if seconds else window[1]
    like = replace(like, start=max(window[0], like.origin), origin=like.origin if window == WHOLE else 0.0)
    if seconds:
        note_length(host, sound, seconds)
    progress = Progress(host, "Writing")
    blocks = (block.samples for block in sound.blocks(lambda done: progress.update(done, "the video")))
    for remark in like.write(blocks, sound.rate, len(sound.samples), sound.length):
        host.notify(remark)
