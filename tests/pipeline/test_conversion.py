import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import menura
from menura import MenuraError
from menura.audio.filters import resample
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.core.errors import Cancelled
from menura.features.pitch import PitchTracker
from menura.nn.excitation import pulse_train, running_phase
from menura.pipeline.convert import convert
from menura.pipeline.retrieval import mean_of_neighbours, nearest_vectors
from menura.pipeline.settings import ConvertSettings
from support.sounds import SAMPLE_SOURCE, rms, silence, vowel
from support.standins import RecordingHost, save, tiny_rvc_voice

SPEECH = Sound(read_sound(SAMPLE_SOURCE).samples[:, : 3 * 22_050], 22_050)


@pytest.fixture(scope="module")
def shared_host(models):
    return RecordingHost(models)


@pytest.fixture(scope="module")
def voices(quick_voice_path, tmp_path_factory):
    rvc = menura.load_voice(save(tmp_path_factory.mktemp("rvc") / "v.pth", tiny_rvc_voice()), encoder="tiny-768")
    return {"quick": menura.load_voice(quick_voice_path), "rvc": rvc}


@pytest.fixture
def into(shared_host, voices):
    shared_host.cache.clear()

    def run(sound, kind="quick", **chosen):
        sound = sound if isinstance(sound, Sound) else Sound(sound[None], 16_000)
        return convert(shared_host, voices[kind], sound, ConvertSettings(pitch="fcpe", **chosen))

    return run


def median_pitch(host, sound):
    f0 = PitchTracker(host, "fcpe")(resample(sound.mono(), sound.rate, 16_000))
    return float(f0[f0 > 0].median())


@pytest.mark.slow
@settings(max_examples=12)
@given(
    seconds=st.floats(0.1, 1.2),
    rate=st.sampled_from([8_000, 11_025, 22_050, 44_100, 192_000]) | st.integers(8_000, 192_000),
    channels=st.integers(1, 6),
    kind=st.sampled_from(["quick", "rvc"]),
)
def test_any_length_rate_and_channel_count_keeps_its_duration(seconds, rate, channels, kind, into, voices):
    source = Sound(np.tile(vowel(seconds, rate, top_hz=700), (channels, 1)), rate)
    result = into(source, kind).sound
    assert result.rate == max(rate, voices[kind].sample_rate)
    assert result.samples.shape == (channels, round(source.length * result.rate / rate))
    assert result.samples.dtype == np.float32
    assert 0 < np.abs(result.samples).max() <= 0.9901


def test_the_output_rate_can_be_chosen(into):
    assert into(vowel(0.5), output_rate="input").sound.samples.shape == (1, 8_000)
    assert into(Sound(vowel(0.5, 48_000)[None], 48_000), output_rate="voice").sound.samples.shape == (1, 12_000)


@pytest.mark.parametrize(
    ("chosen", "hertz"), [({"shift": 7}, 179.8), ({"shift": -2.5}, 103.9), ({"auto_shift": "off"}, 120)]
)
def test_shifts_move_the_pitch_that_is_heard(chosen, hertz, into, shared_host):
    assert median_pitch(shared_host, into(vowel(1, f0=120), **chosen).sound) == pytest.approx(hertz, rel=0.02)


def test_automatic_shifts_go_to_the_voices_range(into, shared_host, voices):
    own = voices["quick"].info.pitch_range.median
    assert median_pitch(shared_host, into(vowel(1, f0=120)).sound) == pytest.approx(own, rel=0.02)
    assert into(vowel(1, f0=120), auto_shift="song").shift == 12
    unknown = into(vowel(1, f0=120), "rvc")
    assert unknown.shift == 0
    assert "does not record its range" in unknown.remark


def test_the_seed_decides_the_noise_and_the_global_generator_is_left_alone(into):
    state = torch.get_rng_state()
    first, same, other = (into(SPEECH, seed=seed).sound.samples for seed in (1, 1, 2))
    assert np.array_equal(first, same)
    assert not np.allclose(first, other, atol=1e-4)
    assert torch.equal(torch.get_rng_state(), state)


def test_retrieval_changes_the_result_and_protection_takes_some_of_it_back(into):
    plain, protected, replaced = (
        into(SPEECH, retrieval=amount, protect=protect, follow_loudness=0).sound.samples
        for amount, protect in ((0, 0), (1, 1), (1, 0))
    )
    assert 0 < rms(protected - plain) < rms(replaced - plain)


def test_a_quick_voice_has_its_own_usual_retrieval(into, quick_voice_path):
    assert menura.load_voice(quick_voice_path).info.retrieval == 0.15
    assert np.array_equal(into(SPEECH).sound.samples, into(SPEECH, retrieval=0.15).sound.samples)


