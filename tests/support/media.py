"""Tagged recordings and videos, made with PyAV."""

import io
import struct
from fractions import Fraction
from itertools import count

import av
import numpy as np
from PIL import Image

from menura.audio.filters import resample
from menura.audio.like import Like
from menura.audio.read import read_sound
from menura.audio.tracks import encoded

TAGS = {"title": "Ein Märchen 話", "artist": "Ann", "album": "Tales"}
CHAPTERS = [(0.0, "One"), (0.7, "Twö")]
FPS = 10


def cover_bytes():
    data = io.BytesIO()
    Image.new("RGB", (16, 16), "red").save(data, "JPEG")
    return data.getvalue()


def chirp(seconds=2, rate=48_000):
    """Unlike itself at any lag."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * (200 + 400 * time) * time)).astype(np.float32)


def lag(found, wanted):
    """How many samples late `found` is."""
    size = len(found) + len(wanted)
    best = int(np.fft.irfft(np.fft.rfft(found, size) * np.fft.rfft(wanted, size).conj(), size).argmax())
    return best if best < len(found) else best - size


def _sound_packets(track, samples, start=0):
    """`samples` is [channels, length], or [length] for the same in each."""
    layout, rate = track.codec_context.layout, track.codec_context.rate
    interleaved = np.broadcast_to(samples, (layout.nb_channels, samples.shape[-1])).T.reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(interleaved, np.float32), "flt", layout.name)
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), round(start * rate)
    return [*track.encode(frame), *track.encode(None)]


def _describe(output, tags):
    output.metadata.update(tags)
    output.set_chapters(
        [
            {"id": n, "start": start, "end": end, "time_base": Fraction(1, 1000), "metadata": {"title": title}}
            for n, (start, end, title) in enumerate([(0, 700, "One"), (700, 2000, "Twö")], 1)
        ]
    )


def book(path, codec="aac", samples=None, rate=44_100, tags=TAGS, bit_rate=128_000):
    """In stereo, with tags, a cover and chapters."""
    path.parent.mkdir(parents=True, exist_ok=True)
    muxer = "mp3" if path.suffix == ".mp3" else "mp4"
    with av.open(str(path), "w", muxer) as output, av.open(io.BytesIO(cover_bytes())) as image:
        sound = output.add_stream(codec, rate, layout="stereo", bit_rate=bit_rate)
        cover = output.add_stream_from_template(image.streams[0], opaque=True)
        cover.disposition = av.stream.Disposition.attached_pic.value
        _describe(output, tags)
        packet = next(image.demux())
        packet.stream = cover
        samples = chirp(2, rate) if samples is None else samples
        # PyAV 19.2 alone cannot end a stereo MP3.
        output.mux([packet, *(encoded(sound, [samples]) if muxer == "mp3" else _sound_packets(sound, samples))])
    return path


def recording(path, samples, layout, codec="pcm_s16le"):
    with av.open(str(path), "w") as output:
        output.mux(_sound_packets(output.add_stream(codec, 48_000, layout=layout), samples))
    return path


def tones(channels, seconds=0.25):
    """A pitch for each channel, low enough for a subwoofer."""
    time = np.arange(round(seconds * 48_000)) / 48_000
    return 0.2 * np.sin(2 * np.pi * (40 + 12 * np.arange(channels))[:, None] * time) * np.hanning(len(time))


def loudspeakers_of(path, sounds):
    """The one that plays each of the `sounds`, as FFmpeg names it."""
    with av.open(str(path)) as container:
        names = [channel.name for channel in container.streams.audio[0].codec_context.layout.channels]
    heard = read_sound(path).samples[:, : sounds.shape[1]]
    return [names[index] for index in (heard @ sounds.T).argmax(0)]


def video(
    path,
    samples=None,
    sound_at=0.0,
    picture_at=0.0,
    sounds=1,
    codec=None,
    picture=None,
    subtitles=False,
    layout="stereo",
    default=None,
    attachments=(),
):
    """Two seconds of picture, with reordered frames where the codec has them. Frame n has the brightness 10 n.
    If the sound track of the index `default` is marked so, the others are silent."""
    is_webm = path.suffix == ".webm"
    path.parent.mkdir(parents=True, exist_ok=True)
    text = io.BytesIO(b"WEBVTT\n\n00:00.500 --> 00:01.000\nHello\n")
    with av.open(str(path), "w") as output, av.open(text, format="webvtt") as cues:
        track = output.add_stream(picture or ("libvpx-vp9" if is_webm else "libx264"), FPS, width=64, height=48)
        track.codec_context.thread_count = 1
        if picture == "prores":
            track.codec_context.pix_fmt = "yuv422p10le"
        voices = [
            output.add_stream(codec or ("libopus" if is_webm else "aac"), 48_000, layout=layout) for _ in range(sounds)
        ]
        for voice, language in zip(voices, ("deu", "fra"), strict=False):
            voice.metadata["language"] = language
        if default is not None:
            voices[default].disposition = av.stream.Disposition.default.value
        for attachment in attachments:
            output.add_attachment(*attachment)
        packets = []
        if subtitles:
            packets.append(next(cues.demux()))
            packets[0].stream = output.add_stream_from_template(cues.streams[0])
        _describe(output, {"title": TAGS["title"]})
        output.start_encoding()
        for number in range(2 * FPS):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 10 * number, np.uint8), "rgb24")
            frame.pts, frame.time_base = number + round(picture_at * FPS), Fraction(1, FPS)
            packets += track.encode(frame)
        packets += track.encode(None)
        for index, voice in enumerate(voices):
            gain = 1 if default in (None, index) else 0
            packets += _sound_packets(voice, gain * (chirp() if samples is None else samples), sound_at)
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def turn(path):
    """Mark an MP4's first track as a phone does that is held upright."""
    data = bytearray(path.read_bytes())
    matrix = data.index(b"tkhd") + 44
    data[matrix : matrix + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    path.write_bytes(data)
    return path


def trim(path, start, stop):
    """As a phone trims an MP4 of ours: only its edit lists change. They count durations in the movie's time scale."""
    data = bytearray(path.read_bytes())
    (movie_scale,), at = struct.unpack_from(">I", data, data.index(b"mvhd") + 16), 0
    while (at := data.find(b"elst", at + 1)) > 0:
        (scale,) = struct.unpack_from(">I", data, data.index(b"mdhd", at) + 16)
        (first,) = struct.unpack_from(">i", data, at + 16)
        struct.pack_into(">Ii", data, at + 12, round((stop - start) * movie_scale), first + round(start * scale))
    path.write_bytes(data)
    return path


def remux(source, target, change=lambda number, packet: True, **options):
    """`change` may alter each packet, which has its number within its track, and says whether to keep it."""
    with av.open(str(source)) as container, av.open(str(target), "w", container_options=options) as output:
        tracks = [*container.streams.video, *container.streams.audio]
        copies = {track.index: output.add_stream_from_template(track, opaque=True) for track in tracks}
        numbers = {index: count() for index in copies}
        for packet in container.demux(tracks):
            if packet.size and change(next(numbers[packet.stream.index]), packet):
                packet.stream = copies[packet.stream.index]
                output.mux(packet)
    return target


def shown(path):
    """The numbers of the frames that it shows, if `video` made them."""
    return [round(np.mean(frame.to_ndarray(format="rgb24")) / 10) for frame in frames_of(path)]


def packets_of(path, kind="video"):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(**{kind: 0}) if packet.size]


