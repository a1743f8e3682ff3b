"""Writing tracks with PyAV: encoded, or copied packet by packet."""

import io
import itertools
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

from ..core.errors import MenuraError, one_line, require
from .layouts import Layout, channel_mask
from .read import lenient_tags
from .sound import Samples

MP4_MUXERS = ("mp4", "mov")
_PLAIN_LAYOUTS = {1: "mono", 2: "stereo"}
_USUAL_TAGS = {"hevc": "hvc1", "prores": "apcn"}
_FRAME = 2**14
# LAME turns the sound down at the lower bit rates, which would miss a loudness target.
_LAME_GAINS = {160_000: 0.95, 192_000: 0.97, 224_000: 0.98, 256_000: 1.0}
# LAME's delay and the decoder's, in samples.
_MP3_DELAY = 576 + 529
# The version of its libavcodec.
_FFMPEG_9 = (63,)
# A clock that goes back by this much has started again, as in recordings that were joined.
_RESTART_SECONDS = 1


@contextmanager
def muxing(stream: BinaryIO, muxer: str, options: dict[str, str]) -> Iterator[Any]:
    """Into the file of `stream`, by its name: an MP4 is read again, to move its index to the front."""
    av = require("av")
    try:
        with av.open(f"file:{stream.name}", "w", muxer, container_options=options, **lenient_tags()) as output:
            yield output
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        reason = error.strerror or one_line(error)
        raise MenuraError(f"The result could not be written ({reason}). Write a .wav, or a video as .mkv.") from error


def add_encoder(
    output: Any, codec: str, bit_rate: int, rate: int, channels: int, bits: int = 24, layout: Layout = ()
) -> Any:
    """`bit_rate` is for each channel. `bits` count for FLAC and ALAC."""
    name = hex(channel_mask(layout)) if layout else _PLAIN_LAYOUTS.get(channels, f"{channels} channels")
    track = output.add_stream(codec, rate, layout=name, bit_rate=bit_rate * channels, time_base=Fraction(1, rate))
    context = track.codec_context
    if codec in ("flac", "alac"):
        packed = "s16" if bits <= 16 else "s32"
        context.format = f"{packed}p" if codec == "alac" else packed
    elif codec == "libopus":
        # Left to choose, FFmpeg mixes up the channels of 5.0 and 6.1.
        context.format, context.options = "flt", {"mapping_family": str(int(channels > 2))}
    return track


def encoded(track: Any, blocks: Iterable[Samples], start: int = 0) -> Iterator[Any]:
    """Packets. Each block is [channels, samples], or [samples] for the same in every channel."""
    context = track.codec_context
    if context.name != "libmp3lame":
        return _encoded(track, blocks, start, 1.0)
    # Under 32 kHz, MP3 has only the lower ones.
    bit_rate = context.bit_rate if context.rate >= 32_000 else 0
    gain = np.interp(bit_rate, [*_LAME_GAINS], [*_LAME_GAINS.values()])
    encode = _mp3_without_flush if require("av").library_versions["libavcodec"] >= _FFMPEG_9 else _encoded
    return encode(track, blocks, start, 1 / float(gain))


def _encoded(track: Any, blocks: Iterable[Samples], start: int, gain: float) -> Iterator[Any]:
    av, layout, rate = require("av"), track.codec_context.layout, track.codec_context.rate
    for block in blocks:
        block = np.broadcast_to(block, (layout.nb_channels, block.shape[-1]))
        for first in range(0, block.shape[1], _FRAME):
            # Interleaved, because PyAV mishandles planar frames of eight or more channels.
            part = np.ascontiguousarray(block[:, first : first + _FRAME].T * gain, np.float32)
            frame = av.AudioFrame.from_ndarray(part.reshape(1, -1), "flt", layout.name)
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), start
            start += len(part)
            yield from track.encode(frame)
    yield from track.encode(None)


