"""Voices from RVC's forks, laid out as each program's source writes them."""

import json

import pytest
import safetensors.torch
import torch

import menura
from menura import MenuraError
from menura.audio.sound import Sound
from menura.cli import main
from menura.features.content import ContentEncoder
from menura.jobs.load import shared_voice
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings
from menura.voices.faiss_index import encode_index
from menura.voices.load import LoadSettings
from support.marks import slow
from support.reference import rvc_voice
from support.sounds import vowel
from support.standins import RecordingHost, save, save_zip, tiny_rvc_voice

SOUND = Sound(vowel(0.3)[None], 16_000)


def vectors(rows):
    return torch.randn(rows, 768, generator=torch.Generator().manual_seed(rows))


def save_as_deiteris(path, content):
    metadata = {
        name: json.dumps(value) if type(value) in (dict, list) else str(value)
        for name, value in content.items()
        if name != "weight" and value is not None
    }
    safetensors.torch.save_file(dict(content["weight"]), path, {"format": "pt"} | metadata)
    return path


def ddpn(width=768, **fields):
    config = rvc_voice("synth_v2_40k_f0")["config"]
    return tiny_rvc_voice(width) | {"config": [*config[:-1], width, 40_000], "sr": "40k", "info": "30epoch"} | fields


def stream_of(path):
    (stream,) = menura.load_voice(path).info.inputs.content
    return stream.encoder, stream.layer


@pytest.mark.parametrize("kind", ["v1_32k_nof0", *slow("v1_48k_nof0", "v2_40k_f0")])
def test_deiteris_safetensors_is_the_voice_of_its_pth(kind, tmp_path):
    content = rvc_voice(f"synth_{kind}") | {"author": None}
    original = menura.load_voice(save(tmp_path / "v.pth", content))
    voice = menura.load_voice(save_as_deiteris(tmp_path / "v.safetensors", content))
    assert (voice.info, voice.digest()) == (original.info, original.digest())


def test_deiteris_keeps_its_fields_and_its_index_is_paired_and_watched(host, tmp_path):
    content = ddpn(embedder_name="hubert-base-japanese", embedder_output_layer=9)
    path = save_as_deiteris(tmp_path / "Ann.safetensors", content)
    assert stream_of(path) == ("hubert-base-japanese", 9)
    assert shared_voice(host, path, LoadSettings()).index is None
    (tmp_path / "Ann.index").write_bytes(encode_index(vectors(50)))
    assert torch.equal(shared_voice(host, path, LoadSettings()).index, vectors(50))


def test_our_own_export_comes_back_through_deiteris(tmp_path):
    voice = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice()), unvoiced_pitch="interpolated")
    (exported,) = menura.export(voice, tmp_path / "ours.pth")
    back = menura.load_voice(save_as_deiteris(tmp_path / "back.safetensors", torch.load(exported)))
    assert back.info.inputs == voice.info.inputs


@pytest.mark.parametrize(
    ("content", "stream"),
    [
        (ddpn(embedder_name="contentvec", embedder_output_layer=9), ("contentvec", 9)),
        (ddpn(256, embedder_name="contentvec", embedder_output_layer=12), ("contentvec", 12)),
        (ddpn(embedder_name="hubert_base768"), ("contentvec", 12)),
        (ddpn(256, embedder_name="hubert-base-japanese"), ("hubert-base-japanese", 9)),
        (ddpn(embedder_name=None, embedder_output_layer="9"), ("contentvec", 9)),
        # What its merger makes of two plain v1 voices.
        (tiny_rvc_voice(256) | {"embedder_name": None, "embedder_output_layer": "12"}, ("contentvec", 9)),
        (tiny_rvc_voice() | {"embedder_model": "spin_v1"}, ("spin", 12)),
        (tiny_rvc_voice() | {"embedder_model": "spin_v2"}, ("spin-v2", 12)),
        (tiny_rvc_voice() | {"embedder_model": "Korean_HuBERT_base"}, ("korean-hubert-base", 12)),
    ],
)
def test_the_encoder_and_its_layer_are_read_shown_and_exported(content, stream, tmp_path, capsys):
    path = save(tmp_path / "v.pth", content)
    assert main(["inspect", str(path)]) == 0
    (shown,) = json.loads(capsys.readouterr().out)["inputs"]["content"]
    assert (shown["encoder"], shown["layer"]) == stream
    (exported,) = menura.export(menura.load_voice(path), tmp_path / "again.pth")
    others_see = {name: value for name, value in torch.load(exported).items() if name != "menura"}
    assert stream_of(exported) == stream_of(save(tmp_path / "plain.pth", others_see)) == stream


