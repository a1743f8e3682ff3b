"""The recipe rvc: from nothing, and from pretrained bases."""

import pytest
import torch

import menura
from menura import MenuraError
from menura.core.weights import stored_form
from menura.dataset.prepare import prepare
from menura.dataset.settings import PrepareSettings
from menura.families.rvc.layout import generator_names
from menura.training import checkpoints
from menura.training.planning import make_plan
from menura.training.run import Run
from menura.training.settings import Request
from menura.training.train import train
from menura.voices.pooling import LEAST_FRAMES
from support import reference
from support.marks import slow
from support.runs import metrics
from support.shrinking import speech_clip
from support.standins import RecordingHost, save, tiny_rvc_voice


@pytest.mark.parametrize(("rate", "size"), [(40_000, "toy"), *slow((32_000, "small"), (48_000, "toy"))])
def test_rvc_trains_on_the_four_losses_and_writes_a_retrieval_index(rate, size, run, dataset, request):
    if size == "toy":
        request.getfixturevalue("shrunk")
    path = run(recipe="rvc", sample_rate=rate, steps=6)
    last = metrics(path)[-1]
    assert {"loss/mel", "loss/kl", "loss/adversarial", "loss/features", "loss/critic", "val/kl"} <= last.keys()
    assert [last[f"weight/{name}"] for name in ("mel", "kl", "adversarial", "features")] == [45, 1, 1, 2]
    voice = menura.load_voice(path)
    assert (voice.architecture, voice.sample_rate) == ("rvc", rate)
    assert 0 < LEAST_FRAMES * len(voice.index) <= dataset.seconds(held_out=False) * 50


@pytest.mark.slow
def test_full_size_rvc_takes_a_real_step_from_a_base(stand_in_models, shrunk, tmp_path, monkeypatch):
    """The networks are the base's own, and only the windows are short."""
    write = checkpoints.write_tensors

    def write_the_small_ones(path, tensors, header):
        """The whole checkpoint is over a gigabyte."""
        write(path, {name: tensor for name, tensor in tensors.items() if tensor.numel() < 100}, header)

    monkeypatch.setattr(checkpoints, "write_tensors", write_the_small_ones)
    host = RecordingHost(stand_in_models)
    dataset = prepare(host, None, [speech_clip(2)], tmp_path / "set", PrepareSettings())
    path = train(host, dataset, tmp_path / "run", Request.of({"base": "f0G40k.pth", "steps": 1, "batch_size": 1}))
    assert host.said("Recipe rvc (full, 40000 Hz) on cpu, from the base f0G40k.pth")
    assert host.said("f0G40k.pth differs from the published")
    voice = menura.load_voice(path)
    assert (voice.info.inputs.content[0].encoder, voice.info.inputs.tracker) == ("contentvec", "rmvpe")
    base = reference.weights("generator_v2_40k_f0")
    for name, tensor in stored_form(voice.network, generator_names(voice.network.config)).items():
        assert (tensor - base[name]).abs().max() < 1e-3, name
        assert not torch.equal(tensor, base[name].float()) or "conv_k.bias" in name, name
    trained = Run.open(path.parent).checkpoints.newest(host).tensors
    bias = trained["networks/critics.members.8.score.bias"]
    assert 0 < (bias - reference.weights("discriminator_v2")["discriminators.8.conv_post.bias"]).abs() < 1e-3


def test_wrong_bases_are_named(run, tmp_path):
    generator = str(save(tmp_path / "bases/G_100.pth", tiny_rvc_voice(with_posterior=True)))
    voice = str(save(tmp_path / "bases/voice.pth", tiny_rvc_voice()))
    with pytest.raises(MenuraError, match="is a folder, but not a run"):
        run(base=str(tmp_path / "bases"))
    with pytest.raises(MenuraError, match="has no D file"):
        run(recipe="rvc", base=generator)
    with pytest.raises(MenuraError, match="not an RVC discriminator"):
        run(recipe="rvc", base=generator, base_discriminator=voice)


@pytest.mark.slow
@pytest.mark.parametrize(("width", "layer"), [(256, 9), (768, 12)])
def test_a_bases_rate_and_version_come_from_its_shapes(width, layer, stand_in_models, dataset, tmp_path):
    base = save(tmp_path / "G_5.pth", tiny_rvc_voice(width, with_posterior=True))
    save(tmp_path / "D_5.pth", {"model": reference.weights("discriminator_v1")})
    plan = make_plan(RecordingHost(stand_in_models), dataset, Request.of({"recipe": "rvc", "base": str(base)}))
    assert plan.settings.sample_rate == 40_000
    assert plan.model["inputs"]["content"][0]["layer"] == layer
    assert plan.model["critics"]["periods"] == (2, 3, 5, 7, 11, 17)