@pytest.mark.parametrize("search", ["distance", "cosine"])
def test_the_search_is_exact_over_a_large_retrieval_index(search):
    generator = torch.Generator().manual_seed(0)
    index, queries = torch.randn(40_000, 8, generator=generator), torch.randn(5, 8, generator=generator)
    apart = (
        torch.cdist(queries, index) if search == "distance" else -torch.cosine_similarity(queries[:, None], index, 2)
    )
    rows = nearest_vectors(queries, index, search)
    assert torch.equal(rows, apart.argsort(1)[:, : rows.shape[1]])


def test_an_exact_match_or_a_tiny_retrieval_index_gives_no_nan():
    index = torch.randn(3, 8, generator=torch.Generator().manual_seed(0))
    for known, search, wanted in ((torch.cat([index, index]), "distance", index), (index[:1], "cosine", index[:1])):
        assert torch.allclose(mean_of_neighbours(index, known[nearest_vectors(index, known, search)], search), wanted)


@pytest.mark.slow
def test_loudness_follows_the_input_on_request(into):
    source = np.concatenate([vowel(3, level=0.2), vowel(3, level=0.02)])

    def drop(amount):
        result = into(source, "rvc", follow_loudness=amount, output_rate="input").sound.samples[0]
        return rms(result[16_000:32_000]) / rms(result[-32_000:-16_000])

    assert drop(1) == pytest.approx(10, rel=0.1)
    assert drop(0) < 2


@pytest.mark.parametrize("kind", ["quick", "rvc"])
def test_silence_in_gives_silence_out(kind, into):
    for quiet in (silence(1), silence(1) + 0.25):
        assert not into(quiet, kind, follow_loudness=0).sound.samples.any()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["quick", "rvc"])
def test_a_held_note_is_the_same_in_tiles_as_in_one_piece(kind, into, shared_host, monkeypatch):
    monkeypatch.setattr("menura.pipeline.stages.gaussian_noise", lambda _: torch.zeros_like)
    whole = into(vowel(3, f0=233), kind, auto_shift="off").sound.samples
    monkeypatch.setattr("menura.pipeline.synthesis._TILE_FRAMES", 130)
    tiled = into(vowel(3, f0=233), kind, auto_shift="off").sound.samples
    assert any(text.startswith("Synthesizing: 3 of") for text in shared_host.reports[-4:])
    assert np.abs(tiled - whole).max() < 0.02 * whole.std()


def test_the_quick_voice_has_no_pulses_where_the_input_has_no_pitch(into, monkeypatch):
    monkeypatch.setattr("menura.pipeline.stages.gaussian_noise", lambda _: torch.zeros_like)
    whisper = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    result = into(np.concatenate([vowel(1), whisper]), follow_loudness=0, output_rate="input").sound.samples[0]
    assert rms(result[20_000:28_000]) < 1e-3 * rms(result[4_000:12_000])


def test_phase_does_not_drift_and_pulses_have_unit_power():
    f0 = torch.full((1, 60 * 16_000), 250.0)
    phase = running_phase(f0, 16_000, torch.tensor([0.25]))
    assert float(phase[0, -1]) == pytest.approx(0.25, abs=1e-4)
    assert rms(pulse_train(f0[:, :16_000], 16_000, torch.zeros(1)).numpy()) == pytest.approx(1, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["quick", "rvc"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_reduced_precision_stays_close(precision, kind, into, monkeypatch):
    # A fraction of a cent would move the phase.
    monkeypatch.setattr(PitchTracker, "track", lambda _, network, audio: torch.full([1, audio.shape[1] // 160], 220.0))
    source = vowel(0.5)
    exact, reduced = (into(source, kind, precision=name, retrieval=0).sound.samples for name in ("fp32", precision))
    assert 0 < rms(reduced - exact) < {"bf16": 0.04, "fp16": 0.006}[precision] * rms(exact)


def test_speakers_differ_and_a_missing_one_is_refused(into):
    first, second = (into(vowel(0.3), "rvc", speaker=number).sound.samples for number in (0, 2))
    assert not np.allclose(first, second)
    with pytest.raises(MenuraError, match=r"no speaker '3'. Give a number from 0 to 2"):
        into(vowel(0.3), "rvc", speaker=3)


@pytest.mark.parametrize(
    ("samples", "words"),
    [(silence(0), "holds no samples"), (np.ones(1, np.float32), "only 1 samples"), (vowel(0.01), "only 160 samples"),
     (vowel(1) * np.nan, "NaN")],
)  # fmt: skip
def test_unusable_audio_is_refused_by_name(samples, words, into):
    with pytest.raises(MenuraError, match=words):
        into(samples)


def test_a_conversion_can_be_cancelled(models, voices):
    with pytest.raises(Cancelled):
        convert(RecordingHost(models, cancel_at="Encoding content"), voices["quick"], SPEECH, ConvertSettings())


def test_an_encoder_of_another_width_is_refused(shared_host, quick_voice_path):
    with pytest.raises(MenuraError, match="width 768, but the voice needs layer 1 at width 32"):
        convert(shared_host, menura.load_voice(quick_voice_path, encoder="tiny-768"), SPEECH, ConvertSettings())
