"""Encoders and pitch trackers against the libraries that they come from."""

import json
import shutil

import pytest
import torch
import transformers

from menura import MenuraError
from menura.audio.read import read_sound
from menura.core.weights import forked_rng
from menura.features.content import ContentEncoder
from menura.features.encoder_files import CONTENTVEC_V2, default_stream
from menura.features.pitch import PitchTracker
from menura.pipeline.source import analysis_audio
from support.reference import assert_matches, vectors
from support.sounds import SAMPLE_SOURCE
from support.standins import TINY_ENCODER, RecordingHost, save, save_tiny_encoder

SPEECH = analysis_audio(read_sound(SAMPLE_SOURCE))[:32_000]


def encoded(models, name):
    host = RecordingHost(models)
    return ContentEncoder(host, default_stream(host, name))(SPEECH)


def test_wav2vec2_stops_at_its_middle_layer(tmp_path):
    whole = save_tiny_encoder(tmp_path / "encoders/mine")
    prepared = transformers.Wav2Vec2FeatureExtractor()(SPEECH, sampling_rate=16_000, return_tensors="pt")
    expected = whole(prepared.input_values, output_hidden_states=True).hidden_states[1][0]
    assert_matches(encoded(tmp_path, "mine")[:99], expected.detach())


def test_a_relative_path_is_remembered_in_full_and_a_name_as_it_is(host, models, monkeypatch):
    monkeypatch.chdir(models)
    assert default_stream(host, f"encoders/{TINY_ENCODER}").encoder == str(models / "encoders" / TINY_ENCODER)
    assert default_stream(host, TINY_ENCODER).encoder == TINY_ENCODER


def test_whisper_gives_fifty_rows_a_second(tmp_path):
    sizes = {"d_model": 24, "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    with forked_rng():
        whole = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes)).eval()
    whole.save_pretrained(tmp_path / "encoders/mine")
    mel = transformers.WhisperFeatureExtractor()(SPEECH, sampling_rate=16_000, return_tensors="pt").input_features
    assert_matches(encoded(tmp_path, "mine"), whole.model.encoder(mel).last_hidden_state[0, :100].detach())


@pytest.mark.slow
def test_a_fairseq_checkpoint_loads_without_fairseq_and_without_running_its_classes(stand_in_models):
    host, case = RecordingHost(stand_in_models), vectors("hubert")
    assert_matches(ContentEncoder(host, CONTENTVEC_V2)(case["audio"].numpy())[:24], case["features_v2"][0])
    assert host.said("hubert_base.pt differs from the published")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "llama"}, "not a speech encoder"),
        ({"num_hidden_layers": 10**9}, "impossible size"),
        ({"intermediate_size": 10**9}, "has shape"),
        ({"num_attention_heads": 7}, "makes no sense"),
        ({"conv_dim": "wide"}, "makes no sense"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(change, words, models, tmp_path):
    path = shutil.copytree(models / "encoders" / TINY_ENCODER, tmp_path / "encoders/mine") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(MenuraError, match=words):
        encoded(tmp_path, "mine")


def test_a_models_own_code_is_never_run(models, tmp_path):
    folder = shutil.copytree(models / "encoders" / TINY_ENCODER, tmp_path / "encoders/mine")
    (folder / "own.py").write_text("raise AssertionError('remote code ran')")
    asks = {"auto_map": {"AutoModel": "own.Model"}, "_attn_implementation_internal": "no_such_attention"}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | asks))
    assert torch.equal(encoded(tmp_path, "mine"), encoded(models, TINY_ENCODER))


def test_another_file_in_a_trackers_place_is_refused(tmp_path):
    save(tmp_path / "pitch/rmvpe.pt", {"weight": torch.ones(1)})
    with pytest.raises(MenuraError, match=r"is not RMVPE.*Delete it"):
        PitchTracker(RecordingHost(tmp_path), "rmvpe")(SPEECH)


def test_fcpe_agrees_with_its_package(host):
    f0 = PitchTracker(host, "fcpe")(SPEECH)
    import torchfcpe

    with forked_rng():
        package = torchfcpe.spawn_bundled_infer_model("cpu")
    # The package repeats the last frame, which moves its normalisation over time a little.
    mel = package.wav2mel(torch.from_numpy(SPEECH)[None, :, None], 16_000)[:, :200]
    expected = package.model.infer(mel, threshold=0.1)[0, :, 0]
    assert 80 < f0.count_nonzero() < 200
    assert_matches(f0, expected)
