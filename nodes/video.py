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

from ..lib.audio.read import TrackSettings
from ..lib.audio.sound import Sound
from ..lib.audio.write import MP3, at_nearest_rate
from ..lib.core.errors import MenuraError
from ..lib.core.files import replacing
from ..lib.core.progress import format_clock
from ..lib.jobs.video import WHOLE, note_length, picture_of, replace_sound, video_sound
from .host import ComfyHost, hosted, temporary_root
from .schema import CATEGORY, audio_from, widgets, with_notices
from .sounds import ANONYMOUS, LAYOUT, TRACK, sounds_from, start_of

# When Save Video encodes a video, it mixes any other number of channels down, or fails.
_ENCODED_CHANNELS = (1, 2, 6)
# Close to lossless for the eye.
_CRF = 16


@contextmanager
def _file_of(video: Any) -> Iterator[Path]:
    """Some nodes keep a video's file in memory, or make it when it is asked for."""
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


def _new_file() -> Path:
    """Save Video writes an MP4, and fails on a picture that it cannot copy into one."""
    return temporary_root() / f"{secrets.token_hex(8)}.mp4"


def _is_anonymous(host: ComfyHost, audio: dict[str, Any]) -> bool:
    """ComfyUI's own audio nodes drop our keys, so the nodes before this one are asked too."""
    ours = (node for node in host.nodes_before("audio") if node["class_type"].startswith("Menura"))
    return bool(audio.get(ANONYMOUS)) or any(node["inputs"].get("anonymous") is True for node in ours)


def _tensors_with(host: ComfyHost, video: Any, sound: Sound, anonymous: bool) -> Any:
    note_length(host, sound, video.get_duration())
    parts = replace(video.get_components(), audio=audio_from([at_nearest_rate(sound, MP3)]))
    if anonymous:
        parts = replace(parts, metadata=None)
    # Only a newer ComfyUI knows of colour spaces.
    colour = {"color_space": video.get_color_space()} if hasattr(video, "get_color_space") else {}
    return InputImpl.VideoFromComponents(parts, bit_depth=video.get_bit_depth(), **colour)


def _file_with(host: ComfyHost, video: Any, sound: Sound, audio: dict[str, Any], anonymous: bool) -> Any:
    window, written, layout = video.get_active_trim_window(), _new_file(), audio.get(LAYOUT, ())
    with _file_of(video) as path:
        size, lead = picture_of(path, window)
        # A cropped video's file is the whole frame, and only its size gives the crop away.
        is_cropped = tuple(video.get_dimensions()) != size
        if not is_cropped and (window == WHOLE or len(sound.samples) in _ENCODED_CHANNELS):
            replace_sound(host, path, written, sound, window, audio.get(TRACK), layout, anonymous)
            if window != WHOLE:
                host.notify("The video is trimmed, so Save Video will encode its picture again.")
            return InputImpl.VideoFromFile(str(written), start_time=window[0], duration=window[1])
    host.notify(f"The video is {'cropped' if is_cropped else 'trimmed'}, so its picture is encoded again.")
    rendered = _new_file()
    try:
        video.save_to(str(rendered), crf=_CRF)
        # What ComfyUI encodes starts with the first frame.
        sound = replace(sound, samples=sound.samples[:, round(lead * sound.rate) :])
        replace_sound(host, rendered, written, sound, layout=layout, anonymous=anonymous)
    finally:
        rendered.unlink(missing_ok=True)
    return InputImpl.VideoFromFile(str(written))


class MenuraVideoSound(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraVideoSound",
            display_name="Video Sound (Menura)",
            category=CATEGORY,
            search_aliases=["extract audio", "video to audio", "dubbing"],
            description="Gives a video's sound, without loading its pictures into memory.",
            inputs=[io.Video.Input("video", tooltip="From Load Video or Trim Video."), *widgets(TrackSettings)],
            outputs=[io.Audio.Output("audio", tooltip="From the video's beginning, so that Replace Sound is in sync.")],
            hidden=[io.Hidden.unique_id],
        )

    @classmethod
    def execute(cls, video: Any, **settings: Any) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            track = TrackSettings.of(settings).track
            if not isinstance(video, InputImpl.VideoFromComponents):
                with _file_of(video) as path:
                    sound, layout = video_sound(host, path, video.get_active_trim_window(), track)
                audio = audio_from([sound]) | {LAYOUT: layout, TRACK: track}
            elif not (audio := video.get_components().audio):
                raise MenuraError("The video has no sound track. Give one that has.")
            elif track not in (None, 1):
                raise MenuraError(f"The video has no sound track {track}, since it has 1. Set 'track' to 0.")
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
            if start := start_of(host, audio):
                host.notify(f"The sound is a preview, so it is put at {format_clock(start)}, after silence.")
                sound = replace(sound, samples=np.pad(sound.samples, ((0, 0), (round(start * sound.rate), 0))))
            anonymous = _is_anonymous(host, audio)
            if isinstance(video, InputImpl.VideoFromComponents) and len(sound.samples) in _ENCODED_CHANNELS:
                result = _tensors_with(host, video, sound, anonymous)
            else:
                result = _file_with(host, video, sound, audio, anonymous)
        return with_notices(host.notices, result)
