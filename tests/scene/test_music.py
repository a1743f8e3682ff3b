"""Music under speech stays."""

from contextlib import contextmanager

import numpy as np
import pytest

import menura
from menura.audio.filters import resample
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.cli import main
from menura.jobs.convert import convert_request, convert_sound
from menura.scene.frames import Scores
from menura.scene.music import after_separating, frames_with_music, maybe_voice
from support.scenes import RATE, guest_says, host_says, music, scene, untouched, with_echo, with_noise
from support.separators import use_function, use_spleeter
from support.sounds import decibels_apart, rms, write

pytestmark = pytest.mark.slow


@pytest.fixture
def voice(quick_voice_path, models, monkeypatch):
    monkeypatch.setenv("MENURA_MODELS", str(models))
    return menura.load_voice(quick_voice_path)


@pytest.fixture
def convert(host, voice):
    def converted(samples, **chosen):
        request = convert_request(host, voice, {"output_rate": "input"} | chosen)
        return convert_sound(request, Sound(np.atleast_2d(samples), RATE))

    return converted


@pytest.fixture
def calls(models, monkeypatch):
    """The lengths that a separator is given, which takes three quarters of any sound for the voice."""
    lengths = []
    use_function(monkeypatch, models, lambda song: lengths.append(song.shape[2]) or 0.75 * song)
    return lengths


def bed(like, level=0.4):
    return level * music(len(like) / RATE + 1)[: len(like)]


@contextmanager
def without_the_new_voice(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("menura.pipeline.placing.placed", lambda voice, *_: lambda: (0 * block for block in voice()))
        yield


def scores_of(voice, music, power):
    return Scores(np.stack(np.broadcast_arrays(voice, 0, music, -30, -30, power), 1).astype("f"))


def decibels_in(result, part):
    """How much of `part` the result holds, by their inner product."""
    return 20 * np.log10(abs(np.sum(result * part)) / np.sum(part * part))


def test_the_music_keeps_its_level_and_side_and_the_old_voice_is_far_down(convert, models, monkeypatch):
    use_spleeter(monkeypatch, models)
    speech = host_says(3)
    tune = np.stack([bed(speech), bed(speech, 0.2)])
    with without_the_new_voice(monkeypatch):
        kept = convert(speech + tune).sound.samples
    result = convert(speech + tune)
    for whole, channel, own in zip(result.sound.samples, kept, tune, strict=True):
        assert abs(20 * np.log10(rms(channel) / rms(own))) < 2 and decibels_apart(channel, own) > 4
        assert decibels_in(channel - own, speech) < -20
        assert rms(whole - channel) == pytest.approx(rms(speech), rel=0.25)
    ((start, stop),) = next(times for text, times in result.scene.doubtful.items() if "put back" in text)
    assert stop - start > len(speech) / RATE - 1


@pytest.mark.parametrize(
    ("chosen", "reason"),
    [({"anonymous": True}, "could carry the old voice"), ({"keep_background": False}, "'keep_background' is off")],
)
def test_nothing_is_put_back_on_request(chosen, reason, convert, calls, host):
    speech = host_says(3)
    result = convert(speech + bed(speech), **chosen)
    assert not calls and host.said(reason)
    assert decibels_in(result.sound.samples[0], bed(speech)) < -20


def test_faint_music_that_is_plain_in_the_pauses_is_followed_under_the_voice():
    is_spoken = np.repeat([False, True, False], [100, 400, 100])
    for power, is_followed in ((0.003, True), (1, False)):
        scores = scores_of(is_spoken, np.where(is_spoken, 0.02, 0.95), np.where(is_spoken, 1, power))
        assert frames_with_music(scores, is_spoken)[300] == is_followed


def test_a_jingle_in_a_short_pause_is_kept(convert, calls):
    audio, places = scene(first=host_says(2), second=host_says(3))
    start = places["second"].start - 7 * RATE // 10
    audio[start : start + 7 * RATE // 10] += music(1)[: 7 * RATE // 10]
    ((first, last),) = next(times for text, times in convert(audio).scene.doubtful.items() if "put back" in text)
    assert first < start / RATE < last < first + 4


@pytest.mark.parametrize("spoil", [np.copy, with_noise, with_echo])
def test_speech_without_music_asks_no_separator(spoil, convert, calls):
    result = convert(spoil(guest_says(1)), clean=False)
    assert not calls and not any("music" in text.lower() for text in result.scene.doubtful)


def test_what_the_separator_takes_for_an_instrument_is_untouched_and_named(convert, models, host, monkeypatch):
    use_function(monkeypatch, models, lambda song: 0 * song)
    solo = guest_says(1) + bed(guest_says(1))
    audio, places = scene(speech=host_says(2), pause=np.zeros(2 * RATE, "f"), solo=solo)
    del places["pause"]
    assert untouched(convert(audio).sound.samples[0], audio, places) == {"solo"}
    assert host.said("Music passes through unchanged") and host.said("A voice may lie under the music")


def test_a_voice_that_only_the_separator_brings_out_is_converted():
    is_spoken = np.repeat([False, True, False], 200)
    mixed, rest = scores_of(0.5 * is_spoken, 1, 1), scores_of(is_spoken, 0, 0.1 * is_spoken + 1e-6)
    asked = maybe_voice(mixed)
    converted = after_separating(mixed, rest, np.zeros(600, bool), asked)
    assert not mixed.voice.any() and converted[is_spoken].all() and converted.sum() < 240 and not asked.all()


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "m4a"])
def test_a_saved_preview_is_mixed_at_its_own_time(suffix, voice, tmp_path):
    source, preview = write(tmp_path / "in.wav", host_says(1)[: 3 * RATE]), tmp_path / f"preview.{suffix}"
    menura.convert_file(voice, source, preview, preview="2-3")
    backing = write(tmp_path / "backing.wav", np.zeros(4 * RATE, "f"))
    assert main(["mix", str(preview), str(backing), str(tmp_path / "mix.wav"), "--reverb=0"]) == 0
    heard = np.flatnonzero(np.abs(read_sound(tmp_path / "mix.wav").samples[0]) > 1e-3) / RATE
    assert 2 <= heard[0] < heard[-1] <= 3


