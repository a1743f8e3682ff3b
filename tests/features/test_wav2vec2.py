"""Our wav2vec 2.0 against Transformers' models, for files and as a stream."""

import pytest
import torch
import transformers

from menura.core.weights import forked_rng
from menura.features.content_networks import WhisperEncoder, load_encoder
from menura.features.encoder_files import EncoderFiles, locate_encoder
from menura.features.streams import ContentStream
from menura.nn.wav2vec2 import EncoderState
from menura.runtime.few_rows import for_few_rows
from menura.runtime.frozen import inference_copy
from menura.runtime.onednn import has_operators
from support.reference import assert_matches
from support.replay import Graph
from support.standins import RecordingHost

AUDIO = 0.02 + 0.1 * torch.randn(1, 16_080, generator=torch.Generator().manual_seed(0))
LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
DESIGNS = {
    "wav2vec2": ("Wav2Vec2", {}),
    "hubert": ("Hubert", {"feat_proj_layer_norm": False, "conv_bias": True, "num_conv_pos_embeddings": 15}),
    "large": ("Hubert", LARGE),
    "wavlm": ("WavLM", {}),
    "batch norm": ("Hubert", {"conv_pos_batch_norm": True}),
}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def ours_and_theirs(design, folder, width=32):
    kind, changes = DESIGNS[design]
    sizes = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"conv_dim": [width] * 7, "num_conv_pos_embeddings": 16}
    with forked_rng():
        theirs = getattr(transformers, kind + "Model")(getattr(transformers, kind + "Config")(**sizes | changes)).eval()
        # Norms and biases start as ones and zeros, which would hide a mix-up among them.
        for values in theirs.parameters():
            values += 0.1 * torch.randn_like(values)
    theirs.save_pretrained(folder / "encoders/mine")
    return load_encoder(locate_encoder(RecordingHost(folder), "mine"), ContentStream("mine", 2, width)), theirs


@pytest.mark.parametrize("design", DESIGNS)
def test_each_design_equals_transformers_model(design, tmp_path):
    ours, theirs = ours_and_theirs(design, tmp_path)
    given = (AUDIO - AUDIO.mean()) / AUDIO.std(correction=0) if design in ("wav2vec2", "large") else AUDIO
    assert_matches(ours(AUDIO), theirs(given).last_hidden_state)
    if design != "batch norm":
        clips = [AUDIO[0, :5_000], AUDIO[0]]
        for clip, found in zip(clips, ours.each_of(clips), strict=True):
            assert_matches(found, ours(clip[None])[0])


@pytest.mark.parametrize("design", ["wav2vec2", "hubert", "large"])
def test_a_stream_of_one_step_equals_the_file(design, tmp_path):
    ours = ours_and_theirs(design, tmp_path)[0]
    assert_matches(ours.step(AUDIO[0], EncoderState(ours.config, 50, 0)), ours(AUDIO)[0])


@pytest.mark.parametrize("design", ["wav2vec2", "large"])
def test_a_stream_of_many_steps_remembers_exactly_what_the_file_holds(design, tmp_path):
    """With one layer, and a look-ahead that covers the positions' kernel, no stored key depends on later rows."""
    ours, hop, ahead = ours_and_theirs(design, tmp_path)[0], 5, 8
    transformer, state = ours.transformer, EncoderState(ours.config, hop, ahead)
    transformer.layers, state.memory = transformer.layers[:1], state.memory[:1]
    rows = torch.randn(60, 32, generator=torch.Generator().manual_seed(0))
    for end in range(hop, len(rows) + 1, hop):
        so_far = torch.cat([torch.zeros(ahead, 32), rows[:end]])
        assert_matches(transformer.step(rows[end - hop : end], state), transformer(so_far[None])[0, -hop - ahead :])


@pytest.mark.parametrize("missing", [(), ("quantized",), ("quantized", "mkldnn")])
def test_a_stream_needs_no_private_operator(missing, tmp_path, monkeypatch):
    def steps(network):
        state = EncoderState(network.config, 5, 2)
        return torch.cat([network.step(AUDIO[0, start:], state) for start in (0, 1_600)])

    def is_there(library, *names):
        return library not in missing and has_operators(library, *names)

    for module in ("onednn", "few_rows"):
        monkeypatch.setattr(f"menura.runtime.{module}.has_operators", is_there)
    ours = ours_and_theirs("wav2vec2", tmp_path, width=96)[0]
    with torch.profiler.profile() as profile:
        found = steps(for_few_rows(ours))
    used = {event.name.partition("::")[0] for event in profile.events()}
    assert not used & set(missing) and ("mkldnn" in used or missing != ("quantized",))
    # FBGEMM rounds the weights.
    assert (found - steps(ours)).norm() / found.norm() < (1e-5 if missing else 5e-3)


def test_a_gpus_way_equals_the_cpus_and_can_be_captured(tmp_path, monkeypatch):
    ours, clips = ours_and_theirs("wav2vec2", tmp_path)[0], [AUDIO[0, :5_000], AUDIO[0]]
    config = {"model_type": "whisper", "d_model": 24, "encoder_ffn_dim": 8}
    whisper = WhisperEncoder(EncoderFiles(tmp_path, config), ContentStream("whisper", 1, 24)).eval()
    wanted = ours.each_of(clips)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr("menura.runtime.encoder.packed_convolution", None)
    graph = Graph()
    # Attention counts as a random operation, for its dropout.
    graph._generators[None] = None
    with graph:
        found = inference_copy(ours).each_of(clips)
        whisper(AUDIO)
    assert_matches(torch.cat(found), torch.cat(wanted))
