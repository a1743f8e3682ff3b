"""Convert leaves alone what is not voice, or not the chosen person."""

import numpy as np
import pytest

import menura
from menura import MenuraError
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.cli import main
from menura.jobs.convert import convert_request, convert_sound
from support.scenes import RATE, guest_says, host_says, music, podcast, scene, untouched, with_echo, with_noise
from support.sounds import decibels_apart, rms, write

pytestmark = pytest.mark.slow


@pytest.fixture
def voice(quick_voice_path, models, monkeypatch):
    monkeypatch.setenv("MENURA_MODELS", str(models))
    return menura.load_voice(quick_voice_path)


@pytest.fixture
def cast(host, voice):
    def convert(samples, only=None, **chosen):
        clip = None if only is None else Sound(only[None], RATE)
        request = convert_request(host, voice, {"output_rate": "input"} | chosen, only=clip)
        return convert_sound(request, Sound(np.atleast_2d(samples), RATE))

    return convert


def unchanged(result, source, places):
    """The parts that are the source's very samples; the others must be nothing like it."""
    same = {name for name, place in places.items() if np.array_equal(result[..., place], source[..., place])}
    assert all(
        decibels_apart(result[..., places[name]], source[..., places[name]]) < 3 for name in places.keys() - same
    )
    return same


def test_music_passes_through_and_is_listed(cast, host):
    audio, places = scene(first=guest_says(1), music=music(4), second=guest_says(3))
    result = cast(audio)
    assert unchanged(result.sound.samples[0], audio, places) == {"music"}
    ((start, stop),) = result.scene.unchanged["Music"]
    # The pauses on both sides belong to it.
    assert places["first"].stop <= start * RATE < places["music"].start
    assert places["music"].stop < stop * RATE <= places["second"].start
    assert host.said("Music passes through unchanged: 0:0") and not result.scene.doubtful
    everything = cast(audio, keep_background=False)
    assert not unchanged(everything.sound.samples[0], audio, places)
    assert result.shift == pytest.approx(cast(scene(first=guest_says(1), second=guest_says(3))[0]).shift, abs=0.3)


def test_a_given_pitch_track_shifts_a_person_by_their_own_pitch_alone(cast, host, voice):
    audio = podcast()[0]
    request = convert_request(host, voice, {"person": "B"}, pitch=menura.pitch(audio, RATE))
    shift = convert_sound(request, Sound(audio[None], RATE)).shift
    assert shift == pytest.approx(cast(audio, person="B").shift, abs=0.3)


@pytest.mark.parametrize("choice", [{"person": "B"}, {"only": guest_says(5)}], ids=["person", "only"])
def test_one_person_is_converted_and_the_others_are_untouched(choice, cast, host):
    audio, places = podcast()
    assert unchanged(cast(audio, **choice).sound.samples[0], audio, places) == {"intro", "host1", "host2", "host3"}
    assert host.said("Only person B is converted") and host.said("Others' speech passes through unchanged")


def test_a_chain_recasts_a_scene(cast):
    audio, places = podcast()
    first = cast(audio, only=guest_says(5)).sound.samples[0]
    assert untouched(cast(first, only=host_says(9)).sound.samples[0], first, places) == {"intro", "guest1", "guest2"}


def test_a_preview_keeps_the_letters_and_the_times_of_the_whole(cast):
    audio, places = podcast()
    start, stop = places["guest1"].start // RATE, places["host2"].start // RATE + 2
    result = cast(audio, person="A", preview=f"{start}-{stop}")
    assert np.array_equal(result.sound.samples[0, RATE : 2 * RATE], audio[(start + 1) * RATE :][:RATE])
    assert result.scene.person == "A" and result.scene.unchanged["Others' speech"][0][0] >= start


