"""Nodes between ComfyUI's videos and their sound."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from comfy_api.latest import InputImpl, io

from ..lib.audio.write import MP3, at_nearest_rate
from ..lib.core.errors import MenuraError
from ..lib.core.files import replacing
from ..lib.core.progress import format_clock
from ..lib.jobs.video import WHOLE, note_length, replace_sound, video_sound
from .host import hosted, temporary_root
from .schema import CATEGORY, audio_from, with_notices
from .sounds import START, sounds_from


@contextmanager
def _file_of(video: Any) -> Iterator[Path]:
    """Some nodes keep a video's file in memory."""
    if isinstance(source := video.get_stream_source(), str | Path):
        yield Path(source)
        return
    path = temporary_root() / f"video-{secrets.token_hex(8)}"
    with replacing(path) as stream:
        shutil.copyfileobj(source, stream)
    try:
        yield path
    finally:
        path.unlink()


class MenuraVideoSound(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraVideoSound",
            display_name="Video Sound (Menura)",
            category=CATEGORY,
            search_aliases=["extract audio", "video to audio", "dubbing"],
            description="Gives a video's sound, without loading its pictures into memory.",
            inputs=[io.Video.Input("video", tooltip="From Load Video or Trim Video.")],
            outputs=[io.Audio.Output("audio", tooltip="From the video's beginning, so that Replace Sound is in sync.")],
            hidden=[io.Hidden.unique_id],
        )

    @classmethod
    def execute(cls, video: Any) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            if isinstance(video, InputImpl.VideoFromFile):
                with _file_of(video) as path:
                    audio = audio_from([video_sound(host, path, video.get_active_trim_window())])
            elif not (audio := video.get_components().audio):
                raise MenuraError("The video has no sound track. Give one that has.")
        return with_notices(host.notices, audio)


class MenuraReplaceSound(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraReplaceSound",
            display_name="Replace Sound (Menura)",
            category=CATEGORY,
            search_aliases=["add audio to video", "mux", "dubbing", "revoice"],
            description="Gives a video a new sound. Its picture is copied, and not encoded again.",
            inputs=[
                io.Video.Input("video", tooltip="The one that Video Sound was given."),
                io.Audio.Input("audio", tooltip="It starts with the video, and replaces all of its sound tracks."),
            ],
            outputs=[io.Video.Output("video", tooltip="For Save Video, with its format and codec at auto.")],
            hidden=[io.Hidden.unique_id],
        )

    @classmethod
    def execute(cls, video: Any, audio: dict[str, Any]) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            sound, *others = sounds_from(host, audio)
            if others:
                raise MenuraError("A video takes one sound, but the audio is a batch. Give one item.")
            if start := audio.get(START):
                host.notify(f"The sound is a preview, so it is put at {format_clock(start)}, after silence.")
                sound = replace(sound, samples=np.pad(sound.samples, ((0, 0), (round(start * sound.rate), 0))))
            if isinstance(video, InputImpl.VideoFromFile):
                window = video.get_active_trim_window()
                with _file_of(video) as path:
                    written = replace_sound(host, path, temporary_root() / secrets.token_hex(8), sound, window)
                if window != WHOLE:
                    host.notify("The video is trimmed, so Save Video will encode its picture again.")
                result = InputImpl.VideoFromFile(str(written), start_time=window[0], duration=window[1])
            else:
                note_length(host, sound, video.get_duration())
                parts = replace(video.get_components(), audio=audio_from([at_nearest_rate(sound, MP3)]))
                result = InputImpl.VideoFromComponents(parts, bit_depth=video.get_bit_depth())
        return with_notices(host.notices, result)
