"""Separating, mixing and whole covers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import menura
from menura import MenuraError
from menura.audio.filters import resample
from menura.audio.room import Room
from menura.audio.sound import Sound
from menura.audio.stereo import StereoImage
from menura.cli import main
from menura.jobs.cover import CoverSettings, cover
from menura.jobs.mix import MixSettings, loudness, mix
from menura.jobs.separate import SeparateSettings, separate
from menura.scene.singing import several_voices
from support.scenes import host_says, music
from support.separators import use_function, use_spleeter
from support.sounds import decibels_apart, rms, sung, vowel, write
from support.standins import RecordingHost, snapshot

RATE = 48_000


@pytest.fixture(scope="module")
def backing():
    return Sound(np.stack([vowel(3, RATE, 110, level=0.1), vowel(3, RATE, 165, level=0.05)])[:, :-7], RATE)


def test_loudness_is_that_of_the_standard():
    """BS.1770: a full-scale sine of 997 Hz in one channel reads −3.01."""
    sine = np.sin(2 * np.pi * 997 * np.arange(2 * RATE) / RATE).astype(np.float32)
    assert loudness(np.stack([sine, 0 * sine]), RATE) == pytest.approx(-3.01, abs=0.1)


@pytest.mark.parametrize("reverb", [0, 0.6])
def test_the_new_vocal_is_as_loud_as_the_old_in_the_songs_own_shape(reverb, backing):
    old, new = Sound(np.stack([vowel(3, RATE, 300, level=0.08)] * 2), RATE), Sound(vowel(3, level=0.01)[None], 16_000)
    song = mix(RecordingHost(None), new, backing, old, MixSettings(reverb=reverb))
    assert (song.rate, song.samples.shape) == (RATE, backing.samples.shape)
    vocal = song.samples - backing.samples
    assert loudness(vocal, RATE) == pytest.approx(loudness(old.samples, RATE), abs=0.1)
    assert np.allclose(vocal[0], vocal[1], atol=1e-6) == (reverb == 0)


def test_a_muted_or_silent_vocal_gives_the_backing(backing):
    loud = Sound(backing.samples / np.abs(backing.samples).max(), RATE)
    for samples, decibels in ((vowel(3), -60), (0 * vowel(3), 0)):
        song = mix(
            RecordingHost(None), Sound(samples[None], 16_000), loud, None, MixSettings(vocal_db=decibels, shift=-12)
        )
        assert np.array_equal(song.samples, loud.samples)


@given(st.floats(0.1, 30), st.floats(-20, 12), st.floats(0.01, 1))
def test_it_never_clips_and_turns_down_only_around_the_peaks(level, decibels, seconds):
    music = Sound(vowel(2, level=0.2)[None], 16_000)
    song = mix(
        RecordingHost(None),
        Sound(vowel(seconds, level=level)[None], 16_000),
        music,
        None,
        MixSettings(decibels, reverb=0),
    )
    assert np.abs(song.samples).max() <= 0.99 + 1e-6
    assert np.allclose(song.samples[:, -8000:], music.samples[:, -8000:], atol=1e-6)


def test_another_shift_transposes_the_backing_the_short_way(backing):
    song = mix(
        host := RecordingHost(None), Sound(vowel(1)[None], 16_000), backing, None, MixSettings(vocal_db=-60, shift=10)
    )
    strongest = np.fft.rfftfreq(song.length, 1 / RATE)[np.abs(np.fft.rfft(song.samples)).argmax(1)]
    assert strongest == pytest.approx(np.array([110, 165]) * 2 ** (-2 / 12), rel=0.002)
    assert song.samples.shape == backing.samples.shape
    assert host.notices == [
        "The vocal is 2.0 s shorter than the backing. Both start together. If it is a preview, convert the whole.",
        "The backing was transposed by -2 semitones.",
    ]


@pytest.mark.slow
def test_the_real_network_gives_stereo_stems_that_add_up(tmp_path, stand_in_models):
    host, song = RecordingHost(tmp_path), Sound(vowel(1.2, 32_000)[None], 32_000)
    with pytest.raises(MenuraError, match=r"Download https://download\.pytorch\.org/.* save it as .*separators"):
        separate(host, song, SeparateSettings())
    vocals, rest = separate(RecordingHost(stand_in_models), song, SeparateSettings())
    assert vocals.samples.shape == (2, song.length) and rms(vocals.samples) > 1e-4
    assert np.allclose(vocals.samples + rest.samples, song.samples, atol=1e-6)


def mixed_vocal(new, old, **settings):
    silence = Sound(np.zeros_like(old), RATE)
    host = RecordingHost(None)
    return mix(host, Sound(new, RATE), silence, Sound(old, RATE), MixSettings(**settings)).samples, host.notices


def test_a_change_of_key_keeps_the_drums_sharp_and_in_time():
    beats, size = np.arange(RATE // 2, 6 * RATE, RATE // 2), RATE // 50
    drums = np.zeros((1, 6 * RATE), np.float32)
    for beat in beats:
        drums[0, beat : beat + size] = 0.2 * np.random.default_rng(beat).normal(size=size) * np.logspace(0, -2, size)
    for shift in (3, -3):
        moved = mix(RecordingHost(None), Sound(0 * drums, RATE), Sound(drums, RATE), None, MixSettings(shift=shift))
        on_the_beat = sum(np.square(moved.samples[0, beat - size // 10 : beat + size // 2]).sum() for beat in beats)
        assert on_the_beat > 0.85 * np.square(moved.samples).sum() > 0.5 * np.square(drums).sum()


def test_the_new_vocal_gets_the_old_ones_place_and_width_unless_it_has_its_own():
    old, double, new = (np.resize(host_says(number, RATE), 6 * RATE) for number in (1, 2, 3))
    verse, chorus = slice(0, 2 * RATE), slice(4 * RATE, None)
    original = np.stack([old + double / 2, old - double / 2])
    original[:, : 3 * RATE] = np.outer([1, 0.5], old[: 3 * RATE])
    placed, _ = mixed_vocal(new[None], original, reverb=0)
    assert rms(placed[1, verse]) / rms(placed[0, verse]) == pytest.approx(0.5, abs=0.02)
    assert np.corrcoef(placed[:, verse])[0, 1] > 0.98
    assert np.corrcoef(placed[:, chorus])[0, 1] == pytest.approx(np.corrcoef(original[:, chorus])[0, 1], abs=0.15)
    assert np.corrcoef(placed.sum(0), new)[0, 1] > 0.99
    own = np.stack([new, double])
    kept, _ = mixed_vocal(own, original, reverb=0)
    assert decibels_apart(kept * rms(own) / rms(kept), own) > 60


def reverb_of(dry, seconds, delay, decibels):
    times = np.arange(round(seconds * RATE)) / RATE
    tails = np.random.default_rng(1).normal(size=(2, len(times))) * 10 ** (-3 * times / seconds)
    tails = np.pad(tails * 10 ** (decibels / 20) / np.linalg.norm(tails[0]), ((0, 0), (round(delay * RATE), 0)))
    return signal.oaconvolve(dry, tails, axes=1)[:, : dry.shape[1]].astype(np.float32)


@pytest.mark.parametrize(("seconds", "delay", "decibels"), [(0.6, 0.02, -14), (2.5, 0.08, -6)])
def test_a_room_is_measured_from_a_voice_and_its_reverb(seconds, delay, decibels):
    dry = np.tile(np.concatenate([np.pad(host_says(number, RATE), (0, RATE)) for number in (1, 2)]), (2, 1))
    room = Room.of(dry, reverb_of(dry, seconds, delay, decibels), RATE)
    assert room.seconds == pytest.approx(seconds, rel=0.2) and room.delay == pytest.approx(delay, abs=0.021)
    made = room.reverb_of(dry[0], RATE)
    assert 20 * np.log10(rms(made) / rms(dry)) == pytest.approx(decibels, abs=1.5)
    assert StereoImage.of(made, RATE).wide_share == pytest.approx(0.5, abs=0.15)


def test_a_harmony_is_found_where_it_sings_but_reverb_is_none():
    melody = np.repeat(220 * 2 ** (np.array([0, 2, 0, -2, 0, 2, 0, 2, 0, -2, 0, 2]) / 12), 100).astype(np.float32)
    lead, harmony = sung(melody, RATE)[None], sung(melody * 2 ** (4 / 12), RATE)[None] * 10 ** (-9 / 20)
    harmony[:, : 6 * RATE] = 0
    ((start, end),) = several_voices(Sound((lead + harmony).astype(np.float32), RATE), melody)
    assert 4.5 < start < 6.5 and end > 11.5
    assert several_voices(Sound(lead + reverb_of(np.tile(lead, (2, 1)), 1.5, 0.02, -10), RATE), melody) == []


def highs(samples):
    return rms(signal.sosfilt(signal.butter(12, 14_000, "high", fs=RATE, output="sos"), samples)) / rms(samples)


def singer():
    """With breath all the way up."""
    speech = host_says(1, RATE)[: 3 * RATE]
    return speech + (0.1 * np.abs(speech) * np.random.default_rng(0).normal(size=len(speech))).astype(np.float32)


def test_a_cover_restores_the_top_octave_and_a_mix_names_it(host, quick_voice_path, monkeypatch, models):
    use_function(monkeypatch, models, lambda song: song)
    voice, song = menura.load_voice(quick_voice_path), Sound(singer()[None], RATE)
    dull = cover(host, voice, song, CoverSettings(restore_highs=False)).stems["dry_vocal"].samples
    assert highs(dull) < 0.1 * highs(song.samples) and any("may sound dull" in text for text in host.notices)
    restored = cover(host, voice, song, CoverSettings()).stems["dry_vocal"].samples
    assert highs(restored) == pytest.approx(highs(song.samples), rel=0.25)
    original = np.tile(song.samples, (2, 1))
    mixed, notices = mixed_vocal(dull, original)
    # The vocal may be one that hides its speaker.
    assert highs(mixed) < 0.1 * highs(original) and "nothing over" in notices[0]
    assert not any("nothing over" in text for text in mixed_vocal(restored, original)[1])


def test_a_shift_that_leaves_the_voices_range_names_the_one_within_it(host, quick_voice_path, monkeypatch, models):
    use_function(monkeypatch, models, lambda song: song)
    voice, song = menura.load_voice(quick_voice_path), Sound(singer()[None], RATE)
    octaves = cover(host, voice, song, CoverSettings()).shift
    assert not host.said("the voice's range")
    cover(host, voice, song, CoverSettings(shift=octaves - 11))
    assert host.said("is now under the voice's range") and host.said(f"{octaves + 1:+g} gives the same key")


def test_backing_vocals_are_kept_or_converted_and_the_stems_add_up(host, quick_voice_path, monkeypatch, models):
    use_function(monkeypatch, models, lambda song: 0.6 * song)
    use_function(monkeypatch, models, lambda vocals: vocals * vocals.new_tensor([[1], [0]]), "karaoke", "lead")
    use_function(monkeypatch, models, lambda vocal: 0.8 * vocal, "dereverb", "dry")
    voice, song = menura.load_voice(quick_voice_path), np.stack([host_says(one, 44_100)[:88_200] for one in (1, 2)])
    old_harmony = 0.6 * song * [[0], [1]]

    def covered(**settings):
        result = cover(host, voice, Sound(song, 44_100), CoverSettings(**settings))
        stems = {name: stem.samples for name, stem in result.stems.items()}
        assert all(stem.shape == song.shape for stem in stems.values())
        assert decibels_apart(stems["wet_vocal"] + stems["backing_vocals"] + stems["backing"], result.mix.samples) > 100
        return stems

    kept = covered(backing_vocals="keep", reverb=0)
    assert decibels_apart(kept["backing_vocals"], old_harmony) > 60 and decibels_apart(kept["backing"], 0.4 * song) > 60
    assert rms(kept["wet_vocal"][1]) < 0.01 * rms(kept["wet_vocal"][0]) and np.array_equal(*kept["dry_vocal"])
    moved = covered(backing_vocals="keep", shift=2)
    assert all(decibels_apart(moved[name], kept[name]) < 3 for name in ("backing_vocals", "backing"))
    converted = covered(backing_vocals="convert", dereverb=True)["backing_vocals"]
    assert decibels_apart(converted, old_harmony) < 3 and rms(converted[0]) < 0.5 * rms(converted[1])
    assert loudness(converted, 44_100) == pytest.approx(loudness(old_harmony, 44_100), abs=0.1)
    assert sum("a room like the one that was taken off" in text for text in host.notices) == 2


def test_a_song_without_a_vocal_is_refused_by_cover_and_named_by_separate(host, quick_voice_path, monkeypatch, models):
    use_spleeter(monkeypatch, models)
    song = Sound(resample(music(4), 16_000, 44_100)[None], 44_100)
    with pytest.raises(MenuraError, match="No vocal was found in the song"):
        cover(host, menura.load_voice(quick_voice_path), song, CoverSettings())
    separate(host, song, SeparateSettings())
    assert "No vocal was found" in host.notices[-1]


def test_the_three_jobs_refuse_a_long_song_and_lose_no_file(models, quick_voice_path, tmp_path, monkeypatch, capsys):
    use_function(monkeypatch, models, lambda song: song / 2)
    monkeypatch.setenv("MENURA_MODELS", str(models))
    monkeypatch.chdir(tmp_path)
    song, voice = (singer(), RATE), menura.load_voice(quick_voice_path)
    write(tmp_path / "song.wav", *song)
    write(tmp_path / "stems/cover - backing.wav", vowel(1))
    before = snapshot(tmp_path)

    def refusal(line):
        assert main([str(quick_voice_path) if word == "VOICE" else word for word in line.split()]) == 1
        return capsys.readouterr().err

    assert "would be one file" in refusal("separate song.wav same.wav same.wav")
    assert "which the job reads" in refusal("separate song.wav a.wav song.wav --overwrite")
    assert "which the job reads" in refusal("mix a.wav b.wav song.wav --original song.wav --overwrite")
    assert "cover - backing.wav" in refusal("cover VOICE song.wav cover.wav --stems stems")
    monkeypatch.setattr("menura.jobs.songs.LONGEST_MINUTES", 1 / 60)
    for line in ("separate song.wav a.wav b.wav", "mix song.wav song.wav a.wav", "cover VOICE song.wav a.wav"):
        assert "minutes long" in refusal(line)
    for job, arguments in ((menura.separate, song), (menura.mix, (song, song)), (menura.cover, (voice, *song))):
        with pytest.raises(MenuraError, match="minutes long"):
            job(*arguments)
    assert snapshot(tmp_path) == before
