"""Applio's RefineGAN and MRF HiFi-GAN decoders."""

import copy
import functools
import io
from dataclasses import replace

import pytest
import torch

import menura
from menura import MenuraError
from menura.core.weights import forked_rng, load_network, stored_form
from menura.families.rvc.layout import (
    DISCRIMINATOR_NAMES,
    SPECTRA,
    V2_UPSAMPLING,
    discriminator_config,
    generator_names,
)
from menura.families.rvc.model import DECODERS, RvcConfig, RvcSynthesizer
from menura.jobs.export import export_to
from menura.nn.discriminators import DiscriminatorConfig, MultiPeriodDiscriminator
from menura.nn.excitation import starting_phases
from menura.nn.hifigan import DecoderConfig
from menura.nn.synthesizer import Frames, gaussian_noise
from menura.nn.vits import VitsGenerator
from menura.training.planning import make_plan
from menura.training.recipe import build_recipe
from menura.training.settings import Request
from menura.training.step_runner import StepRunner
from support.reference import assert_matches, manifest, relative_error, rvc_voice, vectors, weights
from support.runs import same_tensors
from support.standins import RecordingHost, save, save_zip

KINDS = {"RefineGAN": "synth_refinegan", "MRF HiFi-GAN": "synth_mrf"}
TOY_DISCRIMINATOR = DiscriminatorConfig((2, 3, 5, 7, 11), (4, 4), (4, 4, 4), resolution_channels=2)
TOY_SIZES = {"latent": 8, "width": 8, "feed_forward": 8, "layers": 1, "speaker_width": 4}
TUNING = {"recipe": "rvc", "encoder": "tiny-768", "pitch": "fcpe", "batch_size": 1}
each_kind = pytest.mark.parametrize("kind", KINDS)


@functools.cache
def toy_tensors(kind, rate):
    decoder = DecoderConfig(32, *V2_UPSAMPLING[rate], (11,), ((1, 3, 5),))
    config = RvcConfig(rate, 768, decoder, decoder_kind=kind, **TOY_SIZES)
    with forked_rng():
        generator = VitsGenerator(RvcSynthesizer(config), SPECTRA[rate].bins, 1)
    return stored_form(generator, generator_names(config))


def toy_voice(kind, rate=24_000):
    tensors = {name: tensor.half() for name, tensor in toy_tensors(kind, rate).items() if "enc_q" not in name}
    return {"weight": tensors, "sr": rate, "f0": True, "version": "v2", "vocoder": kind}


def toy_discriminator():
    with forked_rng():
        return stored_form(MultiPeriodDiscriminator(TOY_DISCRIMINATOR), DISCRIMINATOR_NAMES)


def toy_base(path, kind, rate=24_000):
    save(path.with_name(path.name.replace("G", "D")), {"model": toy_discriminator()})
    return str(save(path, {"model": toy_tensors(kind, rate), "iteration": 1}))


def frames_of(content, f0, speaker=0, phase=0.0):
    return Frames(content, f0, f0.sign(), 0 * f0, torch.tensor([speaker]), torch.tensor([phase]))


@each_kind
def test_the_audio_is_applios_and_the_export_is_applios_file(kind, host, tmp_path):
    case, content = vectors(KINDS[kind]), rvc_voice(KINDS[kind]) | {"vocoder": manifest(KINDS[kind])["vocoder"]}
    voice = menura.load_voice(save(tmp_path / "voice.pth", content))
    assert f"RVC v2 with {kind}" in voice.card()
    assert_matches(voice.synthesize(case["phone"], case["f0"], speaker=1, noise=0), case["audio"])
    frames = frames_of(case["phone"].float(), case["f0"], speaker=1)
    assert_matches(voice.network(frames, torch.ones_like), case["audio_noisy"])
    assert_matches(voice.network.train()(frames, torch.ones_like), case.get("audio_training", case["audio_noisy"]))
    written = torch.load(io.BytesIO(voice.family.foreign.encode(host, voice)))
    assert same_tensors(written["weight"], content["weight"])
    assert (written["vocoder"], written["config"]) == (kind, content["config"])


