"""RVC voices as they are found in the wild."""

import io
import os
import re
import struct
import zipfile

import faiss
import numpy as np
import pytest
import torch

import menura
from menura import MenuraError
from menura.audio.sound import Sound
from menura.jobs.load import shared_voice
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings
from menura.voices.faiss_index import decode_index, encode_index
from menura.voices.load import LoadSettings
from menura.voices.pairing import best_model, matching_index
from support.reference import rvc_voice
from support.sounds import silence, vowel
from support.standins import save, save_zip, tiny_rvc_voice


def file_bytes(content, **options):
    data = io.BytesIO()
    torch.save(content, data, **options)
    return data.getvalue()


def random_vectors(rows=50, width=768):
    return torch.randn(rows, width, generator=torch.Generator().manual_seed(rows))


def sound_of(voice):
    return voice.synthesize(random_vectors(10, voice.info.inputs.width)[None], torch.full((1, 10), 200.0), noise=0)


VOICE = file_bytes(tiny_rvc_voice())
EMPTY_INDEX = faiss.serialize_index(faiss.IndexIVFFlat(faiss.IndexFlatL2(768), 768, 1)).tobytes()


@pytest.mark.slow
@pytest.mark.parametrize("pitch", ["f0", "nof0"])
@pytest.mark.parametrize("kilohertz", [32, 40, 48])
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_every_kind_loads_whatever_its_fields_claim(version, kilohertz, pitch, tmp_path):
    content = rvc_voice(f"synth_{version}_{kilohertz}k_{pitch}")
    content |= {"version": "v2" if version == "v1" else "v1", "f0": pitch != "f0"}
    content["config"][14:16] = [[16, 16], 1]
    voice = menura.load_voice(save(tmp_path / "voice.pth", content))
    (stream,) = voice.info.inputs.content
    assert (stream.layer, stream.width, stream.projected) == ((9, 256, True) if version == "v1" else (12, 768, False))
    assert voice.info.inputs.tracker == ("rmvpe" if pitch == "f0" else None)
    assert len(voice.info.speakers) == 109
    assert sound_of(voice).shape == (1, 100 * kilohertz)


def test_the_rate_comes_from_the_tensors_where_they_tell_and_is_never_guessed(tmp_path):
    content = rvc_voice("synth_v2_48k_f0") | {"sr": "40k", "config": rvc_voice("synth_v2_40k_f0")["config"]}
    assert menura.load_voice(save(tmp_path / "a.pth", content)).sample_rate == 48_000
    bare = {"weight": rvc_voice("synth_v1_48k_nof0")["weight"]}
    assert menura.load_voice(save(tmp_path / "b.pth", bare | {"sr": "48k"})).sample_rate == 48_000
    with pytest.raises(MenuraError, match="sample rate cannot be told"):
        menura.load_voice(save(tmp_path / "c.pth", bare))


def test_spellings_precisions_and_containers_give_the_same_sound(tmp_path):
    original = tiny_rvc_voice()
    respelled = {
        name.replace("weight_g", "parametrizations.weight.original0").replace(
            "weight_v", "parametrizations.weight.original1"
        ): tensor.float()
        for name, tensor in original["weight"].items()
    }
    variants = [
        file_bytes({"weight": respelled, "sr": 40_000, "f0": True, "vocoder": "HiFi-GAN", "embedder_model": None}),
        file_bytes(original, _use_new_zipfile_serialization=False),
        file_bytes(tiny_rvc_voice(with_posterior=True) | {"optimizer": {"state": {}}, "learning_rate": 1e-4}),
    ]
    expected = sound_of(menura.load_voice(save(tmp_path / "plain.pth", original)))
    for data in variants:
        (tmp_path / "G_2333333.pth").write_bytes(data)
        assert torch.equal(sound_of(menura.load_voice(tmp_path / "G_2333333.pth")), expected)


