"""menura.LiveConverter: its delay, its indifference to how the input is cut, and changes while it runs."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

import menura
from menura.audio.level import frame_power
from menura.core.devices import inferring
from menura.features.content import ContentEncoder
from menura.features.encoder_files import default_stream
from menura.features.pitch import PitchTracker
from menura.features.streams import Inputs
from menura.live.analysis import LiveAnalysis
from menura.live.pipeline import LivePipeline
from menura.live.timing import LOOK_AHEAD, PAST
from menura.voices.voice import Voice
from support.scenes import guest_says, host_says
from support.sounds import decibels_apart, rms, silence, vowel
from support.standins import save, tiny_rvc_voice

RATE = 16_000


@pytest.fixture(autouse=True)
def own_models(models, monkeypatch):
    monkeypatch.setenv("MENURA_MODELS", str(models))


@pytest.fixture(scope="module")
def voice(quick_voice_path):
    return menura.load_voice(quick_voice_path)


def pitch_of(samples, rate=RATE):
    f0 = menura.pitch(samples, rate).f0
    return np.median(f0[f0 > 0])


def windows(audio, block):
    """Each step's audio, so that the first block starts with the `audio`."""
    padded = np.pad(audio, (160 * PAST, 160 * (block + LOOK_AHEAD)))
    return (padded[start:][: 160 * (PAST + block + LOOK_AHEAD)] for start in range(0, len(audio), 160 * block))


@pytest.mark.parametrize("rate", [16_000, 22_050, 48_000])
def test_any_way_of_cutting_gives_the_same_samples(voice, rate):
    speech, random = host_says(1, rate)[:rate], np.random.default_rng(rate)
    whole, converter = menura.LiveConverter(voice, rate).process(speech), menura.LiveConverter(voice, rate)
    pieces = np.split(speech, np.sort([0, 1, 1, *random.integers(rate, size=20)]))
    results = list(map(converter.process, pieces))
    assert list(map(len, results)) == list(map(len, pieces)) and whole.dtype == np.float32
    assert rms(whole) > 0.01 and decibels_apart(np.concatenate(results), whole) > 60