def test_without_a_separator_the_loss_is_named_with_its_cure(convert, host):
    convert(host_says(3) + bed(host_says(3)))
    assert host.said("Music under the voice is lost") and host.said("install.py --download separate")


def test_only_the_chosen_persons_passage_is_separated_and_only_once(convert, calls):
    guest = np.concatenate([guest_says(1), guest_says(3)])
    audio, places = scene(first=host_says(2), guest=guest + bed(guest), second=host_says(3), third=host_says(4))
    result = convert(audio, person="B").sound.samples[0]
    assert np.array_equal(result[places["third"]], audio[places["third"]])
    assert decibels_in(result[places["guest"]], audio[places["guest"]]) == pytest.approx(-12, abs=1)
    separated = len(calls)
    assert sum(calls) / 44_100 < len(guest) / RATE + 7
    convert(audio, person="B", shift=2)
    assert len(calls) == separated


def test_pieces_join_in_every_channel_of_a_long_file_and_nothing_clips(voice, calls, tmp_path, monkeypatch):
    monkeypatch.setattr("menura.pipeline.music._PIECE_SECONDS", 3)
    monkeypatch.setattr("menura.pipeline.music.BLOCK", 2**15)
    monkeypatch.setattr("menura.audio.stream.BLOCK", 2**15)
    monkeypatch.setattr("menura.jobs.convert._LONGEST_IN_MEMORY_SECONDS", 1)
    speech = np.concatenate([host_says(3), host_says(4)])
    mixture = np.array([[1], [0.8], [0.6]], np.float32) * (speech + bed(speech))
    source = write(tmp_path / "in.wav", mixture, subtype="FLOAT")
    with without_the_new_voice(monkeypatch):
        menura.convert_file(voice, source, tmp_path / "music.wav")
    band_limited = np.stack([resample(resample(channel, RATE, 44_100), 44_100, RATE) for channel in mixture])
    assert decibels_apart(read_sound(tmp_path / "music.wav").samples, band_limited / 4) > 60
    loud, _ = menura.convert(voice, 30 * mixture[0], RATE)
    assert np.abs(loud).max() <= 0.99 + 1e-6


def test_a_batch_keeps_each_lines_music_and_says_so(voice, calls, tmp_path):
    line = host_says(3) + bed(host_says(3))
    write(tmp_path / "in/line.wav", line)
    (row,) = menura.convert_folder(voice, tmp_path / "in", tmp_path / "out")
    assert "separated and put back" in row["problems"]
    assert decibels_in(read_sound(tmp_path / "out/line.wav").samples[0], line) == pytest.approx(-12, abs=1)


def test_a_batch_converts_a_line_again_once_its_music_can_be_kept(voice, tmp_path, request):
    def statuses():
        return [row["status"] for row in menura.convert_folder(voice, tmp_path / "in", tmp_path / "out", device="cpu")]

    write(tmp_path / "in/line.wav", host_says(3) + bed(host_says(3)), RATE)
    assert statuses() + statuses() == ["converted", "unchanged"]
    request.getfixturevalue("calls")
    assert statuses() + statuses() == ["converted", "unchanged"]