def test_noise_zero_silences_every_draw_and_bad_shapes_are_refused(tmp_path):
    voice = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice()))
    features, f0 = torch.stack([random_vectors(10), random_vectors(11)[:10]]), torch.full((2, 10), 200.0)
    assert not torch.equal(voice.synthesize(features, f0), voice.synthesize(features, f0))
    assert torch.allclose(voice.synthesize(features, f0, noise=0)[:1], sound_of(voice), atol=1e-6)
    with pytest.raises(MenuraError, match=r"\[batch, frames, 768\]"):
        voice.synthesize(features.mT, f0)


def test_applios_embedder_is_honoured(host, tmp_path):
    def converted(embedder, **chosen):
        path = save(tmp_path / "v.pth", tiny_rvc_voice() | {"embedder_model": embedder})
        sound = Sound(vowel(0.3)[None], 16_000)
        return convert(host, menura.load_voice(path, **chosen), sound, ConvertSettings(pitch="fcpe"))

    with pytest.raises(MenuraError, match="embedders/japanese_hubert_base/"):
        converted("japanese-hubert-base")
    with pytest.raises(MenuraError, match=r"encoder of its author's own.*Set 'encoder'"):
        converted("custom")
    assert converted("custom", encoder="tiny-768").sound.samples.any()


@pytest.mark.slow
@pytest.mark.parametrize(("setting", "has_gaps"), [("auto", True), ("interpolated", False)])
def test_pitch_can_be_interpolated_through_unvoiced_frames(setting, has_gaps, host, tmp_path):
    voice = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice()), encoder="tiny-768", unvoiced_pitch=setting)
    heard = []
    voice.network.register_forward_pre_hook(lambda _, given: heard.append(given[0].f0))
    source = np.concatenate([vowel(0.5), silence(0.5), vowel(0.5)])
    convert(host, voice, Sound(source[None], 16_000), ConvertSettings(pitch="fcpe"))
    assert bool((heard[0] == 0).any()) == has_gaps


def test_a_voice_without_pitch_needs_no_tracker_and_refuses_a_shift(host, tmp_path):
    content = tiny_rvc_voice()
    content["weight"] = {
        name: tensor for name, tensor in content["weight"].items() if not re.search("pitch|m_source|noise_convs", name)
    }
    voice, sound = menura.load_voice(save(tmp_path / "v.pth", content), encoder="tiny-768"), vowel(0.3)[None]
    assert convert(host, voice, Sound(sound, 16_000), ConvertSettings()).sound.length == 12_000
    with pytest.raises(MenuraError, match="trained without pitch"):
        convert(host, voice, Sound(sound, 16_000), ConvertSettings(shift=2))


def test_a_zip_as_it_is_shared(tmp_path):
    members = {
        "__MACOSX/Aria/._Aria_e300_s9000.pth": b"junk",
        "Aria/weights/Aria_e50_s1500.pth": b"an early snapshot",
        "Aria/weights/Aria_e300_s9000.pth": VOICE,
        "Aria/logs/G_2333333.pth": b"a training file",
        "Aria/logs/D_2333333.pth": b"a training file",
        "Aria/logs/trained_IVF1_Flat_nprobe_1_Aria_v2.index": EMPTY_INDEX,
        "Aria/logs/added_IVF1_Flat_nprobe_1_Aria_v2.index": encode_index(random_vectors()),
        "Aria/logs/total_fea.npy": b"",
    }
    voice = menura.load_voice(save_zip(tmp_path / "Aria (300 epochs).ZIP", members))
    assert torch.equal(voice.index, random_vectors())
    assert "Took Aria/weights/Aria_e300_s9000.pth" in voice.remarks[0]
    assert "added_IVF1_Flat_nprobe_1_Aria_v2.index" in voice.remarks[1]


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk", "utf-8"])
def test_a_zip_whose_names_do_not_say_their_encoding(encoding, tmp_path):
    name = "初音".encode(encoding)
    placeholder = "Q" * len(name)
    members = {
        f"{placeholder}/{placeholder}.pth": VOICE,
        f"{placeholder}/{placeholder}.index": encode_index(random_vectors()),
    }
    path = save_zip(tmp_path / "voice.zip", members)
    path.write_bytes(path.read_bytes().replace(f"{placeholder}/{placeholder}".encode(), name + b"/" + name))
    voice = menura.load_voice(path)
    assert len(voice.index) == 50
    assert voice.info.name == "初音" or encoding != "utf-8"


