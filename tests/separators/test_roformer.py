"""RoFormers: against pymss-core's vectors, as users bring their files, and as the published files are laid out."""

from dataclasses import replace

import librosa
import numpy as np
import pytest
import safetensors.torch
import torch
import yaml

from menura import MenuraError
from menura.audio.sound import Sound
from menura.core import published
from menura.core.published import ModelMissing
from menura.core.weights import stored_form
from menura.installation import install
from menura.nn.roformer import RoFormer
from menura.runtime.frozen import inference_copy
from menura.separators import SEPARATORS, checkpoints_in, separator_named, split, splitting
from menura.separators.choosing import default_name
from menura.separators.roformer import BAND_SPLIT, MEL_BAND, NAMES, ModelSection, roformer
from support.gpu import GPU, stand_in_gpu
from support.reference import assert_matches, manifest, relative_error, vectors, weights
from support.sounds import decibels_apart, vowel
from support.standins import RecordingHost, save

SONG = Sound(vowel(0.5, 8000)[None], 8000)


def community_model(models, name="mine.ckpt", kind="mel_band", stems=("vocals", "other"), target="vocals", **model):
    """With tuples tagged as PyYAML tags them, and the rotations' speeds that such files hold."""
    section = manifest(f"roformer_{kind}")["model"] | {"multi_stft_resolutions_window_sizes": (512, 256)} | model
    config = {
        "audio": {"chunk_size": 8000, "sample_rate": 8000},
        "model": section,
        "training": {"instruments": list(stems), "target_instrument": target, "lr": 1e-5},
    }
    tensors = weights(f"roformer_{kind}") | {"layers.0.0.layers.0.0.rotary_embed.freqs": torch.ones(3)}
    path = save(models / "separators" / name, tensors)
    path.with_suffix(".yaml").write_text(yaml.dump(config))
    return path


def network_of(models, name="mine.ckpt", job="vocals"):
    separator = separator_named(RecordingHost(models), name, job)
    return separator.architecture.load(separator.path, False)


def stem_of(models, name="mine.ckpt", job="vocals", host=None):
    host = host or RecordingHost(models)
    return split(host, separator_named(host, name, job), SONG)[0].samples


@pytest.mark.parametrize("kind", ["mel_band", "mono"])
def test_it_gives_what_pymss_core_does(kind, tmp_path):
    community_model(tmp_path, kind=kind)
    expected = vectors(f"roformer_{kind}")
    # The peer drops the samples after the last whole hop.
    found = network_of(tmp_path)(expected["mixture"])[..., : expected["stems"].shape[-1]]
    assert_matches(found, expected["stems"])


def test_of_several_stems_it_computes_the_vocals(tmp_path):
    community_model(tmp_path, kind="band_split", stems=("drums", "Vocals"), target=None)
    expected = vectors("roformer_band_split")
    assert_matches(network_of(tmp_path)(expected["mixture"]), expected["stems"][:, 1])


def test_a_gpus_copy_in_half_precision_stays_close_at_any_level(tmp_path):
    community_model(tmp_path)
    network, mixture = network_of(tmp_path), vectors("roformer_mel_band")["mixture"]
    with torch.autocast("cpu", torch.float16):
        quiet, loud, silent = inference_copy(network)(torch.cat([mixture * 1e-6, mixture * 1e4, mixture * 0]))
    exact = network(mixture)[0]
    assert 1e-5 < relative_error(quiet * 1e6, exact) < 1e-2 and relative_error(loud / 1e4, exact) < 1e-2
    assert not silent.any()


def test_on_a_gpu_each_batch_of_tiles_goes_there_and_back_once(tmp_path):
    community_model(tmp_path)
    host, song = RecordingHost(tmp_path), Sound(vowel(2, 8000)[None], 8000)
    separator = separator_named(host, "mine.ckpt")
    on_cpu, host = splitting.stem_of(host, separator, song), RecordingHost(tmp_path)
    host.device, host.training_precision = GPU, "bf16"
    with stand_in_gpu() as gpu:
        splitting.stem_of(host, separator, SONG)
        gpu.reset()
        on_gpu = splitting.stem_of(host, separator, song)
    assert gpu.uploads.total() == gpu.read_backs.total() == 1
    assert 40 < decibels_apart(on_gpu, on_cpu) < 100 and not host.notices


