"""Clean Audio, and the scene network under it."""

import numpy as np
import pytest
from scipy import signal

import menura
from menura import MenuraError
from menura.audio.read import read_sound
from menura.cli import main
from menura.core.progress import ignore_progress
from menura.scene import frames, network
from menura.scene.frames import Scores
from support.scenes import RATE, host_says, music, scene, with_echo, with_noise
from support.sounds import REAL_SPEECH, decibels_apart, rms, write


def spectral_error(found, wanted):
    spectra = [np.abs(signal.stft(one / rms(one), nperseg=512)[2]) ** 0.5 for one in (found, wanted)]
    return rms(spectra[0] - spectra[1])


@pytest.mark.parametrize(("spoil", "left"), [(with_noise, 0.6), (with_echo, 0.85)])
def test_cleaning_brings_speech_nearer_to_the_dry_one(spoil, left):
    dry = host_says(1)
    result, rate = menura.clean(spoil(dry), RATE)
    assert (rate, result.shape) == (RATE, dry.shape)
    assert spectral_error(result, dry) < left * spectral_error(spoil(dry), dry)


def test_only_the_spoilt_part_changes():
    audio, places = scene(music=music(4), clean=host_says(1), noisy=with_noise(host_says(2)))
    result, untouched = menura.clean(audio, RATE)[0], slice(places["clean"].stop - 3 * RATE)
    assert np.array_equal(result[untouched], audio[untouched])
    assert decibels_apart(result[places["noisy"]], audio[places["noisy"]]) < 15
    assert not np.array_equal(menura.clean(audio, RATE, everywhere=True)[0][untouched], audio[untouched])


def test_the_full_band_and_the_channels_are_kept():
    rate, high = 44_100, signal.butter(8, 8_500, "highpass", fs=44_100, output="sos")
    dry = host_says(1, rate)
    hiss = np.random.default_rng(0).normal(0, rms(dry) / 3, len(dry))
    result, _ = menura.clean(np.stack([dry + hiss, (dry + hiss) / 2]), rate)
    assert decibels_apart(2 * result[1], result[0]) > 60
    wanted, noisy, found = (signal.sosfilt(high, one) for one in (dry, dry + hiss, result[0]))
    assert found @ wanted / (wanted @ wanted) > 0.6
    assert rms(found - wanted) < 0.5 * rms(noisy - wanted)


def test_a_clean_file_is_copied_and_a_noisy_one_is_written_like_its_source(tmp_path, capsys):
    clean, noisy = write(tmp_path / "a.mp3", host_says(1)), write(tmp_path / "b.flac", with_noise(host_says(1)))
    assert main(["clean", str(clean), str(tmp_path / "out.mp3")]) == 0
    assert (tmp_path / "out.mp3").read_bytes() == clean.read_bytes() and "clean enough" in capsys.readouterr().err
    assert main(["clean", str(noisy), str(tmp_path / "out.flac")]) == 0
    assert "Noise is turned down: 0:00 to" in capsys.readouterr().err
    assert decibels_apart(read_sound(tmp_path / "out.flac").samples[0], host_says(1)) > 13
    assert main(["clean", str(noisy), str(clean)]) == 1


@pytest.mark.parametrize("audio", [music(4), np.zeros(RATE)], ids=["music", "silence"])
def test_sound_without_a_voice_is_refused(audio):
    with pytest.raises(MenuraError, match="No speech or singing"):
        menura.clean(audio, RATE)


def test_scores_depend_on_neither_the_tiles_nor_the_level(host, monkeypatch):
    audio = scene(music=music(5), speech=with_noise(host_says(1)))[0]
    whole = Scores.of(host, audio, ignore_progress).values[:, :5]
    assert frames.CONTEXT_SECONDS * RATE >= network.REACH * network.HOP
    monkeypatch.setattr(frames, "TILE_SECONDS", 3)
    assert Scores.of(host, audio / 30, ignore_progress).values[:, :5] == pytest.approx(whole, abs=0.02)


@pytest.mark.skipif(not REAL_SPEECH.is_dir(), reason="needs the real recordings in ../shared/audio")
def test_real_singing_is_voice_and_passes_unchanged():
    sung = read_sound(next(REAL_SPEECH.with_name("singing").glob("*.flac")))
    assert np.array_equal(menura.clean(sung.samples, sung.rate)[0], sung.samples)