def test_the_encoder_runs_up_to_the_named_layer(host, tmp_path, monkeypatch):
    depths, encode = [], ContentEncoder._build

    def build(encoder):
        network = encode(encoder)
        depths.append(len(network.transformer.layers))
        return network

    monkeypatch.setattr(ContentEncoder, "_build", build)
    voice = menura.load_voice(save(tmp_path / "v.pth", ddpn(embedder_name="tiny-768", embedder_output_layer=9)))
    convert(host, voice, SOUND, ConvertSettings(pitch="fcpe"))
    assert depths == [9]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"embedder_name": "distilhubert"}, "There is no encoder 'distilhubert'"),
        ({"embedder_model": "spin_v3"}, "There is no encoder 'spin_v3'"),
        ({"embedder_model": ["spin"]}, "encoder of its author's own"),
        ({"embedder_model": "spin_v2"}, "embedders/spin-v2/"),
        ({"embedder_name": "hubert-base-japanese"}, "rinna/japanese-hubert-base"),
        ({"embedder_name": "contentvec", "embedder_output_layer": "auto"}, "'auto' as its encoder's layer"),
    ],
)
def test_contentvec_is_never_given_unasked(fields, words, stand_in_models, tmp_path):
    with pytest.raises(MenuraError, match=words):
        voice = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice() | fields))
        convert(RecordingHost(stand_in_models), voice, SOUND, ConvertSettings())


def test_ddpns_index_is_found_in_its_folder_among_rivals(tmp_path):
    for name, rows in (("Ann", 50), ("Bo", 60)):
        save(tmp_path / f"{name}.pth", ddpn())
        (tmp_path / f"{name}_index").mkdir()
        (tmp_path / f"{name}_index/{name}.0.index").write_bytes(encode_index(vectors(rows)))
    assert torch.equal(menura.load_voice(tmp_path / "Bo.pth").index, vectors(60))


def test_each_named_speaker_gets_its_own_index_also_after_an_export(tmp_path):
    content = ddpn(speaker_info={"0": "ann", "1": "bo", "2": "cy"})
    members = {f"trio_index/trio.{number}.index": encode_index(vectors(50 + number)) for number in range(3)}
    members["trio.pth"] = save(tmp_path / "source/trio.pth", content).read_bytes()
    voice = menura.load_voice(save_zip(tmp_path / "trio.zip", members))
    exports = [menura.export(voice, tmp_path / f"again.{form}")[0] for form in ("zip", "safetensors")]
    for one in (voice, *map(menura.load_voice, exports)):
        assert torch.equal(one.index_of(one.speaker_index("bo")), vectors(51))
    del members["trio_index/trio.1.index"]
    voice = menura.load_voice(save_zip(tmp_path / "trio.zip", members))
    assert voice.index is None
    assert "one index for each speaker" in voice.remarks[0]


@pytest.mark.parametrize(
    ("part", "fields", "name"),
    [
        ("conformers.0.ff.weight", {}, "RingFormer"),
        ("noise_res.0.alpha", {"vocoder": "RingFormer_v2"}, "RingFormer_v2"),
        ("har_convs.0.weight", {"vocoder": "PCPH-GAN"}, "PCPH-GAN"),
        ("cond.bias", {"version": "voras_beta"}, "VoRAS"),
    ],
)
def test_other_decoders_are_refused_by_name(part, fields, name, tmp_path):
    content = tiny_rvc_voice() | fields
    content["weight"][f"dec.{part}"] = torch.ones(1)
    for path in (save(tmp_path / "v.pth", content), save_as_deiteris(tmp_path / "v.safetensors", content)):
        with pytest.raises(MenuraError, match=f"with the {name} decoder"):
            menura.load_voice(path)


def test_onnx_is_refused_by_name_whatever_it_is_called(tmp_path):
    data = b"\x08\x08\x12\x07pytorch\x1a\x052.1.0" + bytes(100)
    for name in ("v.onnx", "v.pth"):
        (tmp_path / name).write_bytes(data)
    for path in (tmp_path / "v.onnx", tmp_path / "v.pth", save_zip(tmp_path / "v.zip", {"a/v.onnx": data})):
        with pytest.raises(MenuraError, match="is an ONNX model"):
            menura.load_voice(path)
