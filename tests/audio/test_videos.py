"""Videos as cameras, recorders and editors leave them: trimmed, with gaps, and with more than one sound."""

import av
import numpy as np
import pytest

from menura import MenuraError
from menura.audio.like import Like
from menura.audio.read import read_sound
from support.media import chirp, frames_of, heard_at, lag, packets_of, remux, rewrite, shown, trim, turn, video
from support.sounds import rms, write

NOISE = np.convolve(np.random.default_rng(0).standard_normal(96_000), np.ones(16) / 32, "same").astype("f")


def late_by(path, start=1.7):
    """The seconds by which a part near the end of NOISE is heard too late."""
    return heard_at(path, NOISE[round(start * 48_000) :][:4800]) - start


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize(("first", "stop"), [(7, 20), (0, 10), (0, 11), (0, 12), (0, 13), (7, 15)])
def test_what_an_edit_list_trims_away_stays_away(first, stop, suffix, tmp_path):
    source, target = trim(video(tmp_path / "in.mp4", NOISE), first / 10, stop / 10), tmp_path / f"a{suffix}"
    said = rewrite(source, target)
    assert shown(target) == shown(source) == list(range(first, stop))
    assert late_by(target, 0.8) == pytest.approx(-first / 10, abs=0.0015)
    assert read_sound(target).length / 48_000 == pytest.approx((stop - first) / 10, abs=0.022)
    is_copied = set(packets_of(target)) <= set(packets_of(source))
    assert is_copied == ("encoded again" not in said)
    if (first, stop, suffix) == (7, 20, ".mp4"):
        assert is_copied
    else:
        assert len(packets_of(target)) == stop - first


def test_trimmed_frames_that_no_other_needs_are_just_left_out(tmp_path):
    source = trim(video(tmp_path / "in.mov", picture="prores"), 0.7, 1.5)
    assert "encoded" not in rewrite(source, tmp_path / "a.mkv") and shown(tmp_path / "a.mkv") == list(range(7, 15))


def test_a_picture_that_is_encoded_again_stays_upright(tmp_path):
    source = trim(turn(video(tmp_path / "in.mp4")), 0.7, 2)
    assert "encoded again" in rewrite(source, tmp_path / "a.mkv")
    frame = frames_of(tmp_path / "a.mkv")[0]
    assert (frame.width, frame.height, frame.rotation) == (48, 64, 0)


def test_of_the_attachments_only_fonts_pass(tmp_path):
    voice, font = write(tmp_path / "voice.flac", chirp(0.2)).read_bytes(), b"OTTO" + bytes(40)
    attached = [("take.flac", "audio/flac", voice), ("hidden.ttf", "font/ttf", voice), ("a.otf", "font/otf", font)]
    said = rewrite(video(tmp_path / "in.mkv", attachments=attached), tmp_path / "a.mkv")
    written = (tmp_path / "a.mkv").read_bytes()
    assert voice not in written and font in written and "original voice: 'take.flac', 'hidden.ttf'." in said


def test_the_default_sound_track_is_taken_unless_another_is_chosen(tmp_path):
    source, target = video(tmp_path / "in.mkv", sounds=2, default=1), tmp_path / "a.mkv"
    for track, number, language in ((None, 2, "fra"), (1, 1, "deu")):
        assert f"Only sound track {number} of 2" in rewrite(source, target, track=track)
        assert (rms(read_sound(target).samples) > 0.1) == (number == 2)
        with av.open(str(target)) as container:
            assert container.streams.audio[0].language == language
    for refused in (lambda: read_sound(source, track=3), lambda: Like.of(source, target, 3)):
        with pytest.raises(MenuraError, match="no sound track 3, since it has 2"):
            refused()


@pytest.mark.parametrize("suffix", [".ts", ".mkv", ".mp4"])
def test_short_gaps_do_not_add_up_to_drift(suffix, tmp_path):
    def keep(number, packet):
        return packet.stream.type == "video" or number % 12 != 5

    source = remux(video(tmp_path / "whole.mp4", NOISE), tmp_path / f"in{suffix}", keep)
    (damage,) = read_sound(source).damage
    assert "has lost 0.02 s at" in damage and "cut off" not in damage
    rewrite(source, tmp_path / "a.mp4")
    assert late_by(tmp_path / "a.mp4") == pytest.approx(0, abs=0.002)


def test_a_fragmented_mp4_is_in_sync_and_not_damaged(tmp_path):
    # At 30 frames a second, the sound's first frame is stretched by less than a sure gap.
    def at_30_fps(number, packet):
        if packet.stream.type == "video":
            packet.pts, packet.dts, packet.duration = packet.pts // 3, packet.dts // 3, packet.duration // 3
        return True

    source = remux(
        video(tmp_path / "whole.mp4", NOISE), tmp_path / "in.mp4", at_30_fps, movflags="frag_keyframe+empty_moov"
    )
    assert read_sound(source).damage == ()
    rewrite(source, tmp_path / "a.mp4")
    assert late_by(tmp_path / "a.mp4") == pytest.approx(0, abs=0.002)


def test_a_clock_that_only_wavers_changes_no_sample(tmp_path):
    def waver(number, packet):
        if packet.stream.type == "audio" and number % 3 == 2:
            packet.pts = packet.dts = packet.pts + 19
        return True

    whole = video(tmp_path / "whole.mkv", NOISE)
    sound = read_sound(remux(whole, tmp_path / "in.mkv", waver))
    assert sound.damage == () and np.array_equal(sound.samples, read_sound(remux(whole, tmp_path / "b.mkv")).samples)


@pytest.mark.parametrize("pace", [0.9993, 1.0007])
@pytest.mark.slow
def test_a_sound_follows_a_picture_whose_clock_drifts(pace, tmp_path):
    def drift(number, packet):
        packet.pts = packet.dts = round(packet.pts * pace) if packet.stream.type == "audio" else packet.pts
        return packet.stream.type == "audio" or number == 0

    samples = np.concatenate([np.zeros(50 * 48_000, "f"), NOISE])
    whole = video(tmp_path / "whole.mkv", samples, layout="mono")
    sound = read_sound(remux(whole, tmp_path / "in.mkv", drift))
    late = (lag(sound.samples[0], NOISE) - lag(read_sound(whole).samples[0], NOISE)) / 48_000
    assert sound.damage == () and late == pytest.approx(50 * (pace - 1), abs=0.017)


def test_a_repeated_timestamp_is_no_obstacle(tmp_path):
    def repeat(number, packet):
        if packet.stream.type == "video" and number == 8:
            packet.pts = packet.dts = packet.pts - 100
        return True

    source = remux(video(tmp_path / "whole.webm"), tmp_path / "in.mkv", repeat)
    rewrite(source, tmp_path / "a.mp4")
    assert packets_of(tmp_path / "a.mp4") == packets_of(source)
    assert frames_of(tmp_path / "a.mp4")[-1].time == pytest.approx(frames_of(source)[-1].time, abs=0.01)
