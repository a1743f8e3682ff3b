"""The files that people record with."""

import io
import struct

import av
import numpy as np
import pytest
from PIL import Image
from scipy.signal import butter, correlate, sosfiltfilt

from menura import MenuraError
from menura.audio.filters import high_pass
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.audio.write import write_sound
from menura.pipeline.source import analysis_audio
from support.sounds import rms, vowel, write


def phrase(rate):
    """A swelling vowel, the same sound at any rate."""
    return vowel(1, rate, top_hz=3000) * np.hanning(rate).astype(np.float32)


def assert_same_sound(path, decibels, slack_seconds=0.0):
    """What the encoders would hear of the file is the phrase, to within `decibels`."""
    heard, expected = analysis_audio(read_sound(path)), analysis_audio(Sound(phrase(16_000)[None], 16_000))
    assert abs(len(heard) - len(expected)) <= slack_seconds * 16_000
    delay = int(correlate(heard, expected).argmax()) - (len(expected) - 1)
    assert abs(delay) <= slack_seconds * 16_000
    aligned = np.roll(np.pad(heard, (0, 4000)), -delay)[: len(expected)]
    assert 20 * np.log10(rms(expected) / rms(aligned - expected + 1e-12)) > decibels


def encode(path, codec, picture=None):
    """`picture` is the codec of a video track or, for an MP3, of its cover."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(picture, rate=25) if picture else None
        audio = container.add_stream(codec, rate=48_000, layout="mono", bit_rate=160_000)
        if video:
            video.codec_context.width = video.codec_context.height = 16
            video.codec_context.pix_fmt = "rgb24" if picture == "png" else "yuv420p"
            container.mux(video.encode(av.VideoFrame.from_image(Image.new("RGB", (16, 16)))) + video.encode())
        frame = av.AudioFrame.from_ndarray(phrase(48_000)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux(audio.encode(frame) + audio.encode())
    return path


@pytest.mark.parametrize(
    ("container", "encoding", "decibels"),
    [
        ("WAV", "PCM_U8", 25),
        *(("WAV", encoding, 70) for encoding in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        ("WAVEX", "PCM_24", 70),
        ("RF64", "PCM_16", 70),
        ("FLAC", "PCM_24", 70),
        ("AIFF", "PCM_16", 70),
        ("OGG", "VORBIS", 20),
    ],
)
def test_sample_formats(container, encoding, decibels, tmp_path):
    path = write(tmp_path / "take", phrase(44_100), 44_100, format=container, subtype=encoding)
    assert_same_sound(path, decibels, slack_seconds=0.01 if container == "OGG" else 0)


@pytest.mark.parametrize(
    ("name", "codec", "picture"),
    [
        ("cover.mp3", "libmp3lame", "png"),
        ("memo.opus", "libopus", None),
        ("memo.m4a", "aac", None),
        ("lossless.m4a", "alac", None),
        ("film.mp4", "aac", "mpeg4"),
        ("film.mkv", "flac", "mpeg4"),
        ("call.webm", "libopus", "libvpx"),
    ],
)
def test_compressed_audio_and_the_sound_of_videos(name, codec, picture, tmp_path):
    assert_same_sound(encode(tmp_path / name, codec, picture), 20, slack_seconds=0.03)


@pytest.mark.parametrize("rate", [8_000, 11_025, 22_050, 96_000, 192_000])
def test_sample_rates(rate, tmp_path):
    assert_same_sound(write(tmp_path / "take.wav", phrase(rate), rate, subtype="FLOAT"), 60)


@pytest.mark.parametrize(
    "gains",
    [(1, 1), (1, 0), (0, 1), (1, -1), (0, 0, 1, 0, 0, 0), (1, 1, 1, 0, 1, 1), (1,) * 8],
    ids=["stereo", "left", "right", "inverted", "centre of 5.1", "5.1", "7.1"],
)
def test_channels_neither_cancel_nor_dilute(gains, tmp_path):
    assert_same_sound(write(tmp_path / "take.wav", np.outer(gains, phrase(16_000)), subtype="FLOAT"), 70)


@pytest.mark.parametrize("name", ["TAKE.WAV", "take.mp3", "take.txt", "it's “one” 1.wav", "声 גל голос 🎤.wav"])
def test_the_name_does_not_matter(name, tmp_path):
    assert_same_sound(write(tmp_path / name, phrase(16_000), format="FLAC"), 70)


@pytest.mark.parametrize("declared", [0, 1000, 2**31 - 1, 2**32 - 1])
def test_a_wav_with_a_wrong_length_in_its_header(declared, tmp_path):
    path = write(tmp_path / "take.wav", phrase(16_000))
    data = path.read_bytes()
    place = data.index(b"data") + 4
    path.write_bytes(data[:place] + struct.pack("<I", declared) + data[place + 4 :])
    assert_same_sound(path, 70)


def test_tags_after_a_wavs_samples_are_not_heard(tmp_path):
    path = write(tmp_path / "take.wav", phrase(16_000))
    path.write_bytes(path.read_bytes() + b"LIST" + struct.pack("<I", 4) + b"INFO")
    assert_same_sound(path, 70)


def test_a_tag_in_a_windows_code_page_does_no_harm(tmp_path):
    data = write(tmp_path / "take.wav", phrase(16_000)).read_bytes()
    tag = b"LIST" + struct.pack("<I", 18) + b"INFOINAM" + struct.pack("<I", 6) + "Cafés\0".encode("cp1252")
    (tmp_path / "take.wav").write_bytes(data.replace(b"data", tag + b"data", 1))
    assert_same_sound(tmp_path / "take.wav", 70)


def test_an_offset_is_removed_and_peaks_over_one_are_scaled(tmp_path):
    assert_same_sound(write(tmp_path / "offset.wav", phrase(48_000) + 0.4, 48_000, subtype="FLOAT"), 60)
    loud = analysis_audio(read_sound(write(tmp_path / "loud.wav", 30 * phrase(16_000), subtype="FLOAT")))
    assert np.abs(loud).max() < 1
    assert np.corrcoef(loud, phrase(16_000))[0, 1] > 0.999


@pytest.mark.parametrize("ending", [b"", b"\xff\xfb\x90" + bytes(range(200)), b"APETAGEX" + bytes(300)])
def test_an_mp3_with_a_torn_end_is_read(ending, tmp_path):
    path = encode(tmp_path / "take.mp3", "libmp3lame")
    path.write_bytes(path.read_bytes()[:-470] + ending)
    assert_same_sound(path, 20, slack_seconds=0.05)


def test_a_long_signal_is_filtered_without_seams():
    noise = np.random.default_rng(0).normal(size=130 * 8000).astype(np.float32)
    expected = sosfiltfilt(butter(5, 48, "highpass", fs=8000, output="sos"), noise)
    assert np.abs(high_pass(noise, 8000) - expected).max() < 1e-5


def picture():
    data = io.BytesIO()
    Image.new("RGB", (16, 16)).save(data, "JPEG")
    return data.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is an empty file"),
        (b"x", "not audio"),
        (b"a shopping list" * 50, "not audio"),
        (picture(), "not audio"),
        (b"RIFF\0\0\0\0WAVEfmt ", "not audio"),
        (np.zeros(0), "holds no samples"),
        (np.array([0.1, np.nan] * 4000), "NaN"),
    ],
    ids=["empty", "one byte", "text", "picture", "cut header", "no samples", "nan"],
)
def test_what_cannot_be_read_is_refused_by_name(content, words, tmp_path):
    path = tmp_path / "take.wav"
    path.write_bytes(content) if isinstance(content, bytes) else write(path, content, subtype="FLOAT")
    with pytest.raises(MenuraError, match=f"take.wav .*{words}"):
        read_sound(path)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".ogg", ".mp3"])
def test_what_is_written_reads_back(suffix, tmp_path):
    write_sound(tmp_path / f"结果{suffix}", Sound(phrase(48_000)[None], 48_000))
    assert_same_sound(tmp_path / f"结果{suffix}", 20, slack_seconds=0.03)