def test_the_spectrogram_discriminators_are_applios():
    case, tensors = vectors("discriminator_resolutions"), toy_discriminator() | weights("discriminator_resolutions")
    config = discriminator_config(tensors, "D")
    assert config == replace(TOY_DISCRIMINATOR, resolution_channels=32)
    outputs = load_network(lambda: MultiPeriodDiscriminator(config), tensors, "{}", DISCRIMINATOR_NAMES)(case["audio"])
    for number in (6, 7, 8):
        assert_matches(outputs[number][-1], case[f"d{number}_score"])
        assert_matches([layer.abs().mean() for layer in outputs[number]], case[f"d{number}_abs_mean"])


@each_kind
@pytest.mark.parametrize("rate", SPECTRA)
def test_every_rate_loads_whatever_the_vocoder_field_says(kind, rate, tmp_path):
    voice = menura.load_voice(save(tmp_path / "v.pth", toy_voice(kind, rate) | {"vocoder": "HiFi-GAN"}))
    assert (voice.sample_rate, voice.network.config.decoder_kind) == (rate, kind)
    assert voice.synthesize(torch.ones(1, 5, 768), torch.ones(1, 5)).shape == (1, 5 * rate // 100)


@each_kind
def test_tiles_join(kind, tmp_path):
    network = menura.load_voice(save(tmp_path / "v.pth", toy_voice(kind))).network
    draw, context, hop = gaussian_noise(torch.Generator().manual_seed(0)), network.context_frames, 240
    f0 = 200 + 60 * torch.linspace(0, 40, 280).sin()[None]
    f0[:, 132:136] = 0
    latent, speaker, phases = draw(torch.empty(1, 8, 280)), draw(torch.empty(1, 4, 1)), starting_phases(f0[0])

    def render(start, stop, wanted=None, seed=0, scale=0.0):
        noise = gaussian_noise(torch.Generator().manual_seed(seed), scale)
        return network.decoder(latent[:, :, start:stop], speaker, f0[:, start:stop], phases[[start]], noise, wanted)

    def moving(audio):
        return audio - whole.mean()

    whole, start = render(0, 280)[:, 125 * hop : 145 * hop], 125 - context
    assert relative_error(moving(render(start, 145 + context, range(context, context + 20))), moving(whole)) < 1e-3
    noisy = render(0, 280, scale=1.0)[:, 125 * hop : 145 * hop]
    assert relative_error(moving(render(0, 280, range(125, 145), scale=1.0)), moving(noisy)) < 1e-4
    assert relative_error(moving(noisy), moving(whole)) > 1e-3


def test_tiles_with_noise_of_their_own_agree_on_the_overtones_phases(tmp_path):
    source = menura.load_voice(save(tmp_path / "v.pth", toy_voice("MRF HiFi-GAN"))).network.decoder.source

    def difference():
        draws = (gaussian_noise(torch.Generator().manual_seed(seed)) for seed in (0, 1))
        first, second = (source(torch.full((1, 10), 200.0), torch.zeros(1), draw) for draw in draws)
        return (first - second).std() / first.std()

    assert difference() < 0.1
    source.train()
    assert difference() > 0.5


@each_kind
def test_every_export_comes_back_and_a_blend_keeps_the_decoder(kind, host, tmp_path):
    data = save(tmp_path / "v.pth", toy_voice(kind)).read_bytes()
    voice = menura.load_voice(save_zip(tmp_path / "v.zip", {"Ann/Ann.pth": data}))
    for form in ("safetensors", "zip"):
        (path,) = export_to(host, voice, tmp_path / f"again.{form}")
        assert menura.load_voice(path).digest() == voice.digest()
        assert host.said("but RVC WebUI cannot") == (form == "zip")
    other = toy_voice(kind)
    other["weight"]["dec.cond.bias"] = other["weight"]["dec.cond.bias"] + 1
    blend = menura.blend(voice, menura.load_voice(save(tmp_path / "other.pth", other)))
    assert blend.network.config == voice.network.config
    moved = blend.network.decoder.from_speaker.bias - voice.network.decoder.from_speaker.bias
    assert torch.allclose(moved, torch.tensor(0.5), atol=1e-3)
    with pytest.raises(MenuraError, match=f"their decoder kind is {kind} and HiFi-GAN"):
        menura.blend(voice, menura.load_voice(save(tmp_path / "plain.pth", toy_voice("HiFi-GAN"))))


def test_a_refinegan_g_file_gets_its_rate_from_its_name_or_the_setting(host, dataset, tmp_path):
    def rate_of(name, **chosen):
        base = toy_base(tmp_path / name, "RefineGAN")
        return make_plan(host, dataset, Request.of(TUNING | {"base": base} | chosen)).settings.sample_rate

    assert rate_of("f0G24k.pth") == menura.load_voice(tmp_path / "f0G24k.pth").sample_rate == 24_000
    assert rate_of("G_1.pth", sample_rate=32_000) == 32_000
    for chosen in ({}, {"sample_rate": 48_000}):
        with pytest.raises(MenuraError, match="does not record its sample rate"):
            rate_of("G_1.pth", **chosen)


@pytest.mark.parametrize(
    ("changed", "fields", "words"),
    [
        ({"dec.pre_conv.weight_v": torch.ones(16, 1, 7)}, {}, "an early or altered RefineGAN decoder"),
        ({"dec.noise_res.0.alpha": torch.ones(1)}, {"vocoder": "RefineGAN-3"}, "with the RefineGAN-3 decoder"),
        ({"enc_p.emb_pitch.weight": None}, {}, "no RefineGAN decoder without pitch"),
    ],
)
def test_other_refinegans_are_refused_by_name(changed, fields, words, tmp_path):
    content = toy_voice("RefineGAN") | fields
    content["weight"] |= changed
    with pytest.raises(MenuraError, match=words):
        menura.load_voice(save(tmp_path / "v.pth", content))


@each_kind
def test_a_step_from_a_pair_moves_every_weight_and_draws_only_from_its_own_seed(kind, host, dataset, tmp_path):
    chosen = TUNING | {"base": toy_base(tmp_path / "f0G24k.pth", kind)}
    recipe, results = build_recipe(host, dataset, make_plan(host, dataset, Request.of(chosen))), []
    recipe.window_frames, recipe.segment_frames = 20, 10
    recipe.load_data(dry_run=True)
    for seed in (0, 1):
        recipe.load_base()
        with forked_rng(seed):
            StepRunner(recipe).run(0, 0.5)
        results.append(copy.deepcopy(recipe.networks.state_dict()))
    assert same_tensors(*results)
    trained = stored_form(recipe.generator, generator_names(recipe.synthesizer.config))
    trained |= stored_form(recipe.networks["critics"], DISCRIMINATOR_NAMES)
    for name, tensor in (toy_tensors(kind, 24_000) | toy_discriminator()).items():
        assert 0 < (trained[name] - tensor).abs().max() < 1e-3 or not name.startswith(("dec.", "discriminators.8")), (
            name
        )


def test_a_voice_takes_the_posterior_and_discriminators_of_its_own_kind_of_base(dataset, models, tmp_path, monkeypatch):
    monkeypatch.setattr("menura.training.planning._FULL_SIZE_PARAMETERS", 0)
    monkeypatch.setitem(DECODERS, "RefineGAN", replace(DECODERS["RefineGAN"], discriminator=TOY_DISCRIMINATOR))
    for size in ("latent", "width", "speaker_width"):
        monkeypatch.setattr(RvcConfig, size, TOY_SIZES[size])
    host, path = RecordingHost(tmp_path), save(tmp_path / "voice.pth", toy_voice("RefineGAN"))
    chosen = TUNING | {"base": str(path), "encoder": str(models / "encoders/tiny-768")}
    plan = make_plan(host, dataset, Request.of(chosen))
    assert (plan.settings.sample_rate, plan.settings.critics_from) == (24_000, 0.1)
    recipe = build_recipe(host, dataset, replace(plan, model=plan.model | {"posterior_layers": 1}))

    def load():
        recipe.load_result(menura.load_voice(path))
        return stored_form(recipe.generator, generator_names(recipe.synthesizer.config))

    base, place = toy_tensors("RefineGAN", 24_000), tmp_path / "bases/refinegan/f0G24k.pth"
    assert torch.equal(load()["dec.cond.bias"], base["dec.cond.bias"].half().float())
    assert host.said("start from nothing") and host.said(str(place))
    toy_base(place, "RefineGAN")
    assert torch.equal(load()["enc_q.pre.weight"], base["enc_q.pre.weight"])
    assert same_tensors(stored_form(recipe.networks["critics"], DISCRIMINATOR_NAMES), toy_discriminator())
    toy_base(place, "HiFi-GAN")
    with pytest.raises(MenuraError, match="not the usual one for RefineGAN voices"):
        load()