@pytest.mark.parametrize(
    ("models", "chosen"),
    [
        (["a_e9_s90.pth", "a_e10_s100.pth"], 1),
        (["a_100e_1000s.pth", "a_20e_200s.pth"], 0),
        (["a_e10_s100.pth", "a.pth", "G_500.pth"], 1),
        (["D_900.pth", "G_80.pth", "G_900.pth", "hubert_base.pt"], 2),
    ],
)
def test_the_most_finished_model_is_chosen(models, chosen):
    assert best_model(models) == models[chosen]


@pytest.mark.parametrize(
    ("models", "indexes", "chosen"),
    [
        (
            ["Ann.pth", "Anna.pth"],
            ["added_IVF9_Flat_nprobe_1_Anna_v2.index", "added_IVF9_Flat_nprobe_1_ann_v2.index"],
            1,
        ),
        (["Ann_20e_400s.pth", "Bo.pth"], ["Bo.index", ".index/Ann.index"], 1),
        (["model.pth"], ["added_IVF9_Flat_nprobe_1_x_v2.index", "trained_IVF9_Flat_nprobe_1_x_v2.index"], 0),
        (["a/model.pth", "b/model.pth"], ["b/model.index", "a/model.index"], 1),
        (["Ann_v1.pth", "Ann_v2.pth"], ["Ann_v1.index", "Ann_v2.index"], 0),
        (["Ann_v2.pth", "Ann.pth"], ["added_IVF9_Flat_Ann_v2.index", "added_IVF9_Flat_Ann_v2_v2.index"], 1),
        (["Ann_v2.pth", "Bo.pth"], ["added_IVF9_Flat_Ann_v2.index", "Bo.index"], 0),
        (["Ann.pth", "Bo.pth"], ["Bo.index"], None),
        (["Ann.pth"], ["Bo.index", "Cy.index"], None),
    ],
)
def test_an_index_is_paired_by_name_and_never_with_a_stranger(models, indexes, chosen):
    assert matching_index(models[0], models, indexes) == (None if chosen is None else indexes[chosen])


def test_an_index_beside_the_voice_is_found_overruled_and_watched(host, tmp_path):
    path = save(tmp_path / "Ann.pth", tiny_rvc_voice())
    first = shared_voice(host, path, LoadSettings())
    assert first.index is None
    assert host.said("converts without retrieval")
    assert shared_voice(host, path, LoadSettings()) is first
    (tmp_path / "Ann.index").write_bytes(encode_index(random_vectors(60)))
    (tmp_path / "other.index").write_bytes(encode_index(random_vectors(70)))
    assert len(shared_voice(host, path, LoadSettings()).index) == 60
    assert len(menura.load_voice(path, index=tmp_path / "other.index").index) == 70
    assert menura.load_voice(path, index="none").index is None


def test_our_index_is_byte_for_byte_what_faiss_would_write_and_finds_each_vector():
    vectors = torch.cat([random_vectors(3000, 16), torch.zeros(400, 16)])
    data = encode_index(vectors)
    index = faiss.deserialize_index(np.frombuffer(data, np.uint8))
    assert faiss.serialize_index(index).tobytes() == data
    assert 60 < index.nlist <= 3400 // 39
    assert all(index.invlists.list_size(number) for number in range(index.nlist))
    assert index.search(vectors[:3000].numpy(), 1)[1][:, 0].tolist() == list(range(3000))


def test_flat_sparse_and_mapped_indexes_read_as_faiss_wrote_them():
    vectors = random_vectors(4, 16).numpy()
    lists = faiss.IndexIVFFlat(faiss.IndexFlatL2(16), 16, 20)
    lists.train(random_vectors(800, 16).numpy())
    lists.make_direct_map()
    for index in (faiss.IndexFlatL2(16), lists):
        index.add(vectors)
        assert np.array_equal(decode_index(faiss.serialize_index(index).tobytes(), 16, "x"), vectors)


