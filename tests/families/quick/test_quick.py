"""What the quick voice does beyond learning envelopes: quiet pauses, augmented energy and a crisper result."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import menura
from menura.audio.level import SPEECH_RMS, frame_power
from menura.audio.sound import Sound
from menura.audio.spectra import MelConfig
from menura.families.quick.recipe import QuickRecipe, augment_energy
from menura.features.streams import local_noise_floor, noise_gate
from menura.losses.spectral import MelDistance
from menura.nn.excitation import pulse_train
from menura.nn.synthesizer import gaussian_noise
from menura.pipeline.convert import convert
from menura.pipeline.held_notes import held_weight, steadied
from menura.pipeline.settings import ConvertSettings
from menura.pipeline.stages import Pipeline
from menura.training.planning import make_plan
from menura.training.settings import Request
from menura.training.step import Step
from support.runs import ready_recipe
from support.sounds import decibels_apart, rms, silence, vowel

CPU = torch.device("cpu")
PLAIN = {"sharpening": 0, "roughness_cut": 0, "content_gain": 1, "consonant_lift": 0}


def hiss(seconds, level, seed=0):
    return np.random.default_rng(seed).normal(0, level, round(seconds * 16_000)).astype(np.float32)


def gate_db(sound, voiced=False):
    power = torch.from_numpy(frame_power(sound, 16_000)).float()
    gated = noise_gate(power, torch.full(power.shape, voiced), local_noise_floor(power))
    return 10 * ((gated + 1e-30) / (power + 1e-30)).log10().numpy()


@pytest.mark.parametrize("follow", [0, 1])
def test_a_noisy_pause_comes_out_quiet_and_a_breath_stays(follow, host, quick_voice_path):
    source = np.concatenate([vowel(1), silence(3), hiss(0.4, 0.06), silence(0.6), vowel(1)]) + hiss(6, 0.02, 1)
    settings = ConvertSettings(follow_loudness=follow, output_rate="input")
    result = convert(host, menura.load_voice(quick_voice_path), Sound(source[None], 16_000), settings).sound.samples[0]
    speech, pause, breath = (
        rms(result[start:stop]) for start, stop in ((0, 16_000), (22_000, 58_000), (65_000, 70_000))
    )
    assert pause < speech / 100
    assert breath > speech / 20


def test_the_gate_follows_changing_noise_and_looks_past_digital_silence():
    gate = gate_db(np.concatenate([silence(1), hiss(12, 0.001), hiss(12, 0.01)]))
    assert gate[200:1200].max() < -40 and gate[1900:].max() < -40


def test_the_gate_spares_pitch_whispers_and_consonants_between_gaps():
    assert gate_db(hiss(2, 0.005), voiced=True).min() == 0
    assert gate_db(hiss(2, SPEECH_RMS)).min() == 0
    line = np.concatenate([vowel(0.2), hiss(0.04, 0.0005), hiss(0.3, 0.01), vowel(0.2)])
    assert gate_db(line)[28:52].min() == 0


def test_roughened_energy_has_a_tail_and_a_floor_and_is_the_same_in_parts():
    energy = torch.where(torch.arange(100) < 50, 0.0, -6.9).expand(64, -1)
    rough = augment_energy(energy, Step.fixed(0, 64, CPU))
    assert 0.2 < rough[:, :50].std() < 0.5 and abs(rough[:, :50].mean()) < 0.1
    assert rough[:, 52].mean() > rough[:, 95].mean() + 1 > -5
    assert torch.allclose(augment_energy(energy[:8], Step(0, 1.0, 0, 64, slice(8, 16), CPU)), rough[8:16])


def test_the_result_exaggerates_what_was_trained_and_short_rows_count_in_full(host, dataset):
    recipe = ready_recipe(host, dataset, precision="fp32")
    recipe.synthesizer.to_envelopes.weight.detach().mul_(20)
    frames, result = recipe.draw_batch(Step.fixed(0, 2, CPU)).frames, recipe.result("any").network

    def heard(frames=frames, network=result):
        return network(frames, gaussian_noise(torch.Generator().manual_seed(0))).detach().numpy()

    assert decibels_apart(heard(replace(frames, content=frames.content / 2)), heard()) > 60
    trained, config = heard(network=recipe.synthesizer), result.config
    for kept in (*PLAIN, None):
        result.config = replace(config, **{name: value for name, value in PLAIN.items() if name != kept})
        assert (decibels_apart(heard(), trained) > 60) == (kept is None)


def test_emphasis_makes_a_fault_in_loud_sound_count_more():
    real, distance = torch.from_numpy(hiss(1, 0.1))[None], MelDistance([MelConfig(16_000, 512, 128, 64)])
    real[:, 8_000:] /= 30
    first_half = torch.arange(16_000) < 8_000
    loud, quiet = (real * torch.where(part, 0.5, 1.0) for part in (first_half, ~first_half))
    assert float(distance(real, loud) / distance(real, quiet)) == pytest.approx(1, rel=0.1)
    assert distance(real, loud, 0.5) > 1.5 * distance(real, quiet, 0.5)


def test_only_the_energy_distance_is_least_at_the_right_amount_of_noise():
    distance, generator = MelDistance([MelConfig(16_000, 512, 128, 64)]), torch.Generator().manual_seed(0)
    noises = torch.randn(3, 8, 16_000, generator=generator)
    pulses = pulse_train(torch.full((8, 16_000), 200.0), 16_000, torch.zeros(8))

    def slope(has_second_sample):
        angle = torch.tensor(0.7, requires_grad=True)
        real, generated, second_sample = (angle.cos() * pulses + angle.sin() * noise for noise in noises)
        loss = distance(real.detach(), generated, second_sample=second_sample if has_second_sample else None)
        assert loss == distance(real, generated)
        return torch.autograd.grad(loss, angle)[0]

    assert abs(slope(has_second_sample=True)) < slope(has_second_sample=False) / 4


def test_content_is_steadied_within_a_held_note_and_nowhere_else():
    frames = torch.arange(400)
    f0 = torch.where(frames < 300, 220 * 2 ** (0.05 * (frames / 3).sin()), 0)
    syllables = torch.where(frames < 150, 0, (frames / 3).sin())
    content = torch.stack([(frames / 3).sin(), torch.ones(400)], 1)
    result = steadied(content[None], held_weight(f0, syllables * (frames < 300))[None])[0]
    assert result[30:100, 0].abs().max() < 0.1 and torch.allclose(result[:, 1], content[:, 1])
    assert torch.equal(result[160:], content[160:])


def test_by_default_only_close_matches_are_retrieved(host, quick_voice_path):
    voice = menura.load_voice(quick_voice_path)
    voice.info, axes = replace(voice.info, close_matches=True), torch.eye(voice.info.inputs.width)
    voice.index = axes[[0, 0, 0, 0]]
    content = torch.stack([0.8 * axes[0] + 0.6 * axes[1], 0.1 * axes[0] + axes[1]])[None]

    def retrieved(**settings):
        pipeline = Pipeline(host, voice, ConvertSettings(**settings))
        prosody = pipeline.prosody(torch.tensor([150.0, 150, 250, 250]), torch.full((4,), 0.01), 1.0, 0.0, 0.0)
        return pipeline.retrieve(voice, content, prosody.mapped(lambda values: values[None]), None).content[0, ::2, 1]

    assert retrieved().tolist() == pytest.approx([0.06, 1], abs=1e-5)
    assert retrieved(retrieval=0.5).tolist() == pytest.approx([0.3, 0.5])
    assert retrieved(retrieval=0).tolist() == pytest.approx([0.6, 1])


@pytest.mark.parametrize(
    ("device", "given", "balancer", "is_adversarial", "steps"),
    [
        ("cpu", {}, "fixed", False, 2_000),
        ("cpu", {"base": "none"}, "fixed", False, 20_000),
        ("cuda", {}, "auto", True, 10_000),
        ("cuda", {"preset": "small"}, "fixed", False, 2_000),
        ("cuda", {"adversarial": 0}, "fixed", False, 2_000),
        ("cuda", {"adversarial": 3}, "fixed", True, 10_000),
    ],
)
def test_only_a_gpu_adds_discriminators_unasked(device, given, balancer, is_adversarial, steps, host, dataset, aligner):
    host.device = torch.device(device)
    settings = make_plan(host, dataset, Request.of({"recipe": "quick"} | given)).settings
    assert (settings.balancer, settings.is_adversarial) == (balancer, is_adversarial)
    assert QuickRecipe.default_budget(dataset, settings).steps == steps
