"""Writing a result like its source file: in its encoding, and with its tags, cover, chapters and picture."""

import heapq
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..core.errors import MenuraError, require
from ..core.files import Record, replacing
from . import tags
from .damage import wav_start
from .read import open_media
from .sound import Samples
from .stream import resampled
from .tags import Chapter, Contents, is_cover, lasting, pictures_of
from .tracks import MP4_MUXERS, add_copy, add_encoder, can_copy, copied, encoded, muxing, retimed, seconds_of
from .write import OPUS, FileFormat, encode_blocks, format_of

_PCM = {"u8": 8, "s8": 8, "s16": 16, "s24": 24, "s32": 32, "f32": 32, "f64": 64}
_LOSSLESS = ("flac", "alac", "wavpack", "ape", "wmalossless")
# The codecs that a source may keep in a container, besides that container's usual one.
_KEPT = {
    "OGG": ("opus",),
    "M4A": ("alac",),
    "M4B": ("alac",),
    "MP4": ("alac", "opus"),
    "MOV": ("alac", "pcm"),
    "MKV": ("alac", "flac", "opus", "pcm"),
}
_CODECS = {"libmp3lame": "mp3", "libopus": "opus", "VORBIS": "vorbis"}
# For each channel. A source's may be the mean of much silence, or that of a better encoder.
_LOWEST_BIT_RATE, _HIGHEST_BIT_RATE = 48_000, 250_000
# What an MP4 has a usual place for. Its other way to store tags takes any name, but no cover, and few players read it.
_MP4_TAGS = "title artist album album_artist composer date comment genre copyright description creation_time location"
_BROADCAST_TAGS = {
    "comment": "description",
    "encoded_by": "originator",
    "date": "origination_date",
    "creation_time": "origination_time",
}
# Some players ignore a track's start time, so a sound that starts late is led in by silence.
_LONGEST_LEAD_SECONDS = 10
_CHAPTER_LEEWAY_SECONDS = 0.1