@pytest.mark.parametrize(
    ("audio", "choice", "message"),
    [
        (podcast()[0], {"preview": "0-3.5"}, "in this range of the audio.*Give 'preview' another range"),
        (music(4), {}, "No speech or singing was found in the audio, so nothing was changed.*'keep_background'"),
        (music(4), {"person": "A"}, "No speech or singing"),
        (host_says(1), {"only": guest_says(1)}, "Nobody here sounds like the clip 'only'"),
        (host_says(1), {"person": "B"}, "There is no person B.*One person was found"),
    ],
)
def test_a_source_without_the_voice_is_refused(audio, choice, message, cast):
    with pytest.raises(MenuraError, match=message):
        cast(audio, **choice)


@pytest.mark.parametrize(
    ("doubt", "spoil"),
    [("Echo", with_echo), ("Noise", with_noise), ("Music under", lambda speech: speech + music(9)[: len(speech)] / 2)],
)
def test_doubtful_passages_are_given_with_their_times(doubt, spoil, cast):
    audio, places = scene(clean=host_says(2), spoilt=spoil(host_says(3)), again=host_says(4))
    (times,) = [times for text, times in cast(audio).scene.doubtful.items() if text.startswith(doubt)]
    wanted = places["spoilt"].start / RATE, places["spoilt"].stop / RATE
    assert (times[0][0], times[-1][1]) == pytest.approx(wanted, abs=2)


def test_each_speaker_stays_in_their_place(cast):
    audio, places = scene(left=guest_says(1), right=guest_says(3))
    is_left = np.arange(len(audio)) < places["left"].stop + RATE // 2
    result = cast(np.stack([audio * np.where(is_left, 1, 0.25), audio * np.where(is_left, 0.5, 1)]).astype("f")).sound
    ratios = [rms(result.samples[1, place]) / rms(result.samples[0, place]) for place in places.values()]
    assert ratios == pytest.approx([0.5, 4], rel=0.05)


def test_a_long_file_on_disk_gives_what_memory_gives(voice, quick_voice_path, tmp_path, monkeypatch):
    audio, places = podcast()
    monkeypatch.setattr("menura.jobs.convert._LONGEST_IN_MEMORY_SECONDS", 1)
    source, clip = (
        write(tmp_path / "in.wav", [audio, audio / 2], subtype="FLOAT"),
        write(tmp_path / "b.wav", guest_says(5)),
    )
    assert main(["convert", *map(str, (quick_voice_path, source, tmp_path / "out.wav", "--only", clip))]) == 0
    result = read_sound(tmp_path / "out.wav").samples
    assert unchanged(result, read_sound(source).samples, places) == {"intro", "host1", "host2", "host3"}
    in_memory, _ = menura.convert(voice, [audio, audio / 2], RATE, only=clip, output_rate="input")
    assert decibels_apart(result, in_memory) > 60


def test_a_line_without_a_voice_fails_alone(voice, tmp_path):
    for name, samples in (("jingle", music(4)), ("line", scene(music=music(3), speech=guest_says(1))[0])):
        write(tmp_path / f"in/{name}.wav", samples)
    failed, converted = menura.convert_folder(voice, tmp_path / "in", tmp_path / "out")
    assert failed["status"] == "failed" and "No speech or singing" in failed["problems"]
    assert converted["status"] == "converted" and "Music passes through" in converted["problems"]
    rows = menura.convert_folder(voice, tmp_path / "in", tmp_path / "out", keep_background=False)
    assert [row["status"] for row in rows] == ["converted"] * 2


def test_a_short_line_that_is_clipped_or_has_two_voices_is_reported(voice, tmp_path):
    first, second = (says(1)[RATE // 2 : 2 * RATE] for says in (host_says, guest_says))
    lines = {"clipped": (first * 4 / np.abs(first).max()).clip(-1, 1), "plain": first, "two": first + second}
    for name, samples in lines.items():
        write(tmp_path / f"in/{name}.wav", samples)
    problems = {row["file"]: row["problems"] for row in menura.convert_folder(voice, tmp_path / "in", tmp_path / "out")}
    assert "The voice is clipped in" in problems["clipped.wav"] and "Two people speak at once" in problems["two.wav"]
    assert not problems["plain.wav"]
