"""Tagged recordings and videos, made with PyAV alone."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from menura.audio.read import read_sound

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
    frame = av.AudioFrame.from_ndarray(np.repeat(samples, track.channels)[None], "flt", track.layout.name)
    frame.sample_rate, frame.time_base, frame.pts = track.rate, Fraction(1, track.rate), round(start * track.rate)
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
        output.mux([packet, *_sound_packets(sound, chirp(2, rate) if samples is None else samples)])
    return path


def video(path, samples=None, sound_at=0.0, picture_at=0.0, sounds=1, codec=None, picture=None, subtitles=False):
    """Two seconds of picture, with reordered frames where the codec has them."""
    is_webm = path.suffix == ".webm"
    path.parent.mkdir(parents=True, exist_ok=True)
    text = io.BytesIO(b"WEBVTT\n\n00:00.500 --> 00:01.000\nHello\n")
    with av.open(str(path), "w") as output, av.open(text, format="webvtt") as cues:
        track = output.add_stream(picture or ("libvpx-vp9" if is_webm else "libx264"), FPS, width=64, height=48)
        track.codec_context.thread_count = 1
        if picture == "prores":
            track.pix_fmt = "yuv422p10le"
        voices = [output.add_stream(codec or ("libopus" if is_webm else "aac"), 48_000) for _ in range(sounds)]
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
        for voice in voices:
            voice.metadata["language"] = "deu"
            packets += _sound_packets(voice, chirp() if samples is None else samples, sound_at)
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def turn(path):
    """Mark an MP4's first track as a phone does that is held upright."""
    data = bytearray(path.read_bytes())
    matrix = data.index(b"tkhd") + 44
    data[matrix : matrix + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    path.write_bytes(data)
    return path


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