GOOD_INDEX = encode_index(random_vectors())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (encode_index(random_vectors(width=256)), "width 256, but the voice takes 768"),
        (EMPTY_INDEX, "holds no vectors"),
        (GOOD_INDEX[:-9], "cut short or corrupt"),
        (GOOD_INDEX[:90] + struct.pack("<q", 2**60) + GOOD_INDEX[98:], "cut short or corrupt"),
        (b"", "not a retrieval index"),
        (b"<html>", "not a retrieval index"),
    ],
    ids=["width", "no vectors", "truncated", "huge count", "no bytes", "web page"],
)
def test_a_bad_index_is_an_error(data, words, tmp_path):
    with pytest.raises(MenuraError, match=f"v.index .*{words}.*set 'index' to none"):
        menura.load_voice(save_zip(tmp_path / "v.zip", {"v.pth": VOICE, "v.index": data}))


def altered(remove="", **tensors):
    weights = {name: tensor for name, tensor in tiny_rvc_voice()["weight"].items() if name != remove}
    return file_bytes({"weight": weights | tensors})


ONE = torch.ones(1)
NOT_VOICES = {
    "a discriminator": file_bytes({"model": {"discriminators.0.convs.0.bias": ONE}}),
    "a so-vits-svc model": file_bytes({"model": {"enc_p.enc_.attn_layers.0.emb_rel_k": ONE, "dec.cond.bias": ONE}}),
    "RefineGAN decoder": altered(**{"dec.upsample_conv_blocks.0.input_conv.bias": ONE}),
    "MRF HiFi-GAN decoder": altered(**{"dec.mrfs.0.0.layers.0.conv1.bias": ONE}),
    "a content encoder": file_bytes({"model": {"feature_extractor.conv_layers.0.0.weight": ONE}}),
    "some other model": file_bytes({"state_dict": {"weight": ONE}}),
    "no named weights": file_bytes(ONE),
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "a web page": b"\n<!DOCTYPE html><title>404</title>",
    "a RAR archive": b"Rar!\x1a\x07\x01\x00" + bytes(50),
    "is empty": b"",
    "cut short": VOICE[: len(VOICE) // 2],
    "not a PyTorch": b"Entry not found",
    "missing, such as dec.cond.bias": altered(remove="dec.cond.bias"),
    "'dec.conv_pre.weight' is missing": altered(remove="dec.conv_pre.weight"),
    "do not belong, such as dec.extra": altered(**{"dec.extra": ONE}),
    "dec.cond.bias has shape": altered(**{"dec.cond.bias": ONE}),
    "holds NaN": altered(**{"dec.cond.bias": torch.full((32,), torch.nan)}),
    "width 1024": file_bytes(tiny_rvc_voice(width=1024)),
}


@pytest.mark.slow
@pytest.mark.parametrize("words", NOT_VOICES)
def test_other_files_are_named_for_what_they_are(words, tmp_path):
    (tmp_path / "voice.pth").write_bytes(NOT_VOICES[words])
    for path in (tmp_path / "voice.pth", save_zip(tmp_path / "v.zip", {"a/voice.pth": NOT_VOICES[words]})):
        with pytest.raises(MenuraError, match=f"^voice.pth .*{re.escape(words)}") as caught:
            menura.load_voice(path)
        assert os.linesep not in str(caught.value)


def test_bad_zips_are_named(tmp_path):
    whole = save_zip(tmp_path / "v.zip", {"v.pth": VOICE}, zipfile.ZIP_STORED).read_bytes()
    flags = whole.rindex(b"PK\x01\x02") + 8
    cases = {
        "not a whole zip": whole[:-40],
        "a web page": b"<html>",
        "Rename it to end in .pth": VOICE,
        "is damaged": whole[:500] + bytes([whole[500] ^ 1]) + whole[501:],
        "needs a password": whole[:flags] + b"\x01" + whole[flags + 1 :],
        "holds no .pth": save_zip(tmp_path / "v.zip", {"take.wav": b""}).read_bytes(),
    }
    for words, data in cases.items():
        (tmp_path / "v.zip").write_bytes(data)
        with pytest.raises(MenuraError, match=words):
            menura.load_voice(tmp_path / "v.zip")