@pytest.mark.parametrize(("bands", "fft", "rate"), [(60, 2048, 44_100), (64, 4096, 44_100), (80, 2048, 48_000)])
def test_the_bands_are_the_bins_under_librosas_filters(bands, fft, rate):
    used = librosa.filters.mel(sr=rate, n_fft=fft, n_mels=bands) > 0
    used[0, 0] = used[-1, -1] = True
    found = replace(MEL_BAND, num_bands=bands, stft_n_fft=fft, sample_rate=rate).network_config().bands
    assert [list(range(*band)) for band in found] == [np.flatnonzero(row).tolist() for row in used]


@pytest.mark.parametrize(("model", "name"), [(MEL_BAND, "mel-roformer"), (BAND_SPLIT, "bs-roformer")])
def test_the_named_networks_fill_the_published_files(model, name):
    """Float32, with one vector of speeds for each axis under a name in every layer, and a zip entry a tensor."""
    tensors, size = {"mel-roformer": (684, 913_106_900), "bs-roformer": (699, 639_331_213)}[name]
    with torch.device("meta"):
        stored = stored_form(RoFormer(model.network_config()), NAMES)
    assert len(stored) + 2 * model.depth == tensors
    assert 0 < size - 4 * sum(tensor.numel() for tensor in stored.values()) < 500 * tensors


@pytest.mark.parametrize(
    ("name", "stems", "target", "job", "is_remainder"),
    [
        ("a.ckpt", ("Vocals", "Instrumental"), "Instrumental", "vocals", True),
        ("a.ckpt", ("karaoke", "other"), "karaoke", "lead", False),
        ("a_Karaoke_v2.ckpt", ("Vocals", "Instrumental"), "Vocals", "lead", False),
        ("a.ckpt", ("No Reverb", "Reverb"), "No Reverb", "dry", False),
        ("a.ckpt", ("noreverb", "reverb"), "reverb", "dry", True),
    ],
)
def test_the_config_tells_the_job_and_which_side_is_the_stem(name, stems, target, job, is_remainder, tmp_path):
    community_model(tmp_path)
    community_model(tmp_path, name, stems=stems, target=target)
    mixture = vectors("roformer_mel_band")["mixture"]
    output = network_of(tmp_path)(mixture)
    assert torch.equal(network_of(tmp_path, name, job)(mixture), mixture - output if is_remainder else output)
    with pytest.raises(MenuraError, match=r"\.ckpt is for .*, not for .*\. Choose "):
        network_of(tmp_path, name, "dry" if job != "dry" else "vocals")


def test_a_model_is_the_same_however_it_was_saved(tmp_path):
    path, tensors = community_model(tmp_path), weights("roformer_mel_band")
    config, folder = path.with_suffix(".yaml").read_text(), path.parent
    save(folder / "own/wrapped.ckpt", {"state_dict": tensors, "epoch": 3})
    (folder / "own/any name.yml").write_text(config.replace("\n", "\r\n"), "utf-8-sig")
    safetensors.torch.save_file({name: one.half() for name, one in tensors.items()}, folder / "half.safetensors")
    (folder / "config_half.yaml").write_text(config)
    (known := folder / SEPARATORS["karaoke"].file.name).touch()
    assert checkpoints_in([folder, folder / "absent"]) == ["half.safetensors", "mine.ckpt", "own/wrapped.ckpt"]
    known.unlink()
    expected = stem_of(tmp_path)
    assert np.array_equal(stem_of(tmp_path, '"own/wrapped.ckpt"'), expected)
    assert decibels_apart(stem_of(tmp_path, "half.safetensors"), expected) > 40


class Runs:
    def __reduce__(self):
        return print, ("ran",)


def with_nan(path):
    save(path, {name: tensor * torch.nan for name, tensor in weights("roformer_mel_band").items()})


