"""A result is written like its source file."""

import struct

import av
import numpy as np
import pytest
import soundfile

from menura import MenuraError
from menura.audio.like import Like
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.audio.write import write_sound
from menura.core.errors import Cancelled
from support import media
from support.media import CHAPTERS, TAGS, book, chirp, described, frames_of, heard_at, lag, packets_of, rewrite, video
from support.sounds import decibels_apart, rms, write


def codec_of(path):
    with av.open(str(path)) as container:
        context = container.streams.audio[0].codec_context
        return context.codec.canonical_name, context.bit_rate


@pytest.mark.parametrize("suffix", [".m4b", ".m4a", ".mp3", ".flac", ".ogg", ".opus", ".mp4", ".mkv"])
def test_tags_cover_and_chapters_cross_into_a_format_and_back(suffix, tmp_path):
    there, back = tmp_path / f"a{suffix}", tmp_path / "back.m4b"
    assert rewrite(book(tmp_path / "in.m4b"), there) == "" and "Not carried" not in rewrite(there, back)
    for path in (there, back):
        tags, covers, chapters = described(path)
        assert tags.items() >= TAGS.items() and covers == [media.cover_bytes()] and chapters == CHAPTERS


@pytest.mark.parametrize("is_tagged", [False, True])
@pytest.mark.parametrize("suffix", [".m4a", ".m4b", ".opus", ".mp3", ".ogg", ".flac", ".wav"])
@pytest.mark.parametrize(("rate", "length"), [(48_000, 48_000), (44_100, 30_011), (16_000, 801)])
def test_the_duration_is_exact_and_nothing_moves(suffix, rate, length, is_tagged, tmp_path):
    source = book(tmp_path / "in.m4a") if is_tagged else write(tmp_path / "in.wav", chirp(0.1))
    Like.of(source, tmp_path / f"a{suffix}").write([chirp(1, rate)[:length]], rate, 2, length)
    back = read_sound(tmp_path / f"a{suffix}")
    if suffix == ".ogg":  # FFmpeg drops the end of a very short one.
        back = Sound(soundfile.read(tmp_path / "a.ogg")[0].T, back.rate)
    assert back.rate == (48_000 if suffix == ".opus" else rate) and back.damage == ()
    assert back.samples.shape == (2, round(length * back.rate / rate))
    assert abs(lag(back.samples[1], chirp(1, back.rate)[: back.length])) <= (suffix == ".opus")


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", [22_050, 44_100])
@pytest.mark.parametrize("length", [47, 48, 60 * 1_152 - 1_105, 60 * 1_152 - 1_104, 80_000])
def test_another_decoder_reads_an_mp3_to_its_last_sample(length, rate, channels, tmp_path):
    source, samples = write(tmp_path / "in.wav", chirp(0.1)), chirp(4, rate)[:length]
    Like.of(source, tmp_path / "a.mp3").write(np.array_split(samples, 3), rate, channels, length)
    back = soundfile.read(tmp_path / "a.mp3", always_2d=True)[0].T
    assert back.shape == (channels, length)
    assert rms((back - samples)[:, -500:]) < 0.03


