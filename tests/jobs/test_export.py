import zipfile
from dataclasses import replace

import faiss
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import menura
from menura import MenuraError
from menura.core.files import file_stamp
from menura.core.tensor_files import decode_tensors, encode_tensors
from menura.families.rvc import pth as webui_file
from menura.families.rvc.pth import decode_rvc_voice, encode_rvc_voice
from menura.jobs.export import export_into
from menura.voices.load import decode_voice
from menura.voices.storage import decode_model, encode_model
from menura.voices.voice import PitchRange, Voice
from support import reference
from support.marks import slow
from support.standins import save, tiny_rvc_voice


@pytest.fixture
def voice(tmp_path):
    loaded = menura.load_voice(save(tmp_path / "in/voice.pth", tiny_rvc_voice()))
    loaded.index = torch.randn(200, 768, generator=torch.Generator().manual_seed(0))
    return loaded


def assert_same(first, second):
    assert first.info == second.info
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["v2_40k_f0", *slow("v1_32k_f0", "v1_48k_nof0", "v2_32k_nof0", "v2_48k_f0")])
def test_a_pth_has_exactly_upstreams_tensors_and_fields(name, tmp_path):
    original = reference.rvc_voice(f"synth_{name}")
    (path,) = menura.export(menura.load_voice(save(tmp_path / "in.pth", original)), tmp_path / "out.pth")
    exported = torch.load(path, weights_only=True)
    assert [exported[key] for key in ("config", "f0", "version", "sr")] == [
        original[key] for key in ("config", "f0", "version", "sr")
    ]
    torch.testing.assert_close(exported["weight"], dict(original["weight"]), rtol=0, atol=0)


def test_the_index_is_one_that_faiss_searches_and_rebuilds(voice, tmp_path):
    _, path = menura.export(voice, tmp_path / "声.pth")
    index = faiss.deserialize_index(np.frombuffer(path.read_bytes(), np.uint8))
    assert (index.nlist, index.nprobe) == (5, 1)
    assert np.array_equal(index.reconstruct_n(0, index.ntotal), voice.index)
    assert index.search(voice.index[7:8].numpy(), 1)[1].item() == 7


def test_a_zip_has_a_sample_and_a_card_and_loads_again(voice, tmp_path):
    (path,) = menura.export(voice, tmp_path / "voice.zip")
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["voice.pth", "voice.index", "sample.wav", "README.txt"]
        assert "RVC v2, 40000 Hz" in archive.read("README.txt").decode()
    assert_same(menura.load_voice(path), voice)


def test_a_quick_voice_is_shared_in_our_own_format(quick_voice_path, tmp_path):
    quick = menura.load_voice(quick_voice_path)
    assert_same(menura.load_voice(menura.export(quick, tmp_path / "quick.zip")[0]), quick)
    with pytest.raises(MenuraError, match=r"RVC WebUI cannot hold.*Export it as zip"):
        menura.export(quick, tmp_path / "quick.pth")
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["quick.zip"]


@pytest.mark.slow
@settings(max_examples=12)
@given(
    name=st.text(max_size=20),
    note=st.text(max_size=50),
    pitches=st.none() | st.lists(st.floats(40, 2000), min_size=3, max_size=3).map(sorted),
    width=st.sampled_from([256, 768]),
    speakers=st.integers(1, 4),
    filled=st.booleans(),
)
def test_both_formats_keep_everything(name, note, pitches, width, speakers, filled, tmp_path):
    voice = menura.load_voice(save(tmp_path / "v.pth", tiny_rvc_voice(width, speakers=speakers)))
    inputs = replace(voice.info.inputs, pitch_filled=filled)
    voice.info = replace(voice.info, name=name, note=note, inputs=inputs, pitch_range=pitches and PitchRange(*pitches))
    assert_same(decode_voice(encode_model(voice), "v"), voice)
    assert_same(decode_rvc_voice(encode_rvc_voice(voice), "v"), voice)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".pth", ".zip", ".safetensors"])
@pytest.mark.parametrize("encoder", ["/home/someone/models/my-hubert", r"C:\Users\someone\my-hubert"])
def test_exports_hold_no_local_paths(encoder, suffix, tmp_path):
    voice = menura.load_voice(save(tmp_path / "someone/v.pth", tiny_rvc_voice()), encoder=encoder)
    (path,) = menura.export(voice, tmp_path / "someone" / f"out{suffix}")
    assert b"someone" not in path.read_bytes()
    assert menura.load_voice(path).info.inputs.content[0].encoder == "my-hubert"


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "words"), [(0, "gives silence"), (1e9, "NaN or infinite"), (np.nan, "NaN")])
def test_a_dead_voice_is_not_exported(scale, words, voice, tmp_path):
    voice.network.decoder.to_audio.weight *= scale
    with pytest.raises(MenuraError, match=words):
        menura.export(voice, tmp_path / "out/dead.zip")
    assert not (tmp_path / "out").exists()


def test_a_voice_whose_finite_weights_give_nan_is_not_exported(voice, tmp_path):
    voice.network.prior.to_gaussian.bias += 200
    with pytest.raises(MenuraError, match="gives NaN on a test phrase"):
        menura.export(voice, tmp_path / "dead.pth")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["zip", "pth", "safetensors"])
def test_an_earlier_export_is_never_overwritten_or_duplicated(form, voice, host, tmp_path):
    first = export_into(host, voice, tmp_path, "mine", form)
    stamps = list(map(file_stamp, first))
    assert export_into(host, voice, tmp_path, "mine", form) == first
    assert list(map(file_stamp, first)) == stamps
    voice.index = None
    assert [path.name for path in export_into(host, voice, tmp_path, "mine", form)] == [f"mine-2.{form}"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 2}, "newer Menura"),
        ({"architecture": "from-the-future"}, "Update Menura"),
        ({"kind": "checkpoint"}, "is a training checkpoint"),
        ({"inputs": None}, "is damaged"),
        ({"retrieval": 2}, "is damaged"),
        ({"speakers": list("abcde")}, "is damaged"),
        ({"pitch_range": {"low": 0, "median": 0, "high": 0}}, "is damaged"),
    ],
)
def test_a_newer_or_damaged_voice_is_refused(change, words, voice):
    tensors, metadata = decode_tensors(encode_model(voice), "v")
    with pytest.raises(MenuraError, match=words):
        decode_model(Voice, encode_tensors(tensors, metadata | change), "v")


def test_a_pth_from_a_newer_menura_is_refused(voice, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(webui_file, "FORMAT", 2)
        data = encode_rvc_voice(voice)
    with pytest.raises(MenuraError, match="newer Menura"):
        decode_rvc_voice(data, "v")


def test_a_name_with_dots_is_exported_whole(voice, host, tmp_path):
    assert [path.name for path in export_into(host, voice, tmp_path, "v1.2", "pth")] == ["v1.2.pth", "v1.2.index"]
