"""Vocoders, and the recipe that trains them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import menura
from menura import MenuraError, VocoderModel
from menura.audio.read import read_sound
from menura.audio.sound import Sound
from menura.core.weights import forked_rng
from menura.families.vocoder import generate as vocoding
from menura.families.vocoder.acoustics import Acoustics, mel_config
from menura.families.vocoder.model import Vocoder, VocoderConfig
from menura.jobs.generate import resynthesize
from menura.nn.discriminators import HifiGanDiscriminator
from menura.nn.hifigan import DecoderConfig, UnpaddedHifiGan
from menura.training.step_runner import StepRunner
from menura.voices.storage import encode_model, read_model
from support.runs import ADVERSARIAL, metrics, ready_recipe
from support.sounds import SAMPLE_SOURCE, decibels_apart, rms, vowel

VOCODER = {"recipe": "vocoder", "encoder": "auto", "sample_rate": "16000"}


def test_the_published_hifigan_needs_thirteen_frames_of_context():
    config = DecoderConfig(32, (8, 8, 2, 2), (16, 16, 4, 4), (3, 7, 11), ((1, 3, 5),) * 3)
    network = UnpaddedHifiGan(config, 80, block_type=1)
    assert network.margin == 13
    assert network(torch.zeros(1, 80, 32 + 26)).shape == (1, 8192)


@pytest.mark.parametrize("kind", [1, 2, "source-filter"])
def test_tiles_join_without_a_seam(kind, host, vocoder_path, monkeypatch):
    with forked_rng():
        decoder = DecoderConfig(32, (5, 4, 4, 2), (11, 8, 8, 4), (3, 7), ((1, 3),) * 2)
        is_trained = kind == "source-filter"
        vocoder = (
            read_model(VocoderModel, vocoder_path).network
            if is_trained
            else Vocoder(VocoderConfig(mel_config(16_000, 80), decoder, None, kind))
        )
        sound = Acoustics(torch.randn(1, 150, 80) - 5, torch.full((1, 150), 213.0), torch.ones(1, 150))
    whole = vocoding.vocode(host, lambda: vocoder, sound, torch.Generator().manual_seed(0))
    monkeypatch.setattr(vocoding, "_TILE_FRAMES", 40)
    tiled = vocoding.vocode(host, lambda: vocoder, sound, torch.Generator().manual_seed(0))
    assert len(whole) == 150 * 160
    assert decibels_apart(tiled - whole.mean(), whole - whole.mean()) > 60


def test_the_target_is_the_audio_under_the_middle_of_the_mel(host, dataset):
    recipe = ready_recipe(host, dataset, **VOCODER, decoder="hifigan")
    sound, audio = recipe.batch(recipe._training, [100], 40)
    margin = recipe.vocoder.margin
    assert sound.mel.shape[1] == 40 + 2 * margin
    assert torch.allclose(sound.mel[:, margin + 2 : -margin - 2], recipe._log_mel(audio).mT[:, 2:-2], atol=1e-3)


@pytest.mark.usefixtures("shrunk")
def test_hifigans_discriminators_estimate_their_spectral_norm_once_a_step(host, dataset):
    recipe = ready_recipe(host, dataset, **VOCODER, **ADVERSARIAL, decoder="hifigan", block_type="1")
    discriminators, modes = recipe.networks["critics"], []
    assert isinstance(discriminators, HifiGanDiscriminator) and len(discriminators.members) == 8
    assert {name.split(".")[1] for name, _ in discriminators.named_buffers()} == {"5"}
    discriminators.register_forward_hook(lambda module, *_: modes.append(module.training))
    runner = StepRunner(recipe)
    runner.run(0, 0.5)
    assert modes == [True, False, False]
    assert {"loss/critic", "loss/adversarial", "loss/features", "loss/mel"} <= runner.drain_metrics().keys()


def test_a_trained_vocoder_has_learned_and_keeps_duration_level_and_channels(host, vocoder_path):
    held_out = [row["val/loss"] for row in metrics(vocoder_path) if "val/loss" in row]
    assert held_out[-1] < 0.85 * held_out[0]
    source = read_sound(SAMPLE_SOURCE)
    quiet = Sound(np.tile(source.samples[:, :30_001] * 0.1, (2, 1)), source.rate)
    result = resynthesize(host, menura.load_model(vocoder_path), quiet)
    assert result.samples.shape == (2, round(30_001 * 16_000 / source.rate))
    assert 0.6 < rms(result.samples) / rms(quiet.samples) < 1.6
    assert resynthesize(host, read_model(VocoderModel, vocoder_path), Sound(vowel(0.01)[None], 16_000)).length == 160


@pytest.mark.slow
def test_it_fine_tunes_on_a_flow_voices_mels(run, host, dataset, vocoder_path, flow_voice_path):
    tuned = run(**VOCODER, base=str(vocoder_path), mels_from=str(flow_voice_path), steps=1, learning_rate=1e-6)
    before, after = (read_model(VocoderModel, path).network.generator.entry.weight for path in (vocoder_path, tuned))
    assert torch.allclose(before, after, atol=1e-4)
    assert len(list(dataset.folder.glob("features/mels-*/*"))) == len(dataset.clips(True) + dataset.clips(False))
    # The barely trained flow's mels are further from the audio than its own.
    assert metrics(tuned)[0]["val/loss"] > 1.3 * metrics(vocoder_path)[-1]["val/loss"]


@pytest.mark.usefixtures("shrunk")
def test_other_mel_settings_are_refused_by_name(run, vocoder_path, flow_voice_path, quick_voice_path):
    other = run("other", **VOCODER, mel_bands=64, steps=1)
    with pytest.raises(MenuraError, match="'other' and 'flow' differ in their mel settings: bands 64 against 80"):
        menura.load_voice(flow_voice_path).with_vocoder(read_model(VocoderModel, other))
    with pytest.raises(MenuraError, match="rate 16000 against 24000"):
        run(recipe="flow", vocoder=str(vocoder_path), sample_rate="24000")
    with pytest.raises(MenuraError, match="predicts 80 mel bands at 16000 Hz, but this vocoder takes 64"):
        run(**VOCODER, base=str(other), mels_from=str(flow_voice_path))
    with pytest.raises(MenuraError, match="cannot take a vocoder"):
        menura.load_voice(quick_voice_path).with_vocoder(read_model(VocoderModel, other))


def test_a_model_of_the_wrong_kind_is_named(vocoder_path, quick_voice_path, tmp_path):
    with pytest.raises(MenuraError, match="is a vocoder, not a voice"):
        menura.load_voice(vocoder_path)
    with pytest.raises(MenuraError, match="is a voice, not a vocoder"):
        read_model(VocoderModel, quick_voice_path)
    model = read_model(VocoderModel, vocoder_path)
    model.network.config = replace(model.network.config, generator=replace(model.network.config.generator, width=8))
    (tmp_path / "model.safetensors").write_bytes(encode_model(model))
    with pytest.raises(MenuraError, match="is damaged"):
        read_model(VocoderModel, tmp_path)