@pytest.mark.parametrize("title", [None, "A title"])
@pytest.mark.parametrize(
    ("source", "depth", "target", "kept"),
    [
        *((".wav", depth, ".wav", depth) for depth in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        (".flac", "PCM_16", ".flac", "PCM_16"),
        (".flac", "PCM_24", ".wav", "PCM_24"),
        (".aiff", "PCM_16", ".wav", "PCM_16"),
        (".wav", "FLOAT", ".flac", "PCM_24"),
    ],
)
def test_bit_depth_is_kept_and_so_is_every_sample(source, depth, target, kept, title, tmp_path):
    source, target = tmp_path / f"in{source}", tmp_path / f"a{target}"
    with soundfile.SoundFile(source, "w", 22_050, 3, depth) as file:
        if title:
            file.title = title
        file.write(chirp(0.5, 22_050)[:, None] * [1, 0.5, -1])
    assert rewrite(source, target) == ""
    assert (soundfile.info(target).subtype, described(target)[0].get("title")) == (kept, title)
    assert np.abs(read_sound(target).samples - read_sound(source).samples).max() <= 2e-7


def test_a_lossy_source_keeps_its_bit_rate_and_a_lossless_one_its_codec(tmp_path):
    for rate in (128_000, 320_000):
        rewrite(book(tmp_path / "in.mp3", "libmp3lame", bit_rate=rate), tmp_path / "a.mp3")
        assert codec_of(tmp_path / "a.mp3") == ("mp3", rate)
    rewrite(write(tmp_path / "in.ogg", chirp(1), 48_000, compression_level=0.1), tmp_path / "a.ogg")
    assert codec_of(tmp_path / "a.ogg")[1] >= 0.9 * codec_of(tmp_path / "in.ogg")[1]
    rewrite(book(tmp_path / "in.m4a", "alac"), tmp_path / "a.m4a")
    assert np.array_equal(read_sound(tmp_path / "a.m4a").samples, read_sound(tmp_path / "in.m4a").samples)
    rewrite(write(tmp_path / "in.ogg", chirp(1), 48_000, subtype="OPUS"), tmp_path / "a.ogg")
    assert codec_of(tmp_path / "a.ogg")[0] == "opus"


@pytest.mark.parametrize(("rate", "kilobits"), [(22_050, 64), *((44_100, n) for n in (128, 160, 192, 224, 256, 320))])
def test_an_mp3_keeps_its_level(rate, kilobits, tmp_path):
    source = book(tmp_path / "in.mp3", "libmp3lame", chirp(0.5, rate), rate, bit_rate=1000 * kilobits)
    rewrite(source, tmp_path / "a.mp3")
    assert rms(read_sound(tmp_path / "a.mp3").samples) == pytest.approx(rms(read_sound(source).samples), rel=0.005)


@pytest.mark.parametrize("suffix", [".m4a", ".opus", ".ogg"])
@pytest.mark.parametrize("channels", range(1, 9))
def test_each_channel_keeps_its_place(suffix, channels, tmp_path):
    rewrite(write(tmp_path / "in.wav", tones := media.tones(channels), 48_000), tmp_path / f"a{suffix}")
    back = read_sound(tmp_path / f"a{suffix}").samples[:, : tones.shape[1]]
    assert (back @ tones[:, : back.shape[1]].T).argmax(1).tolist() == list(range(channels))


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".ogg", ".opus", ".m4a", ".mov", ".mkv"])
@pytest.mark.parametrize("layout", ["2.1", "4.0", "3.1", "quad(side)", "5.1", "5.1(side)", "7.1"])
def test_each_channel_keeps_its_loudspeaker(layout, suffix, tmp_path):
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    tones, target = media.tones(len(names), 1), tmp_path / f"a{suffix}"
    said = rewrite(media.recording(tmp_path / "in.wav", tones, layout), target)
    channels = len(read_sound(target).samples)
    assert ("further ones are silent" in said) == (channels > len(names))
    if suffix == ".mkv":
        # Matroska names no loudspeakers for PCM, so players take the usual ones.
        usual = {3: "3.0", 4: "quad", 6: "5.1", 7: "6.1", 8: "7.1"}[channels]
        target = media.recording(tmp_path / "played.wav", read_sound(target).samples, usual)
    found = media.loudspeakers_of(target, tones)
    if suffix != ".wav" and len(names) < 8:
        # One pair of surround loudspeakers goes by either name.
        found, names = ([name.replace("S", "B") for name in some] for some in (found, names))
    assert found == names


def test_loudspeakers_that_a_format_lacks_are_refused_before_the_work_and_a_mixdown_is_named(tmp_path):
    source = media.recording(tmp_path / "in.wav", media.tones(8), "7.1(wide)")
    with pytest.raises(MenuraError, match=r"OGG cannot hold sound for the loudspeakers .*FLC"):
        Like.of(source, tmp_path / "a.ogg")
    (said,) = Like.of(source, tmp_path / "a.mp3").write([chirp()], 48_000, 2, 96_000)
    assert "cannot hold 8 channels" in said


def test_false_tags_go_and_what_cannot_be_held_is_named(tmp_path):
    tags = TAGS | {"REPLAYGAIN_TRACK_GAIN": "-3 dB", "iTunSMPB": "0 840", "narrator": "Bob"}
    source = book(tmp_path / "in.mp3", "libmp3lame", tags=tags)
    assert rewrite(source, tmp_path / "a.flac") == ""
    assert described(tmp_path / "a.flac")[0].keys() - {"encoder"} == {*TAGS, "narrator"}
    assert rewrite(source, tmp_path / "a.m4a") == "Not carried over into M4A: the tag 'narrator'."
    assert "WAV: 1 cover picture; 2 chapters; the tag 'narrator'." in rewrite(source, tmp_path / "a.wav")


def test_a_broadcast_wav_keeps_its_place_and_a_tag_its_old_encoding(tmp_path):
    data = write(tmp_path / "in.wav", chirp(0.2), 48_000).read_bytes()
    chunks = struct.pack("<4sI256s82xQ256x", b"bext", 602, b"Scene 4", 172_800_000)
    chunks += struct.pack("<4sI4s4sI6s", b"LIST", 18, b"INFO", b"IART", 6, b"Ren\xe9e")
    body = data[8:36] + chunks + data[36:]
    (tmp_path / "in.wav").write_bytes(struct.pack("<4sI", b"RIFF", len(body)) + body)
    assert rewrite(tmp_path / "in.wav", tmp_path / "a.wav") == ""
    written = (tmp_path / "a.wav").read_bytes()
    assert all(part in written for part in (b"Ren\xe9e", b"Scene 4", struct.pack("<Q", 172_800_000)))
    assert "the tag 'artist'" in rewrite(tmp_path / "in.wav", tmp_path / "a.flac")


