"""A result fits the file that it is saved as, or is refused before the work."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from menura.audio.read import read_sound
from menura.audio.sound import MAX_CHANNELS, MAX_RATE, MIN_RATE, Sound
from menura.audio.write import format_of, write_sound
from menura.cli import main
from support.runs import throw
from support.sounds import rms, vowel, write
from support.standins import save, tiny_rvc_voice

SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".m4a", ".opus")


@pytest.fixture
def command(models, tmp_path, monkeypatch):
    monkeypatch.setenv("MENURA_MODELS", str(models))
    voice = save(tmp_path / "v.pth", tiny_rvc_voice())
    return lambda *arguments: main(
        ["convert", *map(str, (voice, *arguments)), "--encoder", "tiny-768", "--pitch", "fcpe"]
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(rate=st.integers(MIN_RATE, MAX_RATE), channels=st.integers(1, MAX_CHANNELS))
@example(rate=MAX_RATE, channels=MAX_CHANNELS)
@example(rate=MIN_RATE, channels=8)
@example(rate=88_201, channels=6)
def test_the_encoders_take_all_that_a_format_is_said_to_hold(suffix, tmp_path, rate, channels):
    path = tmp_path / f"a{suffix}"
    rate, channels = format_of(path).nearest_rate(rate), format_of(path).nearest_channels(channels)
    write_sound(path, Sound(np.tile(vowel(0.1, rate), (channels, 1)), rate))
    back = read_sound(path)
    assert (back.rate, len(back.samples)) == (rate, channels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "others"),
    [((16_000, 1), {".opus": (48_000, 1)}), ((96_000, 6), {".mp3": (48_000, 2), ".opus": (48_000, 6)})],
)
def test_a_40k_voice_is_saved_in_every_format(source, others, command, tmp_path):
    path = write(tmp_path / "in.wav", [vowel(1, source[0])] * source[1], source[0])
    for suffix in SUFFIXES:
        assert command(path, tmp_path / f"out{suffix}") == 0
        result = read_sound(tmp_path / f"out{suffix}")
        assert (result.rate, len(result.samples)) == others.get(suffix, source)
        assert result.length / result.rate == pytest.approx(1, abs=0.01)
        assert rms(result.samples) > 0.01


def test_a_batch_fits_its_format_too(command, tmp_path):
    write(tmp_path / "in/a.wav", [vowel(1, 96_000)] * 6, 96_000)
    assert command(tmp_path / "in", tmp_path / "out", "--format", "mp3") == 0
    assert read_sound(tmp_path / "out/a.mp3").rate == 48_000


@pytest.mark.parametrize("batch", [(), ("--format", "mp3"), ("--format", "mp3", "--dry-run")])
def test_a_chosen_rate_that_cannot_be_held_is_refused_before_the_work(batch, command, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("menura.pipeline.scene.Analysis", lambda *_: throw(AssertionError("the work began")))
    path = write(tmp_path / "in/a.wav", vowel(1))
    places = (path.parent, tmp_path / "out") if batch else (path, tmp_path / "out.mp3")
    assert command(*places, "--output-rate", "voice", *batch) == 1
    said = capsys.readouterr().err + "".join(path.read_text() for path in tmp_path.glob("out/*.csv"))
    assert "MP3 cannot hold a sample rate of 40000 Hz. Set 'output_rate' to auto" in said
