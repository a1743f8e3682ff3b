"""Flow voices: training with a vocoder, converting, repairing and drawing."""

import shutil

import numpy as np
import pytest
import torch

import menura
from menura import MenuraError
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.core.errors import Cancelled
from menura.jobs.generate import repair
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings, RepairSettings
from menura.training.run import Run
from support.runs import metrics, newest, weights
from support.sounds import SAMPLE_SOURCE, decibels_apart, rms
from support.standins import RecordingHost, snapshot

FAST = RepairSettings(flow_steps=2)


@pytest.fixture(scope="module")
def voice(flow_voice_path):
    return menura.load_voice(flow_voice_path)


@pytest.fixture(scope="module")
def speech():
    sound = read_sound(SAMPLE_SOURCE)
    return Sound(sound.samples[:, : 2 * sound.rate], sound.rate)


def test_the_run_learns_logs_by_noise_level_and_exports_its_average(flow_voice_path, voice):
    first, *_, last = metrics(flow_voice_path)
    assert last["val/loss"] < 0.8 * first["val/loss"]
    assert sum(name.startswith("val/noise_") for name in last) >= 2
    assert sum(name.startswith("by_noise/") for name in last) >= 8
    heard = {path.stem for path in flow_voice_path.parent.glob("samples/*30/*.wav")}
    assert {"guidance-1", "guidance-2", "guidance-3", "repaired", "from-noise", "other-speaker"} <= heard
    stored, exported = newest(flow_voice_path.parent).tensors, voice.network.field.entry.weight
    assert torch.equal(exported, stored["averages/generator.entry.weight"])
    assert not torch.equal(exported, stored["networks/generator.entry.weight"])


@pytest.mark.usefixtures("shrunk")
def test_infill_trains_on_a_dataset_whose_features_are_not_cached(run, dataset, tmp_path):
    fresh = shutil.copytree(dataset.folder, tmp_path / "fresh", ignore=shutil.ignore_patterns("features"))
    chosen = {"recipe": "flow", "task": "infill", "encoder": "auto", "sample_rate": "16000", "steps": 1}
    uncached, cached = run("uncached", dataset=menura.Dataset.open(fresh), **chosen), run(**chosen)
    assert torch.equal(weights(uncached), weights(cached))


@pytest.mark.usefixtures("shrunk")
def test_it_trains_its_own_vocoder_first_resumes_exactly_and_takes_another_without_retraining(
    run, models, vocoder_path, speech
):
    chosen = {"recipe": "flow", "task": "infill", "encoder": "auto", "objective": "v", "sample_rate": "16000"}
    unbroken = run("unbroken", **chosen)
    with pytest.raises(Cancelled):
        run(host=RecordingHost(models, cancel_at="Training flow: step 2"), **chosen)
    resumed = run(**chosen)
    assert Run.open(resumed.parent / "vocoder").finished.step == 4
    assert torch.equal(weights(resumed), weights(unbroken))
    checkpoints = snapshot(resumed.parent / "checkpoints")
    assert run(**chosen, vocoder=str(vocoder_path)) == resumed
    assert snapshot(resumed.parent / "checkpoints") == checkpoints
    held, given = menura.load_voice(resumed).network.vocoder, menura.load_model(vocoder_path).network
    assert torch.equal(held.generator.entry.weight, given.generator.entry.weight)
    infill, host = menura.load_voice(resumed), RecordingHost(models)
    takes = [repair(host, infill, speech, "1-1.1", RepairSettings(fresh_noise=eta)).samples for eta in (0, 1)]
    assert not np.allclose(*takes, atol=1e-3)
    with pytest.raises(MenuraError, match="not trained for the task 'convert'"):
        menura.convert(infill, np.zeros(16_000), 16_000)


def test_it_converts_like_any_voice_with_steps_guidance_and_a_draft(host, voice, speech, run, quick_voice_path):
    def converted(draft=None, **chosen):
        return convert(host, voice, speech, ConvertSettings(**{"flow_steps": 2} | chosen), draft=draft).sound

    plain = converted()
    assert plain.length == speech.length
    assert np.array_equal(plain.samples, converted().samples)
    draft = menura.load_voice(run(sample_rate="16000", sources=[speech]))
    for other in (converted(flow_steps=3), converted(guidance=2), converted(draft)):
        assert decibels_apart(other.samples, plain.samples) < 40
    assert decibels_apart(converted(guidance=3, guidance_rescale=1).samples, converted(guidance=3).samples) < 40
    drafted = convert(host, draft, speech, ConvertSettings()).sound.samples
    assert rms(converted(draft, draft_noise=0.05).samples) == pytest.approx(rms(drafted), rel=0.3)
    with pytest.raises(MenuraError, match="differ in sample rate or encoder"):
        converted(menura.load_voice(quick_voice_path))