def _mp3_without_flush(track: Any, blocks: Iterable[Samples], start: int, gain: float) -> Iterator[Any]:
    """Silence pushes the last frames out, and the samples to skip at both ends are declared here.

    LAME 4.1 holds back 50 frames of stereo, which overflow FFmpeg's buffer at a flush. And under 32 kHz, where the
    delay outlasts one packet, FFmpeg 9's muxer declares only a part of it.
    """
    length = 0

    def with_silence() -> Iterator[Samples]:
        nonlocal length
        for block in blocks:
            length += block.shape[-1]
            yield block
        yield from itertools.repeat(np.zeros(_FRAME, np.float32))

    for number, packet in enumerate(_encoded(track, with_silence(), start, gain)):
        if number == 0:
            skip = packet.get_sidedata("skip_samples")
        padding = (number + 1) * track.codec_context.frame_size - _MP3_DELAY - length
        if number == 0 or padding >= 0:
            skip.update(struct.pack("<IIxx", 0 if number else _MP3_DELAY, max(padding, 0)))
            packet.set_sidedata(skip)
        if padding >= 0:
            packet.duration -= padding
            yield packet
            return
        yield packet


def add_copy(output: Any, track: Any) -> Any:
    copy = output.add_stream_from_template(track, opaque=True)
    copy.disposition = track.disposition.value
    if track.time_base:
        copy.time_base = track.time_base
    if track.type == "video":
        if track.sample_aspect_ratio:
            copy.codec_context.sample_aspect_ratio = track.sample_aspect_ratio
        # The tag names ProRes's profile, and Apple's players take HEVC only as hvc1.
        if output.format.name in MP4_MUXERS and track.codec_context.name in _USUAL_TAGS:
            own = track.codec_context.codec_tag
            copy.codec_context.codec_tag = own if own.isalnum() else _USUAL_TAGS[track.codec_context.name]
    return copy


def can_copy(muxer: str, track: Any) -> bool:
    """By trying: FFmpeg's own lists of what a container takes are incomplete."""
    av = require("av")
    if track.codec_context is None:
        return track.type == "attachment" and muxer == "matroska"
    with suppress(av.FFmpegError, ValueError), av.open(io.BytesIO(), "w", muxer) as output:
        add_copy(output, track)
        output.start_encoding()
        return True
    return False


def copied(container: Any, copies: dict[int, Any], ranges: Mapping[int, range] | None = None) -> Iterator[Any]:
    """The packets of some tracks, by their index, each readdressed to its copy. `ranges` limit those of a picture."""
    clocks, counts = {index: _Clock() for index in copies}, Counter[int]()
    for packet in container.demux([container.streams[index] for index in copies]) if copies else ():
        # An empty one only marks the end. The first of a Matroska video have no decoding time, but are needed.
        if not packet.size:
            continue
        index, kind = packet.stream.index, packet.stream.type
        counts[index] += 1
        if ranges and index in ranges and counts[index] - 1 not in ranges[index]:
            continue
        if kind == "subtitle" and packet.is_discard:
            continue
        if kind == "video" and packet.dts is not None:
            clocks[index].keep_rising(packet)
        packet.stream = copies[index]
        yield packet


class _Clock:
    """Muxers want each decoding time to be later than the last. Recorders repeat some."""

    def __init__(self) -> None:
        self._last: int | None = None
        self._shift = 0

    def keep_rising(self, packet: Any) -> None:
        time = packet.dts + self._shift
        if self._last is not None and time <= self._last:
            if (self._last - time) * packet.time_base < _RESTART_SECONDS:
                time = self._last + 1
            else:
                time = self._last + (packet.duration or 1)
                self._shift = time - packet.dts
        if packet.pts is not None:
            packet.pts = max(packet.pts + self._shift, time)
        if not packet.duration and self._last is not None:
            # An MP4 hides a last frame that has none.
            packet.duration = time - self._last
        packet.dts = self._last = time


def retimed(packets: Iterator[Any], length: int) -> Iterator[Any]:
    """Vorbis of `length` samples. FFmpeg misplaces the packets of an Ogg with one page, which would cut its end."""
    last = next(packets)
    late = last.pts + last.duration
    last.pts = last.dts = last.pts - late
    for packet in packets:
        yield last
        last, packet.pts, packet.dts = packet, packet.pts - late, packet.dts - late
    last.duration = length - last.pts
    yield last


def seconds_of(packet: Any) -> float:
    """When it is decoded."""
    return float("-inf") if packet.dts is None else float(packet.dts * packet.time_base)
