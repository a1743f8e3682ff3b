"""Our networks against upstream's outputs on the same weights."""

import pytest
import torch

import menura
from menura.audio.spectra import LogMel
from menura.core.weights import load_network
from menura.families.rvc.layout import (
    DISCRIMINATOR_NAMES,
    SPECTRA,
    discriminator_config,
    generator_config,
    generator_names,
    posterior_layers,
)
from menura.families.rvc.model import RvcSynthesizer
from menura.features.content import ContentEncoder
from menura.features.encoder_files import CONTENTVEC_V1, CONTENTVEC_V2
from menura.features.pitch import RMVPE_CENTS, RMVPE_MEL, RMVPE_NAMES, THRESHOLDS, PitchTracker, decode_salience
from menura.losses.adversarial import adversarial_loss, discriminator_loss, feature_matching_loss
from menura.nn.discriminators import MultiPeriodDiscriminator
from menura.nn.rmvpe import Rmvpe
from menura.nn.synthesizer import Frames
from menura.nn.vits import VitsGenerator
from menura.training.vits_recipe import kl_loss
from support.marks import slow
from support.reference import assert_matches, rvc_voice, vectors, weights
from support.standins import RecordingHost, save


def frames_of(case):
    f0 = case.get("f0", torch.zeros(case["phone"].shape[:2]))
    return Frames(case["phone"], f0, (f0 > 0).float(), torch.zeros_like(f0), case["sid"], torch.zeros(len(f0)))


@pytest.mark.parametrize("name", ["v2_40k_f0", *slow("v1_40k_f0", "v1_48k_f0", "v2_32k_f0", "v2_40k_nof0")])
def test_synthesizer(name, tmp_path):
    case = vectors(f"synth_{name}")
    voice = menura.load_voice(save(tmp_path / "voice.pth", rvc_voice(case["manifest"])))
    frames = frames_of(case)
    mean, log_scale = voice.network.prior(frames.content, frames.f0, torch.ones(1, 1, 50))
    assert_matches(mean, case["m_p"])
    assert_matches(log_scale, case["logs_p"])
    audio = voice.synthesize(case["phone"], case.get("f0"), speaker=int(case["sid"]), noise=0)
    assert audio.dtype == torch.float32
    assert_matches(audio, case["audio"][:, 0])


@pytest.mark.slow
def test_synthesizer_with_given_noise(tmp_path):
    case = vectors("synth_v2_40k_f0_noise")
    voice = menura.load_voice(save(tmp_path / "voice.pth", rvc_voice(case["manifest"])))
    draws = iter([case["noise_prior"], case["noise_source"][:, 0]])
    assert_matches(voice.network(frames_of(case), lambda like: next(draws)), case["audio"][:, 0])


@pytest.mark.slow
def test_training_generator_on_a_padded_batch():
    case = vectors("generator_v2_40k_f0")
    tensors = weights(case["manifest"])
    config = generator_config(tensors, {}, "G")
    generator = load_network(
        lambda: VitsGenerator(RvcSynthesizer(config), 1025, posterior_layers(tensors)),
        tensors,
        "{}",
        generator_names(config),
    )
    mask = (torch.arange(40) < case["lengths"][:, None, None]).float()
    segment = case["slice_start"][:, None] + torch.arange(32)
    result = generator(frames_of(case), case["spec"], mask, segment, torch.zeros_like)
    assert_matches(result.prior_mean, case["m_p"])
    assert_matches(result.prior_log_scale, case["logs_p"])
    assert_matches(result.posterior_log_scale, case["logs_q"])
    assert_matches(result.flowed, case["z_p"])
    assert_matches(result.audio, case["audio"][:, 0])
    assert_matches(kl_loss(result, mask), case["loss_kl"])


@pytest.mark.slow
@pytest.mark.parametrize(("version", "members"), [("v1", 7), ("v2", 9)])
def test_discriminators_and_their_losses(version, members):
    case = vectors(f"discriminator_{version}")
    tensors = weights(case["manifest"])
    discriminators = load_network(
        lambda: MultiPeriodDiscriminator(discriminator_config(tensors, "D")), tensors, "{}", DISCRIMINATOR_NAMES
    )
    by_side = {side: discriminators(case[side][:, 0]) for side in ("real", "fake")}
    for side, outputs in by_side.items():
        assert len(outputs) == members
        for number, maps in enumerate(outputs):
            assert [list(layer.shape) for layer in maps] == case[f"d{number}_shapes"].tolist()
            assert_matches(maps[-1].flatten(1), case[f"d{number}_{side}_score"])
            assert_matches([layer.abs().mean() for layer in maps], case[f"d{number}_{side}_abs_mean"])
    assert_matches(discriminator_loss(by_side["real"], by_side["fake"]), case["loss_disc"])
    assert_matches(adversarial_loss(by_side["fake"]), case["loss_gen"])
    assert_matches(2 * feature_matching_loss(by_side["real"], by_side["fake"]), case["loss_fm"])


@pytest.mark.slow
@pytest.mark.parametrize(("stream", "expected"), [(CONTENTVEC_V1, "features_v1"), (CONTENTVEC_V2, "features_v2")])
@pytest.mark.parametrize("layout", ["fairseq", "transformers"])
def test_hubert(layout, stream, expected, stand_in_models, tmp_path):
    case = vectors("hubert")
    if layout == "transformers":
        save(tmp_path / "encoders/contentvec/pytorch_model.bin", weights("hubert_transformers"))
    host = RecordingHost(stand_in_models if layout == "fairseq" else tmp_path)
    content = ContentEncoder(host, stream)(case["audio"].numpy())
    assert len(content) == 25
    assert_matches(content[:24], case[expected][0])


@pytest.mark.slow
def test_rmvpe(stand_in_models):
    case = vectors("rmvpe")
    mel = LogMel(RMVPE_MEL)(case["audio"][None])
    assert_matches(mel, case["mel"])
    assert_matches(load_network(Rmvpe, weights("rmvpe"), "{}", RMVPE_NAMES)(mel.mT), case["salience"])
    assert_matches(PitchTracker(RecordingHost(stand_in_models), "rmvpe")(case["audio"].numpy()), case["f0"][:50])


def test_rmvpe_decoding():
    case = vectors("rmvpe_decode")
    f0 = decode_salience(case["salience"], RMVPE_CENTS, THRESHOLDS["rmvpe"])
    assert_matches(f0, case["f0"])
    assert torch.equal(f0 == 0, case["f0"] == 0)


@pytest.mark.parametrize("kilohertz", [32, 40, 48])
def test_spectra(kilohertz):
    case = vectors("spectrogram")
    log_mel, audio = LogMel(SPECTRA[kilohertz * 1000]), case[f"audio_{kilohertz}k"][None]
    assert_matches(log_mel.magnitudes(audio), case[f"spec_{kilohertz}k"])
    assert_matches(log_mel(audio), case[f"mel_{kilohertz}k"])