@pytest.mark.parametrize(("rate", "block"), [(44_100, 0), (22_050, 200)])
def test_the_delay_is_what_latency_says(voice, rate, block):
    converter = menura.LiveConverter(voice, rate, block=block)
    source = np.concatenate([part for gap in (0.33, 0.25, 0.4) for part in (silence(gap, rate), vowel(0.2, rate))])
    source = np.pad(source, (0, rate // 2))
    heard, played = (np.sqrt(frame_power(sound, rate)) for sound in (source, converter.process(source)))
    lag = np.correlate(played, heard, "full").argmax() - len(heard) + 1
    assert converter.latency == pytest.approx(0.25 if block else 0.15, abs=1e-4)
    assert lag / 100 == pytest.approx(converter.latency, abs=0.011)


def test_a_note_has_no_seams_and_keeps_its_level(voice):
    result = menura.LiveConverter(voice, RATE, auto_shift="off").process(vowel(3, f0=200))[RATE:]
    power = np.abs(np.fft.rfft(result * np.hanning(len(result)))) ** 2
    # Seams in the phase would put sidebands at the block rate around each harmonic.
    hertz = np.fft.rfftfreq(len(result), 1 / RATE)
    assert (
        power[np.abs(hertz - 200) < 4].sum() > 30 * power[(np.abs(hertz - 200) > 8) & (np.abs(hertz - 200) < 40)].sum()
    )
    assert rms(result) == pytest.approx(rms(vowel(1)), rel=0.25)


def test_the_automatic_shift_settles_and_then_holds(voice):
    converter = menura.LiveConverter(voice, RATE, auto_shift="speech")
    settled = converter.process(vowel(3, f0=110))[-RATE:]
    assert pitch_of(settled) == pytest.approx(voice.info.pitch_range.median, rel=0.02)
    assert pitch_of(converter.process(vowel(3, f0=165))[-RATE:]) == pytest.approx(1.5 * pitch_of(settled), rel=0.02)


def test_settings_and_the_voice_change_without_a_click(voice, tmp_path):
    other = menura.load_voice(save(tmp_path / "other.pth", tiny_rvc_voice()), encoder="tiny-768")
    converter, note = menura.LiveConverter(voice, RATE, shift=0.5, pitch="fcpe"), vowel(0.8, f0=200)
    results = [converter.process(note) for _ in range(2)]
    for change in ({"shift": 7}, {"retrieval": 1}, {"gate": 0}, {"gate": -60}, {"voice": other}, {"voice": voice}):
        converter.update(**change)
        results.append(converter.process(note))
    assert pitch_of(results[2][RATE // 4 :]) == pytest.approx(300, rel=0.02)
    assert not results[4][RATE // 4 :].any() and results[5].any()
    assert converter.latency == 0.15
    steepness = [np.abs(np.diff(np.concatenate([before[-1:], one]))) for before, one in pairwise(results)]
    # A change takes effect within the first blocks, and the rest shows what is usual for the new setting.
    usual = [one[RATE // 3 :].max() for one in steepness]
    for number, one in enumerate(steepness[1:]):
        assert one[: RATE // 3].max() < 1.6 * max(usual[number : number + 2]), number


def test_after_a_change_to_a_quieter_voice_the_result_is_as_loud_as_the_input(tmp_path):
    stored, voices = tiny_rvc_voice(), []
    for gain in (200, 1 / 3):
        stored["weight"]["dec.conv_post.weight"] *= gain
        voices.append(menura.load_voice(save(tmp_path / f"{len(voices)}.pth", stored), encoder="tiny-768"))
    converter, note = menura.LiveConverter(voices[0], RATE, follow_loudness=0.25, pitch="fcpe"), vowel(2, f0=200)
    converter.process(note)
    converter.update(voice=voices[1])
    assert rms(converter.process(note)[RATE // 3 :]) == pytest.approx(rms(note), rel=0.12)


def test_none_of_the_inputs_own_sound_comes_through(voice):
    converter = menura.LiveConverter(voice, RATE, shift=7)
    result = converter.process(vowel(1, f0=200, top_hz=250))
    assert np.abs(result[: RATE // 10]).max() < 1e-4
    spectrum, hertz = np.abs(np.fft.rfft(result * np.hanning(RATE))), np.arange(RATE // 2 + 1)
    assert spectrum[np.abs(hertz - 200) < 5].max() < spectrum[np.abs(hertz - 300) < 5].max() / 20


def test_a_long_pause_stays_silent_and_spoils_nothing(voice):
    hiss, note = np.random.default_rng(0).normal(0, 3e-4, 4 * RATE).astype(np.float32), vowel(1)
    converter = menura.LiveConverter(voice, RATE)
    before, pause, after = map(converter.process, (note, hiss, note))
    assert not pause[RATE // 2 :].any()
    assert rms(after) == pytest.approx(rms(before), rel=0.3) and np.abs(after).max() < 1.5 * np.abs(before).max()


def test_a_voice_without_pitch_converts(tmp_path):
    stored = tiny_rvc_voice() | {"f0": 0}
    stored["weight"] = {
        name: values
        for name, values in stored["weight"].items()
        if not any(part in name for part in ("emb_pitch", "m_source", "noise_convs"))
    }
    converter = menura.LiveConverter(menura.load_voice(save(tmp_path / "v.pth", stored), encoder="tiny-768"), RATE)
    assert rms(converter.process(host_says(1)[:RATE])) > 0.005 and converter.latency == 0.29


def test_bad_input_is_refused_and_the_stream_goes_on(voice):
    converter, clean = (menura.LiveConverter(voice, RATE) for _ in range(2))
    for bad in (np.zeros((2, 9)), np.zeros(9, np.int16), np.array([0, np.nan]), np.array([32_000.0])):
        with pytest.raises(menura.MenuraError, match="floats from -1 to 1"):
            converter.process(bad)
    for change, words in (({"block": 200}, "cannot change"), ({"shift": 99}, "-36"), ({"speaker": "7"}, "no speaker")):
        with pytest.raises(menura.MenuraError, match=words):
            converter.update(**change)
    assert np.array_equal(converter.process(vowel(0.4)), clean.process(vowel(0.4)))
    for rate, settings, words in (
        (11_025, {}, "44100"),
        (RATE, {"block": 50}, "multiple of 20"),
        (RATE, {"x": 1}, "gate"),
    ):
        with pytest.raises(menura.MenuraError, match=words):
            menura.LiveConverter(voice, rate, **settings)


@pytest.mark.slow
def test_streaming_features_follow_those_of_the_whole_clip(host, voice, aligner):
    speech = np.concatenate([guest_says(1), guest_says(3)])[: 6 * RATE]
    stream, tracker = default_stream(host, "wav2vec2"), PitchTracker(host, "fcpe-fine")
    info = replace(voice.info, inputs=Inputs((stream,), "fcpe-fine"))
    with inferring():
        content, f0 = ContentEncoder(host, stream)(speech), tracker(speech)
        pipeline = LivePipeline(host, Voice(info, voice.network), {}, None)

        def features(block):
            analyse = LiveAnalysis(pipeline, block)
            for window in windows(speech, block):
                found = analyse(torch.from_numpy(window), torch.ones(()), torch.zeros(()))
                yield found.content[PAST // 2 :][: block // 2], found.f0[PAST:][:block]

        steps, at_once = list(features(10)), next(features(600))[0]
        longer = torch.cat([rows for rows, _ in features(100)])
    assert torch.cosine_similarity(at_once - at_once.mean(0), content - content.mean(0)).mean() > 0.985
    live_content, live_f0 = (torch.cat(parts) for parts in zip(*steps, strict=True))
    likeness = [
        torch.cosine_similarity(live_content.roll(rows, 0) - live_content.mean(0), content - content.mean(0)).mean()
        for rows in (-1, 0, 1)
    ]
    # A block of 100 ms hears little of what follows it. A row early or late must be clearly worse.
    assert likeness[1] > 0.63 and likeness[1] > max(likeness[0], likeness[2]) + 0.08
    assert torch.cosine_similarity(longer - longer.mean(0), content - content.mean(0)).mean() > 0.82
    both = (f0 > 0) & (live_f0 > 0)
    assert ((f0 > 0) == (live_f0 > 0)).float().mean() > 0.93
    assert (1200 * (live_f0 / f0)[both].log2()).abs().quantile(0.9) < 10