def frames_of(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def heard_at(path, samples):
    """Seconds from a video's first picture to where its sound plays `samples`."""
    with av.open(str(path)) as container:
        start = next(container.decode(audio=0)).time
    sound = read_sound(path)
    return start + lag(sound.samples[0], samples) / sound.rate - frames_of(path)[0].time


def described(path):
    """Its tags in lower case, its covers and its chapters."""
    with av.open(str(path)) as container:
        tags = container.metadata | (container.streams[0].metadata if container.format.name == "ogg" else {})
        still = [track for track in container.streams.video if track.disposition & av.stream.Disposition.attached_pic]
        covers = [bytes(next(container.demux(track))) for track in still]
        chapters = [(float(one["start"] * one["time_base"]), one["metadata"]["title"]) for one in container.chapters()]
    return {name.lower(): text for name, text in tags.items()}, covers, chapters


def rewrite(source, target, gain=1.0, rate=None, track=None):
    """As a job does that changes nothing. Gives what the user is told."""
    sound = read_sound(source, track=track)
    samples = np.stack([resample(channel, sound.rate, rate) for channel in sound.samples]) if rate else sound.samples
    blocks = np.array_split(gain * samples, 3, axis=1)
    return " ".join(Like.of(source, target, track).write(blocks, rate or sound.rate, *samples.shape))
