"""A downloaded voice's pitch range, from a sample of it."""

import numpy as np
import pytest

import menura
from menura import MenuraError
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.audio.write import encode_sound
from menura.cli import main
from menura.features.pitch import FCPE_FILE
from menura.jobs.load import open_voice
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings
from menura.voices.load import LoadSettings
from support.sounds import SAMPLE_RECORDINGS, SAMPLE_SOURCE, silence, sung, vowel, write
from support.standins import RecordingHost, save, save_zip, tiny_rvc_voice

WOMAN, MAN = SAMPLE_RECORDINGS / "01.ogg", SAMPLE_SOURCE


@pytest.fixture
def fresh(tmp_path):
    return RecordingHost(tmp_path / "models")


@pytest.fixture
def zipped(tmp_path, fresh):
    def load(**members):
        members = {name.replace("_", "."): data for name, data in members.items()}
        members["Ann.pth"] = save(tmp_path / "Ann.pth", tiny_rvc_voice()).read_bytes()
        return open_voice(fresh, save_zip(tmp_path / "Ann.zip", members), LoadSettings())

    return load


@pytest.mark.slow
def test_a_sample_gives_the_shift_and_its_range_is_kept_for_that_file_alone(host, fresh, tmp_path):
    path, other = (save(tmp_path / f"{name}.pth", tiny_rvc_voice() | {"info": name}) for name in ("a", "b"))
    chosen, sample = LoadSettings(encoder="tiny-768"), Sound(sung(np.linspace(200, 240, 200))[None], 16_000)
    voice = open_voice(fresh, path, chosen, sample)
    source = Sound(vowel(0.5, f0=110)[None], 16_000)
    assert convert(host, voice, source, ConvertSettings(pitch="fcpe")).shift == pytest.approx(12, abs=0.3)
    later = open_voice(RecordingHost(tmp_path / "models"), path.rename(tmp_path / "renamed.pth"), chosen)
    assert later.info.pitch_range == voice.info.pitch_range
    assert "given earlier" in later.remarks[-1]
    assert open_voice(fresh, other, chosen).info.pitch_range is None


def test_the_command_line_takes_a_sample_and_an_export_carries_its_range(tmp_path, monkeypatch):
    monkeypatch.setenv("MENURA_MODELS", str(tmp_path / "models"))
    path = save(tmp_path / "v.pth", tiny_rvc_voice())
    assert main(["export", str(path), str(tmp_path / "shared.pth"), "--sample", str(WOMAN)]) == 0
    assert 170 < menura.load_voice(tmp_path / "shared.pth").info.pitch_range.median < 260


def test_a_sample_without_pitch_is_refused(fresh, tmp_path):
    path = save(tmp_path / "v.pth", tiny_rvc_voice())
    for samples in (silence(3), vowel(0.01)):
        with pytest.raises(MenuraError, match="under a second of pitch"):
            open_voice(fresh, path, LoadSettings(), read_sound(write(tmp_path / "s.wav", samples)))


def test_a_zips_preview_counts_but_not_what_it_was_converted_from(zipped):
    voice = zipped(preview_ogg=WOMAN.read_bytes(), original_ogg=MAN.read_bytes(), broken_mp3=b"nothing")
    assert 170 < voice.info.pitch_range.median < 260
    assert "from preview.ogg in its zip" in voice.remarks[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"a_ogg": WOMAN.read_bytes(), "b_ogg": MAN.read_bytes()}, "differ too much"),
        ({"cover_wav": encode_sound(Sound(sung(np.repeat([220, 330, 247] * 3, 90))[None], 16_000), ".wav")}, "singing"),
        ({"a_mp3": b"nothing"}, "not audio"),
    ],
    ids=["two people", "a song", "damaged"],
)
def test_doubtful_sounds_in_a_zip_give_no_range_and_a_reason(members, words, zipped):
    voice = zipped(**members)
    assert voice.info.pitch_range is None
    assert words in voice.remarks[-1]


def test_a_zip_opens_where_the_tracker_cannot_be_had(zipped, without_packaged_weights):
    without_packaged_weights(FCPE_FILE)
    assert "could not be downloaded" in zipped(a_ogg=WOMAN.read_bytes()).remarks[-1]


def test_the_test_phrase_of_an_export_is_no_sample(tmp_path):
    voice = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice()))
    back = menura.load_voice(*menura.export(voice, tmp_path / "v.zip"))
    assert back.info.pitch_range is None
    assert not any("pitch" in remark for remark in back.remarks)
