"""Writing tracks with PyAV: encoded, or copied packet by packet."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

from ..core.errors import MenuraError, one_line, require
from .read import lenient_tags
from .sound import Samples

MP4_MUXERS = ("mp4", "mov")
# Those that both AAC and Opus take.
_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
_FRAME = 2**14
# LAME turns the sound down at the lower bit rates, which would miss a loudness target.
_LAME_GAINS = {160_000: 0.95, 192_000: 0.97, 224_000: 0.98, 256_000: 1.0}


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


def add_encoder(output: Any, codec: str, bit_rate: int, rate: int, channels: int, bits: int = 24) -> Any:
    """`bit_rate` is for each channel. `bits` count for FLAC and ALAC."""
    layout = _LAYOUTS[channels - 1] if channels <= len(_LAYOUTS) else f"{channels} channels"
    track = output.add_stream(codec, rate, layout=layout, bit_rate=bit_rate * channels, time_base=Fraction(1, rate))
    if codec in ("flac", "alac"):
        track.format = ("s16" if bits <= 16 else "s32") + "p" * (codec == "alac")
    elif codec == "libopus":
        # Left to choose, FFmpeg mixes up the channels of 5.0 and 6.1.
        track.format, track.codec_context.options = "flt", {"mapping_family": str(int(channels > 2))}
    return track


def encoded(track: Any, blocks: Iterable[Samples], start: int = 0) -> Iterator[Any]:
    """Packets. Each block is [channels, samples], or [samples] for the same in every channel."""
    av, layout, gain = require("av"), track.layout, 1.0
    if track.codec_context.name == "libmp3lame":
        # Under 32 kHz, MP3 has only the lower ones.
        gain /= float(np.interp(track.bit_rate * (track.rate >= 32_000), [*_LAME_GAINS], [*_LAME_GAINS.values()]))
    for block in blocks:
        block = np.broadcast_to(block, (layout.nb_channels, block.shape[-1]))
        for first in range(0, block.shape[1], _FRAME):
            # Interleaved, because PyAV mishandles planar frames of eight or more channels.
            part = np.ascontiguousarray(block[:, first : first + _FRAME].T * gain, np.float32)
            frame = av.AudioFrame.from_ndarray(part.reshape(1, -1), "flt", layout.name)
            frame.sample_rate, frame.time_base, frame.pts = track.rate, Fraction(1, track.rate), start
            start += len(part)
            yield from track.encode(frame)
    yield from track.encode(None)


def add_copy(output: Any, track: Any) -> Any:
    copy = output.add_stream_from_template(track, opaque=True)
    copy.disposition = track.disposition.value
    if track.time_base:
        copy.time_base = track.time_base
    if track.type == "video":
        if track.sample_aspect_ratio:
            copy.codec_context.sample_aspect_ratio = track.sample_aspect_ratio
        # The tag names ProRes's profile, and Apple's players take HEVC only as hvc1.
        if output.format.name in MP4_MUXERS and (name := track.codec_context.name) in ("hevc", "prores"):
            own = track.codec_context.codec_tag
            copy.codec_context.codec_tag = own if own.isalnum() else "hvc1" if name == "hevc" else "apcn"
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


def copied(container: Any, copies: dict[int, Any]) -> Iterator[Any]:
    """The packets of some tracks, by their index, each readdressed to its copy."""
    for packet in container.demux([container.streams[index] for index in copies]) if copies else ():
        # An empty one only marks the end. The first of a Matroska video have no decoding time, but are needed.
        if packet.size:
            packet.stream = copies[packet.stream.index]
            yield packet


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