@dataclass(frozen=True)
class Like:
    """How `target` will be written. Make it before the work, since it refuses what cannot be done.

    copies  the source's tracks that are copied, by index
    start   the time of the sound's first sample, on the source's clock
    origin  the time on that clock that becomes 0
    """

    source: Path
    target: Path
    form: FileFormat
    contents: Contents | None = None
    copies: tuple[int, ...] = ()
    has_picture: bool = False
    start: float = 0.0
    origin: float = 0.0
    remarks: tuple[str, ...] = ()

    @classmethod
    def of(cls, source: Path, target: Path) -> "Like":
        form = format_of(target, videos=True)
        with open_media(source) as container:
            sounds, pictures, remarks = container.streams.audio, pictures_of(container), []
            kept = pictures if form.is_video else []
            if not all(can_copy(form.muxer, track) for track in kept):
                raise MenuraError(
                    f"{form.container} cannot hold the picture of {source.name} as it is. Write a .mkv, or the "
                    "source's own kind of file."
                )
            others = [track for track in container.streams if kept and track.type in ("subtitle", "attachment")]
            copies = [*kept, *(track for track in others if can_copy(form.muxer, track))]
            if form.muxer in ("mp3", "flac", "mp4"):
                names = ("mjpeg", "png", "bmp")
                copies += [one for one in container.streams if is_cover(one) and one.codec_context.name in names]
            if sounds and sounds[0].codec_context:
                form, old = _fitted(form, container), sounds[0].codec_context.codec.canonical_name
                new = _CODECS.get(form.encoding, form.encoding)
                if form.bit_rate and old != new and source.suffix.lower() == target.suffix.lower():
                    remarks.append(f"Its sound is {new}, where the source's is {old}.")
            with source.open("rb") as stream:
                remarks += ["The ID3 tag in front of the source's WAV is not carried over."] * bool(wav_start(stream))
            if sounds[1:]:
                remarks.append(
                    f"Only the first of the source's {len(sounds)} sound tracks is used. The others are left out, "
                    "since they may hold the original voice."
                )
            start, begin = times_of(container) if pictures else (0.0, 0.0)
            found = Contents.of(container, bool(kept)), tuple(track.index for track in copies), bool(kept)
        return cls(source, target, replace(form, keeps_rate=True), *found, start, begin if kept else start, (*remarks,))

    def bare(self) -> "Like":
        """For a part of the sound, to which the source's chapters and picture do not fit."""
        return Like(self.source, self.target, self.form)

    def write(
        self, blocks: Iterable[Samples], rate: int, channels: int, length: int, record: Record | None = None
    ) -> list[str]:
        """Each block is [channels, samples], or [samples] for the same in every channel. A rate that the file cannot
        hold becomes the nearest that it can. Returns what to tell the user about the file."""
        form, held = self.form, self.form.nearest_rate(rate)
        form.check_holds(held, channels, "Write a .wav instead.")
        if held != rate:
            shaped = (np.broadcast_to(block, (channels, block.shape[-1])) for block in blocks)
            blocks = resampled(shaped, rate, held, length := round(length * held / rate), channels)
        contents, lost = self.contents, []
        with replacing(self.target, record) as stream:
            if contents and (contents.tags or self.has_picture or any(contents.counts.values())):
                self._mux(stream, contents, blocks, held, channels, length)
                with open_media(Path(stream.name)) as result:
                    lost = contents.missing_from(Contents.of(result, self.has_picture))
            else:
                encode_blocks(stream, blocks, form, held, channels, length)
        return [*self.remarks, *[f"Not carried over into {form.container}: {'; '.join(lost)}."] * bool(lost)]

    def _mux(
        self, stream: BinaryIO, contents: Contents, blocks: Iterable[Samples], rate: int, channels: int, length: int
    ) -> None:
        form = self.form
        with ExitStack() as stack:
            source = stack.enter_context(open_media(self.source))
            named = self._tags(source, contents, rate)
            output = stack.enter_context(muxing(stream, form.muxer, self._options(contents, rate)))
            copies = {track.index: add_copy(output, track) for track in pictures_of(source) if self.has_picture}
            if form.by_libsndfile:
                plain = stack.enter_context(tempfile.TemporaryFile(dir=self.target.parent))
                encode_blocks(plain, blocks, form, rate, channels, length)
                sound = stack.enter_context(open_media(self.target, plain))
                track = add_copy(output, sound.streams[0])
                packets = copied(sound, {0: track})
                packets = retimed(packets, length) if form.muxer == "ogg" else packets
            else:
                track = add_encoder(output, form.encoding, form.bit_rate, rate, channels, form.bits)
                packets = self._led_in(track, blocks)
            copies |= {index: add_copy(output, source.streams[index]) for index in self.copies if index not in copies}
            for index, copy in copies.items():
                copy.metadata.update(lasting(source.streams[index].metadata))
            if self.has_picture:
                track.disposition = require("av.stream").Disposition.default.value
                track.metadata.update(lasting(source.streams.audio[0].metadata) if source.streams.audio else {})
            output.metadata.update(named)
            self._describe(output, source, contents)
            output.start_encoding()
            for packet in heapq.merge(copied(source, copies), packets, key=seconds_of):
                output.mux(packet)

    def _led_in(self, track: Any, blocks: Iterable[Samples]) -> Iterator[Any]:
        start = round(self.start * track.rate) if self.has_picture else 0
        lead = min(max(start - round(self.origin * track.rate), 0), _LONGEST_LEAD_SECONDS * track.rate)
        return encoded(track, chain([np.zeros(lead, np.float32)], blocks), start - lead)

    def _options(self, contents: Contents, rate: int) -> dict[str, str]:
        muxer, options = self.form.muxer, self.form.options(rate)
        if self.has_picture:
            options["output_ts_offset"] = f"{-self.origin:.6f}"
            is_unusual = {name.lower() for name in contents.tags} - {*_MP4_TAGS.split()}
            if muxer in MP4_MUXERS and is_unusual and not contents.counts["cover picture"]:
                options["movflags"] += "+use_metadata_tags"
        elif muxer == "wav" and "time_reference" in contents.tags:
            options["write_bext"] = "1"
        return options

    def _tags(self, source: Any, contents: Contents, rate: int) -> dict[str, str]:
        """A tag that is not UTF-8 keeps its bytes in the same kind of file, and would be garbled in another."""
        is_same = self.form.muxer in source.format.name.split(",")
        named = {
            name if is_same else tags.plain_name(name): text
            for name, text in contents.tags.items()
            if is_same or (name + text).encode(errors="replace").decode() == name + text
        }
        # A broadcast WAV's place on the timeline, in samples.
        if (place := named.get("time_reference", "")).isdecimal():
            named["time_reference"] = str(int(place) * rate // source.streams.audio[0].rate)
            if self.form.muxer == "wav":
                named |= {own: named[name] for name, own in _BROADCAST_TAGS.items() if name in named}
        return named

    def _describe(self, output: Any, source: Any, contents: Contents) -> None:
        """Add the chapters, and the covers that are not tracks."""
        muxer, origin = self.form.muxer, self.origin
        chapters = [Chapter(max(one.start - origin, 0), one.end - origin, one.tags) for one in contents.chapters]
        if muxer in MP4_MUXERS and chapters and chapters[0].start > _CHAPTER_LEEWAY_SECONDS:
            # An MP4's first chapter always starts at 0.
            chapters.insert(0, Chapter(0, chapters[0].start, {"title": "Start"}))
        if muxer in ("flac", "ogg"):
            output.metadata.update(tags.chapter_comments(chapters))
        else:
            tags.set_chapters(output, chapters)
        covers = [track.index for track in source.streams if is_cover(track)]
        for number, index in enumerate(covers[:1] if muxer == "ogg" else covers if muxer == "matroska" else ()):
            with open_media(self.source) as again:
                mime, data = tags.cover_of(again, again.streams[index])
            if muxer == "ogg":
                output.metadata.update(tags.cover_comment(mime, data))
            else:
                name = f"cover{number or ''}.{mime.removeprefix('image/').replace('jpeg', 'jpg')}"
                output.add_attachment(source.streams[index].metadata.get("filename", name), mime, data)


def times_of(container: Any) -> tuple[float, float]:
    """On a video's own clock, in seconds: its first sample of sound, and its beginning. This reads from it."""
    begin = min((float((track.start_time or 0) * track.time_base) for track in pictures_of(container)), default=0.0)
    sounds = container.streams.audio
    for packet in container.demux(sounds[0]) if sounds and sounds[0].codec_context else ():
        # The track's own start time may lie before the samples that a decoder drops.
        with suppress(require("av").FFmpegError):
            for frame in packet.decode():
                start = begin if frame.time is None else frame.time
                return start, max(min(start, begin), 0.0)
    return begin, max(begin, 0.0)


def _fitted(form: FileFormat, container: Any) -> FileFormat:
    """With the source's codec, bit depth and bit rate, as far as it can hold them."""
    context = container.streams.audio[0].codec_context
    codec, channels = context.codec.canonical_name, max(context.channels, 1)
    pcm = codec.removeprefix("pcm_").removesuffix("le").removesuffix("be") if codec.startswith("pcm_") else ""
    is_short = codec in _LOSSLESS and context.format and context.format.bits <= 16
    bits, kept = _PCM.get(pcm, 16 if is_short or pcm in ("alaw", "mulaw") else 24), _KEPT.get(form.container, ())
    if form.muxer == "wav":
        special = {"f32": "FLOAT", "f64": "DOUBLE", "u8": "PCM_U8", "s8": "PCM_U8"}
        return replace(form, encoding=special.get(pcm, f"PCM_{bits}"))
    if form.muxer == "flac":
        return replace(form, encoding="PCM_16" if bits <= 16 else "PCM_24")
    if (pcm in _PCM and "pcm" in kept) or (codec in _LOSSLESS and codec in kept and (codec == "flac" or channels < 3)):
        encoding = f"pcm_{pcm if bits > 8 else 's16'}le" if pcm else codec
        return replace(form, encoding=encoding, bits=bits, bit_rate=0, rates=(*sorted({*form.rates, context.rate}),))
    if form.muxer == "mp3":
        form = replace(form, encoding="libmp3lame")
    elif codec == "opus" and codec in kept:
        form = replace(OPUS, container=form.container, muxer=form.muxer)
    own = context.bit_rate or (container.bit_rate if len(container.streams) == 1 else 0)
    if own and codec == _CODECS.get(form.encoding, form.encoding):
        lowest = min(_LOWEST_BIT_RATE, 2 * context.rate)
        return replace(form, bit_rate=min(max(own // channels, lowest), _HIGHEST_BIT_RATE))
    return form