@pytest.mark.slow
@pytest.mark.usefixtures("shrunk")
def test_a_voice_is_exported_and_fine_tuned(voice, run, flow_voice_path, vocoder_path, tmp_path):
    (path,) = menura.export(voice, tmp_path / "shared.zip")
    assert menura.load_voice(path).architecture == "flow"
    tuned = run(recipe="auto", base=str(flow_voice_path), vocoder=str(vocoder_path), steps=1, learning_rate=1e-6)
    assert torch.allclose(weights(tuned), weights(flow_voice_path), atol=1e-4)


def test_repair_ignores_the_damage_and_touches_nothing_else(host, voice, speech):
    spans, stereo = "0.5-0.6; 0.55 - 0:00.7, 1.95-2.5", np.vstack([speech.samples, -0.5 * speech.samples])
    marked = np.zeros(speech.length, bool)
    marked[round(0.5 * speech.rate) : round(0.7 * speech.rate)] = marked[round(1.95 * speech.rate) :] = True
    dropout, cough = (
        repair(host, voice, Sound(np.where(marked, np.float32(value), stereo), speech.rate), spans, FAST)
        for value in (0, 0.9)
    )
    assert np.array_equal(dropout.samples, cough.samples)
    assert np.array_equal(cough.samples[:, ~marked], stereo[:, ~marked])
    assert rms(cough.samples[0, marked]) > 1.5 * rms(cough.samples[1, marked]) > 1e-4


@pytest.mark.parametrize(
    ("spans", "words"),
    [("", "No span"), ("soon", "not a span"), ("1.5-1.2", "empty or outside"), ("3-4", "outside the 2.00 s")],
)
def test_bad_spans_are_named(spans, words, host, voice, speech):
    with pytest.raises(MenuraError, match=words):
        repair(host, voice, speech, spans, FAST)


def test_new_audio_follows_the_seed_and_needs_a_flow_voice(host, voice, quick_voice_path):
    first, again, other = (menura.sample(voice, seconds=0.755, seed=seed, flow_steps=2)[0] for seed in (1, 1, 2))
    assert first.shape == (12_080,) and 0 < np.abs(first).max() < 1
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    with pytest.raises(MenuraError, match="recipe flow"):
        menura.sample(menura.load_voice(quick_voice_path))


@pytest.mark.slow
def test_it_learns_another_encoders_scaled_latents(run, dataset):
    def encoder(audio):
        return torch.tensor([30.0, -30.0]).expand(len(audio) // 800, 2)

    chosen = {"recipe": "flow", "encoder": "auto", "pitch": "auto", "latents": "toy", "padding_mask": 1, "steps": 60}
    with pytest.raises(MenuraError, match="lacks the latents 'toy'"):
        run(**chosen)
    menura.encode_latents(dataset, "toy", encoder, 8_000, scale=30)
    model = menura.load_voice(run(**chosen))
    assert menura.sample_latents(model, 50).mean(0).tolist() == pytest.approx([30, -30], abs=6)
    known = encoder(torch.zeros(40_000)).clone()
    known[20:25] = torch.nan
    filled = menura.sample_latents(model, known)
    assert torch.equal(filled[:20], known[:20])
    assert filled[20:25].mean(0).tolist() == pytest.approx([30, -30], abs=8)
    with pytest.raises(MenuraError, match="latents, not audio"):
        menura.sample(model)


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        ({"task": "infill"}, "recipe quick has no choice of task"),
        ({"recipe": "flow", "mel": 3}, "'mel' does not apply"),
        ({"recipe": "flow", "vocoder": "nowhere"}, "no vocoder 'nowhere'"),
        ({"recipe": "vocoder"}, "no choice of encoder"),
    ],
)
def test_settings_that_do_not_apply_are_refused(chosen, words, run):
    with pytest.raises(MenuraError, match=words):
        run(**chosen)
