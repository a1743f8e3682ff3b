"""Writing a result like its source file: in its encoding, and with its tags, cover, chapters and picture."""

import heapq
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..core.errors import MenuraError, require
from ..core.files import Record, replacing
from . import id3, riff, tags
from .damage import wav_start
from .layouts import USUAL, layout_of, places_in, rearranged
from .picture import add_encoded, packets_to_copy
from .read import open_media, sound_track
from .sound import Samples
from .stream import resampled
from .tags import Chapter, Contents, is_cover, is_font, lasting, pictures_of
from .tracks import MP4_MUXERS, add_copy, can_copy, copied, encoded, muxing, retimed, seconds_of
from .write import OPUS, FileFormat, add_sound, encode_blocks, format_of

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
_FFMPEG_PCM = {
    "PCM_U8": "u8",
    "PCM_16": "s16le",
    "PCM_24": "s24le",
    "PCM_32": "s32le",
    "FLOAT": "f32le",
    "DOUBLE": "f64le",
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
_NAMED_ATTACHMENTS = 3


@dataclass(frozen=True)
class Like:
    """How `target` will be written. Make it before the work, since it refuses what cannot be done.

    track    the number of the source's sound track, if one was chosen
    copies   the source's tracks that are copied, by index
    ranges   the packets of a copied picture, where an edit list leaves some out
    encodes  the source's pictures that are encoded again
    start    the time of the sound's first sample, on the source's clock
    origin   the time on that clock that becomes 0
    """

    source: Path
    target: Path
    form: FileFormat
    track: int | None = None
    contents: Contents | None = None
    copies: tuple[int, ...] = ()
    ranges: dict[int, range] = field(default_factory=dict)
    encodes: tuple[int, ...] = ()
    has_picture: bool = False
    source_rate: int = 0
    source_channels: int = 0
    start: float = 0.0
    origin: float = 0.0
    remarks: tuple[str, ...] = ()
    is_anonymous: bool = False

    @classmethod
    def of(cls, source: Path, target: Path, track: int | None = None, refuses: bool = True) -> "Like":
        """Unless it `refuses`, a picture that the target cannot hold is encoded again, and any layout passes."""
        form = replace(format_of(target, videos=True), keeps_rate=True)
        with open_media(source) as container:
            sound, pictures = sound_track(container, track, source.name), pictures_of(container)
            has_picture = form.is_video and bool(pictures)
            like = cls(source, target, form, track, Contents.of(container, has_picture), has_picture=has_picture)
            like = like._with_tracks(container, refuses)
            if sound is not None and sound.codec_context:
                like = like._with_sound(container, sound)
            if refuses and like.source_channels <= form.max_channels:
                like.form.file_layout(like.source_channels)
            if pictures:
                start, begin = times_of(container, sound)
                like = replace(like, start=start, origin=begin if has_picture else start)
            return like._saying(*_left_out(source, container, sound))

    def _saying(self, *remarks: str) -> "Like":
        return replace(self, remarks=(*self.remarks, *remarks))

    def _with_tracks(self, container: Any, refuses: bool) -> "Like":
        """Of the attachments, only fonts are copied. Any other may hold the original voice."""
        form, copies, ranges, reasons = self.form, [], {}, {}
        for track in pictures_of(container) if self.has_picture else ():
            if not can_copy(form.muxer, track):
                if refuses or not track.codec_context:
                    raise MenuraError(
                        f"{form.container} cannot hold the picture of {self.source.name} as it is. Write a .mkv, or "
                        "the source's own kind of file."
                    )
                reasons[track.index] = f"{form.container} cannot hold {track.codec_context.codec.canonical_name}"
            elif "mp4" in container.format.name:
                with open_media(self.source) as again:
                    packets = packets_to_copy(again, again.streams[track.index], form.muxer)
                if packets is None:
                    reasons[track.index] = "a copy would show what was trimmed away"
                else:
                    ranges[track.index] = packets
            if track.index not in reasons:
                copies.append(track)
        if self.has_picture:
            others = [track for track in container.streams if track.type == "subtitle" or is_font(track)]
            copies += [track for track in others if can_copy(form.muxer, track)]
        if form.muxer in ("mp3", "flac", "mp4"):
            names = ("mjpeg", "png", "bmp")
            copies += [one for one in container.streams if is_cover(one) and one.codec_context.name in names]
        like = replace(self, copies=tuple(track.index for track in copies), ranges=ranges, encodes=tuple(reasons))
        return like._saying(*(f"The picture is encoded again, since {why}." for why in dict.fromkeys(reasons.values())))

    def _with_sound(self, container: Any, sound: Any) -> "Like":
        context, form = sound.codec_context, _with_layout(_fitted(self.form, container, sound), sound)
        like = replace(self, form=form, source_rate=context.rate, source_channels=context.channels)
        old, new = context.codec.canonical_name, _CODECS.get(form.encoding, form.encoding)
        if form.bit_rate and old != new and self.source.suffix.lower() == self.target.suffix.lower():
            return like._saying(f"Its sound is {new}, where the source's is {old}.")
        return like

    def preview(self, start: float) -> "Like":
        """For the sound from `start` on, to which the source's chapters and picture do not fit. Its one tag tells
        `preview_start` where it belongs."""
        comment = tags.PREVIEW_COMMENT.format(start + (preview_start(self.source) or 0))
        contents = self.contents and Contents({"comment": comment}, [], dict.fromkeys(self.contents.counts, 0), "")
        channels = self.source_channels
        return Like(self.source, self.target, self.form, None, contents, source_channels=channels, is_anonymous=True)

    def anonymous(self) -> "Like":
        """With nothing but the picture and the sound: tags, covers, chapters and subtitles may all name someone."""
        with open_media(self.source) as container:
            pictures = {track.index for track in pictures_of(container)}
        contents = self.contents and replace(
            self.contents, tags={}, chapters=[], counts=dict.fromkeys(self.contents.counts, 0)
        )
        copies = tuple(index for index in self.copies if index in pictures)
        like = replace(self, contents=contents if self.has_picture else None, copies=copies, is_anonymous=True)
        return like._saying("The source's tags, cover, chapters, subtitles and attachments are left out.")

    def write(
        self, blocks: Iterable[Samples], rate: int, channels: int, length: int, record: Record | None = None
    ) -> list[str]:
        """Each block is [channels, samples], or [samples] for the same in every channel. A rate that the file cannot
        hold becomes the nearest that it can. Returns what to tell the user about the file."""
        form, held, remarks = self.form, self.form.nearest_rate(rate), list(self.remarks)
        form.check_holds(held, channels, "Write a .wav instead.")
        if held != rate:
            shaped = (np.broadcast_to(block, (channels, block.shape[-1])) for block in blocks)
            length = round(length * held / rate)
            blocks = resampled(shaped, rate, held, length, channels)
        if self.source_channels > form.max_channels:
            remarks.append(f"{form.container} cannot hold {self.source_channels} channels, so they are mixed down.")
        if len(form.layout) == channels and (layout := form.file_layout(channels)) != form.layout:
            if len(layout) > channels:
                remarks.append(
                    f"{form.container} has no layout for these {channels} loudspeakers, so it has {len(layout)} "
                    "channels, and the further ones are silent."
                )
            blocks, channels = rearranged(blocks, form.layout, layout), len(layout)
            form = replace(form, layout=layout)
        with replacing(self.target, record) as stream:
            if self.contents:
                lost = replace(self, form=form)._write_whole(stream, self.contents, blocks, held, channels, length)
                if lost:
                    remarks.append(f"Not carried over into {form.container}: {'; '.join(lost)}.")
            else:
                encode_blocks(stream, blocks, form, held, channels, length)
        return remarks

    def _write_whole(
        self, stream: BinaryIO, contents: Contents, blocks: Iterable[Samples], rate: int, channels: int, length: int
    ) -> list[str]:
        """With all that the source holds beside its sound. Returns what of that is lost."""
        muxer, draft = self.form.muxer, Path(stream.name)
        chunks = [] if self.is_anonymous else riff.further_chunks(self.source)
        tag = id3.Tag.of(self.source) if contents.demuxer in ("mp3", "aac") else None
        has_contents = bool(contents.tags or self.has_picture or any(contents.counts.values()))
        if tag:
            several = {name: text for name, text in tag.several_values().items() if name in contents.tags}
            contents = replace(contents, tags=contents.tags | several)
        if tag and tag.frames and muxer == "mp3":
            room = {"metadata_header_padding": str(len(tag.encoded_frames()))}
            encode_blocks(stream, blocks, self.form, rate, channels, length, room)
            tag.write_over(draft)
        elif has_contents:
            self._mux(stream, contents, blocks, rate, channels, length)
            if muxer == "mp3" and (written := id3.Tag.of(draft)):
                written.with_own_frames().write_over(draft)
        else:
            encode_blocks(stream, blocks, self.form, rate, channels, length)
        stream.flush()
        if chunks and muxer == "wav":
            riff.append_chunks(draft, chunks, self.source_rate, rate)
        lost = riff.lost_chunks(chunks, muxer == "wav") + (tag.lost_frames(muxer == "mp3") if tag else [])
        if not has_contents:
            return lost
        with open_media(draft) as result:
            return contents.missing_from(Contents.of(result, self.has_picture)) + lost

    def _mux(
        self, stream: BinaryIO, contents: Contents, blocks: Iterable[Samples], rate: int, channels: int, length: int
    ) -> None:
        form = self.form
        with ExitStack() as stack:
            source = stack.enter_context(open_media(self.source))
            named = self._tags(source, contents, rate)
            output = stack.enter_context(muxing(stream, form.muxer, self._options(contents, rate)))
            copies, encodings = {}, []
            for picture in pictures_of(source) if self.has_picture else ():
                if picture.index in self.encodes:
                    again = stack.enter_context(open_media(self.source))
                    track, packets = add_encoded(output, again, again.streams[picture.index])
                    track.metadata.update(self._track_tags(picture))
                    encodings.append(packets)
                else:
                    copies[picture.index] = add_copy(output, picture)
            if form.by_libsndfile:
                plain = stack.enter_context(tempfile.TemporaryFile(dir=self.target.parent))
                encode_blocks(plain, blocks, form, rate, channels, length)
                sound = stack.enter_context(open_media(self.target, plain))
                track = add_copy(output, sound.streams[0])
                packets = copied(sound, {0: track})
                packets = retimed(packets, length) if form.muxer == "ogg" else packets
            else:
                track = add_sound(output, form, rate, channels)
                packets = self._led_in(track, blocks, rate)
            copies |= {index: add_copy(output, source.streams[index]) for index in self.copies if index not in copies}
            for index, copy in copies.items():
                copy.metadata.update(self._track_tags(source.streams[index]))
            if self.has_picture:
                track.disposition = require("av.stream").Disposition.default.value
                if (old := sound_track(source, self.track, self.source.name)) is not None:
                    track.metadata.update(self._track_tags(old))
            output.metadata.update(named)
            if not self.is_anonymous:
                self._describe(output, source, contents)
            output.start_encoding()
            for packet in heapq.merge(copied(source, copies, self.ranges), *encodings, packets, key=seconds_of):
                output.mux(packet)

    def _track_tags(self, track: Any) -> dict[str, str]:
        return {} if self.is_anonymous else lasting(track.metadata)

    def _led_in(self, track: Any, blocks: Iterable[Samples], rate: int) -> Iterator[Any]:
        start = round(self.start * rate) if self.has_picture else 0
        lead = min(max(start - round(self.origin * rate), 0), _LONGEST_LEAD_SECONDS * rate)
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
        named = tags.at_rate(named, self.source_rate or rate, rate)
        if self.form.muxer == "wav" and "time_reference" in named:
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
        if muxer == "ogg":
            covers = covers[:1]
        elif muxer != "matroska":
            return
        for number, index in enumerate(covers):
            with open_media(self.source) as again:
                mime, data = tags.cover_of(again, again.streams[index])
            if muxer == "ogg":
                output.metadata.update(tags.cover_comment(mime, data))
            else:
                name = f"cover{number or ''}.{mime.removeprefix('image/').replace('jpeg', 'jpg')}"
                output.add_attachment(source.streams[index].metadata.get("filename", name), mime, data)


def _left_out(source: Path, container: Any, sound: Any) -> Iterator[str]:
    with source.open("rb") as stream:
        if wav_start(stream):
            yield "The ID3 tag in front of the source's WAV is not carried over."
    if len(container.streams.audio) > 1:
        yield (
            f"Only {name_track(container, sound)} is used. The others are left out, since they may hold the "
            "original voice."
        )
    others = [track for track in container.streams if track.type == "attachment" and not is_font(track)]
    if others:
        names = ", ".join(repr(track.metadata.get("filename", "")[:40]) for track in others[:_NAMED_ATTACHMENTS])
        more = " and more" if others[_NAMED_ATTACHMENTS:] else ""
        yield f"What is attached to the source is left out, since it may hold the original voice: {names}{more}."


def preview_start(path: Path) -> float | None:
    """The seconds into the whole at which a saved preview starts. None for any other file."""
    with open_media(path) as container:
        return tags.preview_start_in(Contents.of(container, False).tags)


def name_track(container: Any, sound: Any) -> str:
    indices = [track.index for track in container.streams.audio]
    return f"sound track {indices.index(sound.index) + 1} of {len(indices)}"


def times_of(container: Any, sound: Any) -> tuple[float, float]:
    """On a video's own clock, in seconds: its first sample of sound, and its beginning. This reads from it."""
    begin = min((float((track.start_time or 0) * track.time_base) for track in pictures_of(container)), default=0.0)
    for packet in container.demux(sound) if sound is not None and sound.codec_context else ():
        # The track's own start time may lie before the samples that a decoder drops.
        with suppress(require("av").FFmpegError):
            for frame in packet.decode():
                start = begin if frame.time is None else frame.time
                return start, max(min(start, begin), 0.0)
    return begin, max(begin, 0.0)


def _with_layout(form: FileFormat, sound: Any) -> FileFormat:
    """libsndfile cannot name the loudspeakers, so FFmpeg writes a WAV that has any, and a FLAC with unusual ones."""
    layout = layout_of(sound)
    if layout and form.muxer == "wav":
        return replace(form, layout=layout, encoding=f"pcm_{_FFMPEG_PCM[form.encoding]}")
    if layout and form.muxer == "flac" and places_in(layout, USUAL.get(len(layout), ())) != list(range(len(layout))):
        return replace(form, layout=layout, encoding="flac", bits=16 if form.encoding == "PCM_16" else 24)
    return replace(form, layout=layout)


def _fitted(form: FileFormat, container: Any, sound: Any) -> FileFormat:
    """With the source's codec, bit depth and bit rate, as far as it can hold them."""
    context = sound.codec_context
    codec, channels = context.codec.canonical_name, max(context.channels, 1)
    pcm = codec.removeprefix("pcm_").removesuffix("le").removesuffix("be") if codec.startswith("pcm_") else ""
    is_short = codec in _LOSSLESS and context.format and context.format.bits <= 16
    bits = _PCM.get(pcm, 16 if is_short or pcm in ("alaw", "mulaw") else 24)
    kept = _KEPT.get(form.container, ())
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
