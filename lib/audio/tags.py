"""What a file holds beside its sound: tags, covers, chapters and other tracks."""

import base64
import re
import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

# These describe the old samples, their encoder or their container.
_STALE = re.compile(
    r"(replaygain|r128|mp3gain|acoustid|accuraterip|_statistics|number_of|waveformatextensible).*"
    r"|itun(norm|smpb|pgap|_cddb.*)|encod(er|er.(settings|options)|ing.(params|settings))|tlen|tsse|tsiz|software"
    r"|coding_history|(major|compatible)_brands?|minor_version|handler_name|vendor_id|(duration|bps)(-\w+)?"
    r"|id3v2_priv\.(peakvalue|averagelevel)",
    re.IGNORECASE,
)
# FFmpeg's disposition of a cover.
_ATTACHED_PICTURE = 0x400
# FLAC's type of picture.
_FRONT_COVER = 3
_MILLISECOND = Fraction(1, 1000)
_NAMED_TAGS = 8
# How TrueType, OpenType, their collections and web fonts start.
_FONTS = (b"\0\1\0\0", b"true", b"OTTO", b"ttcf", b"wOFF", b"wOF2")
# Places in samples: a broadcast WAV's on the timeline, and the loop that game engines play.
_IN_SAMPLES = re.compile(r"time_reference|loop[_-]?(start|end|length)", re.IGNORECASE)
# A comment is the one tag that every kind of file holds.
PREVIEW_COMMENT = "Menura preview from {:.3f} s"
_PREVIEW = re.compile(r"Menura preview from (\d{1,7}\.\d{3}) s")


def preview_start_in(tags: dict[str, str]) -> float | None:
    return next((float(found[1]) for text in tags.values() if (found := _PREVIEW.fullmatch(text))), None)


def is_stale(name: str) -> bool:
    return bool(_STALE.fullmatch(name))


def lasting(tags: dict[str, str]) -> dict[str, str]:
    """Those that stay true of another sound."""
    return {name: text for name, text in tags.items() if text and not is_stale(name)}


def is_cover(track: Any) -> bool:
    return track.type == "video" and bool(track.disposition.value & _ATTACHED_PICTURE)


def is_font(track: Any) -> bool:
    """By its bytes, since an attachment's name and type may be anything."""
    return track.type == "attachment" and track.data.startswith(_FONTS)


def at_rate(tags: dict[str, str], old_rate: int, rate: int) -> dict[str, str]:
    """With each place in samples at the same time."""
    places = (name for name, text in tags.items() if _IN_SAMPLES.fullmatch(name) and re.fullmatch(r"\d{1,19}", text))
    return tags | {name: str(round(int(tags[name]) * rate / old_rate)) for name in places}


def pictures_of(container: Any) -> list[Any]:
    return [track for track in container.streams.video if not is_cover(track)]


@dataclass(frozen=True)
class Chapter:
    """In seconds."""

    start: float
    end: float
    tags: dict[str, str]


@dataclass(frozen=True)
class Contents:
    """`counts` has the number of each kind of thing but tags, under its name for users."""

    tags: dict[str, str]
    chapters: list[Chapter]
    counts: dict[str, int]
    demuxer: str

    @classmethod
    def of(cls, container: Any, with_picture: bool) -> "Contents":
        streams, tags = container.streams, dict(container.metadata)
        if container.format.name == "ogg" and streams.audio:
            tags |= streams.audio[0].metadata
        chapters = [
            Chapter(float(one["start"] * one["time_base"]), float(one["end"] * one["time_base"]), one["metadata"])
            for one in container.chapters()
        ]
        data = sum(track.type == "data" for track in streams)
        if chapters and "mp4" in container.format.name:
            data -= 1  # An MP4 keeps its chapters in a track.
        shapes = [track.sample_aspect_ratio for track in pictures_of(container) if with_picture]
        counts = {
            "cover picture": sum(map(is_cover, streams)),
            "chapter": len(chapters),
            "subtitle track": len(streams.subtitles),
            "font": sum(map(is_font, streams)),
            "data track": max(data, 0),
            "pixel aspect ratio": sum(bool(shape) and shape != 1 for shape in shapes),
        }
        return cls(lasting(tags), chapters, counts, container.format.name)

    def missing_from(self, result: "Contents") -> list[str]:
        lost = {kind: count - result.counts[kind] for kind, count in self.counts.items()}
        if self.demuxer == "wav":
            lost["cue marker"] = lost.pop("chapter")
        said = [f"{count} {kind}s" if count > 1 else f"1 {kind}" for kind, count in lost.items() if count > 0]
        kept = {plain_name(name).lower() for name in result.tags}
        if names := [repr(name[:40]) for name in self.tags if plain_name(name).lower() not in kept]:
            noun = "tags" if len(names) > 1 else "tag"
            more = f" and {len(names) - _NAMED_TAGS} more" if len(names) > _NAMED_TAGS else ""
            said.append(f"the {noun} {', '.join(names[:_NAMED_TAGS])}{more}")
        return said


def plain_name(name: str) -> str:
    """FFmpeg names an MP3's lyrics after their language, and its newer versions a comment too."""
    if name.startswith("lyrics-") or name.lower() == "unsyncedlyrics":
        return "lyrics"
    return "comment" if re.fullmatch(r"comment-\w{3}", name) else name


def set_chapters(output: Any, chapters: list[Chapter]) -> None:
    times = ((round(1000 * one.start), round(1000 * max(one.start, one.end)), one.tags) for one in chapters)
    output.set_chapters(
        [
            {"id": number, "start": start, "end": end, "time_base": _MILLISECOND, "metadata": tags}
            for number, (start, end, tags) in enumerate(times, 1)
        ]
    )


def chapter_comments(chapters: list[Chapter]) -> dict[str, str]:
    """As Vorbis comments, which number up to 1,000. FFmpeg writes none in FLAC."""
    comments = {}
    for number, chapter in enumerate(chapters[:1000]):
        minutes, milliseconds = divmod(round(1000 * chapter.start), 60_000)
        comments[f"CHAPTER{number:03}"] = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
        if title := chapter.tags.get("title"):
            comments[f"CHAPTER{number:03}NAME"] = title
    return comments


def cover_of(container: Any, track: Any) -> tuple[str, bytes]:
    """Its MIME type and bytes."""
    name = track.codec_context.name
    return f"image/{'jpeg' if name == 'mjpeg' else name}", bytes(next(container.demux(track)))


def cover_comment(mime: str, data: bytes) -> dict[str, str]:
    """Ogg holds a cover as FLAC's picture block, in base 64. Its description and its four sizes may be left at 0."""
    block = struct.pack(f">II{len(mime)}s20xI", _FRONT_COVER, len(mime), mime.encode(), len(data)) + data
    return {"METADATA_BLOCK_PICTURE": base64.b64encode(block).decode()}