def test_a_tag_in_front_of_a_wav_is_named(tmp_path):
    data = write(source := tmp_path / "in.wav", chirp(0.2)).read_bytes()
    source.write_bytes(b"ID3\3\0\0\0\0\0\x14" + bytes(20) + data)
    assert "ID3 tag in front" in rewrite(source, tmp_path / "a.flac")


def test_a_late_first_chapter_stays_where_it_is(tmp_path):
    like = Like.of(book(tmp_path / "in.m4b"), tmp_path / "a.m4b")
    like.contents.chapters.pop(0)
    like.write([chirp()], 48_000, 1, 96_000)
    assert described(tmp_path / "a.m4b")[2] == [(0, "Start"), CHAPTERS[1]]


def test_only_a_job_that_keeps_the_picture_writes_a_video(tmp_path):
    with pytest.raises(MenuraError, match=r"one of: .*\.opus\.$"):
        write_sound(tmp_path / "a.mp4", Sound(chirp()[None], 48_000))


@pytest.mark.parametrize(("sound_at", "picture_at"), [(0, 0), (0.3, 0), (0, 0.5), (20.2, 20), (12, 0)])
@pytest.mark.parametrize(
    ("source", "target"),
    [*((kind, kind) for kind in (".mp4", ".mov", ".mkv", ".webm")), (".mkv", ".mp4"), (".mp4", ".mkv")],
)
def test_a_video_keeps_its_picture_and_stays_in_sync(source, target, sound_at, picture_at, tmp_path):
    source, target = video(tmp_path / f"in{source}", None, sound_at, picture_at), tmp_path / f"a{target}"
    assert rewrite(source, target, 0.5) == ""
    assert packets_of(target) == packets_of(source)
    times = [frame.time for frame in frames_of(target)]
    assert np.diff(times) == pytest.approx([0.1] * 19, abs=0.002) and times[0] < 0.6
    assert heard_at(target, chirp()) == pytest.approx(heard_at(source, chirp()), abs=0.0015)
    assert np.abs(read_sound(target).samples).max() < 0.22 and read_sound(target).damage == ()
    assert described(target)[0]["title"] == TAGS["title"] and len(described(target)[2]) == 2


def test_a_video_keeps_its_rotation_subtitles_and_lossless_sound(tmp_path):
    rewrite(source := media.turn(video(tmp_path / "in.mp4")), tmp_path / "a.mp4")
    assert frames_of(tmp_path / "a.mp4")[0].rotation == frames_of(source)[0].rotation == -90
    assert described(tmp_path / "a.mp4")[2] == CHAPTERS
    assert rewrite(source := video(tmp_path / "in.mkv", codec="flac", subtitles=True), tmp_path / "a.mkv") == ""
    assert packets_of(tmp_path / "a.mkv", "subtitles") == [b"Hello"] and codec_of(tmp_path / "a.mkv")[0] == "flac"
    assert rewrite(source, tmp_path / "b.mp4") == "Not carried over into MP4: 1 subtitle track."
    rewrite(source := video(tmp_path / "in.mov", codec="pcm_s24le", picture="prores"), tmp_path / "a.mov")
    assert codec_of(tmp_path / "a.mov")[0] == "pcm_s24le" and len(frames_of(tmp_path / "a.mov")) == 20
    assert decibels_apart(read_sound(tmp_path / "a.mov").samples, read_sound(source).samples) > 120


def test_other_sound_tracks_are_left_out_and_named(tmp_path):
    source = video(tmp_path / "in.mkv", sounds=2)
    for name, kinds in (("a.mkv", ["video", "audio"]), ("a.flac", ["audio"])):
        assert "Only sound track 1 of 2 is used" in rewrite(source, tmp_path / name)
        with av.open(str(tmp_path / name)) as container:
            assert [track.type for track in container.streams] == kinds


def test_a_picture_that_cannot_be_held_is_refused_before_the_work(tmp_path):
    with pytest.raises(MenuraError, match=r"WebM cannot hold the picture of in\.mp4"):
        Like.of(video(tmp_path / "in.mp4"), tmp_path / "a.webm")


@pytest.mark.parametrize("name", ["a.mp4", "a.ogg"])
def test_a_cancelled_write_leaves_nothing(name, tmp_path):
    def blocks():
        yield chirp()
        raise Cancelled

    source = video(tmp_path / "in.mp4")
    with pytest.raises(Cancelled):
        Like.of(source, tmp_path / name).write(blocks(), 48_000, 2, 200_000)
    assert list(tmp_path.iterdir()) == [source]