def configured(text):
    return lambda path: path.with_suffix(".yaml").write_text(text)


def changed(**options):
    return lambda path: community_model(path.parents[1], **options)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "no separator 'mine.ckpt'. Choose auto, demucs, mel-roformer, bs-roformer, or"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "cut short or damaged.* Get it again"),
        (lambda path: path.write_text("<html>"), "is a web page"),
        (lambda path: save(path, {"weight": Runs()}), "asks to run Python code"),
        (lambda path: save(path, {"weight": {}, "sr": "40k"}), "is not the network that mine.yaml describes"),
        (with_nan, "holds NaN"),
        (lambda path: path.with_suffix(".yaml").unlink(), r"has no config beside it.* as .*mine\.yaml"),
        (changed(dim=16), r"is not the network that mine.yaml describes: .* has shape"),
        (changed(kind="band_split", num_stems=1), "tensors do not belong"),
        (changed(depth=10**9), "depth is not between 1 and 64"),
        (changed(stems=("guitar", "other"), target="guitar"), "separates guitar, and no voice"),
        (configured("model: !!python/object/apply:builtins.print [ran]"), "is not the config of a Mel-Band"),
        (configured("model: {channels: 48}"), r"is not the config .*model\.dim: Field required.* Get the one"),
        (configured("[" * 5000), "is not the config"),
    ],
)
def test_a_wrong_or_damaged_file_is_named_with_its_cure(damage, message, tmp_path, capsys):
    damage(community_model(tmp_path))
    with pytest.raises(MenuraError, match=message):
        stem_of(tmp_path)
    assert "ran" not in capsys.readouterr().out


def test_a_gpu_defaults_to_mel_band_and_a_cpu_to_demucs():
    names = [default_name(torch.device(kind)) for kind in ("cpu", "cuda", "mps")]
    assert names == ["demucs", "mel-roformer", "mel-roformer"]


def test_a_roformer_is_downloaded_unasked_only_under_a_permissive_licence(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(published, "_download", lambda host, file, target, optional: asked.append(file.name))
    host = RecordingHost(tmp_path)
    for name, licence in (("bs-roformer", "not known"), ("karaoke", "not known"), ("dereverb", "GPL-3.0")):
        with pytest.raises(ModelMissing, match=f"licence is {licence}.*install.py --download {name} --models"):
            separator_named(host, name, SEPARATORS[name].job)
    separator_named(host, "mel-roformer")
    assert asked == ["MelBandRoformer.ckpt"] and host.said("Its licence is MIT")
    monkeypatch.setattr("menura.installation._small_models", lambda host: None)
    monkeypatch.setattr("menura.installation.check_essential", list)
    monkeypatch.setattr("menura.installation.check_optional", list)
    assert install(tmp_path, ["dereverb"]) == 0
    assert asked[1:] == [SEPARATORS["dereverb"].file.name]


def test_another_packs_copy_is_used_and_the_published_bytes_tell_their_job(tmp_path, monkeypatch):
    small = roformer(ModelSection(**manifest("roformer_mel_band")["model"]), "it", 8000, 8000)
    path = community_model(tmp_path, "renamed.ckpt")
    expected, host = stem_of(tmp_path, path.name), RecordingHost(tmp_path)
    monkeypatch.setitem(SEPARATORS, "mel-roformer", replace(SEPARATORS["mel-roformer"], architecture=small))
    safetensors.torch.save_file(weights("roformer_mel_band"), path.with_name("MelBandRoformer_fp32.safetensors"))
    for name in ("mel-roformer", "MelBandRoformer_fp32.safetensors"):
        assert np.array_equal(stem_of(tmp_path, name, host=host), expected)
    assert len(host.notices) == 1 and host.said("Mel-Band RoFormer runs from")
    karaoke = SEPARATORS["karaoke"]
    pinned = replace(karaoke.file, sha256=published.file_sha256(path))
    monkeypatch.setitem(SEPARATORS, "karaoke", replace(karaoke, file=pinned))
    with pytest.raises(MenuraError, match=r"renamed\.ckpt is for parting the lead"):
        stem_of(tmp_path, path.name)
