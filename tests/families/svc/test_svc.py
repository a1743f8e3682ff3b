"""The recipe vits-svc, and datasets and voices with several speakers."""

import numpy as np
import pytest
import torch

import menura
from menura import MenuraError
from menura.audio.read import read_sound
from menura.dataset.prepare import prepare
from menura.dataset.settings import PrepareSettings
from menura.pipeline.convert import convert
from menura.pipeline.settings import ConvertSettings
from menura.training.step_runner import StepRunner
from menura.voices.pooling import LEAST_FRAMES
from support.runs import metrics, ready_recipe
from support.shrinking import speech_clip
from support.sounds import SAMPLE_SOURCE, copy_sample, write
from support.standins import RecordingHost, save_zip


@pytest.fixture(scope="module")
def duet(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("duet")
    copy_sample(folder / "in/cast/Lin/day 1", [1, 2])
    source = read_sound(SAMPLE_SOURCE)
    write(folder / "in/cast/John/a.wav", source.samples, source.rate)
    copy_sample(folder / "in/cast", [3])
    return prepare(RecordingHost(models), folder / "in", (), folder / "set", PrepareSettings(speakers=True))


@pytest.mark.slow
def test_subfolders_are_speakers_only_on_request(duet, host, tmp_path):
    assert duet.speakers == ("John", "Lin")
    assert {clip.speaker for clip in duet.clips(held_out=True)} == {0, 1}
    assert "cast/03.ogg" not in [recording.path for recording in duet.recordings]
    recordings = duet.folder.with_name("in")
    assert prepare(host, recordings, (), tmp_path / "one", PrepareSettings()).speakers == ()
    members = {f"x/{name}/{name}.ogg": (recordings / f"cast/Lin/day 1/0{name}.ogg").read_bytes() for name in "12"}
    asked = PrepareSettings(speakers=True)
    assert prepare(host, save_zip(tmp_path / "a.zip", members), (), tmp_path / "zip", asked).speakers == ("1", "2")
    with pytest.raises(MenuraError, match="Give each speaker a subfolder"):
        prepare(host, recordings / "cast/Lin", (), tmp_path / "flat", asked)


def test_no_window_holds_two_speakers(duet, host):
    sequence = ready_recipe(host, duet, recipe="vits-svc").training_sequence
    own = [clip for clip in sequence.clips if clip.speaker == 0]
    end = sum(clip.frames for clip in own)
    windows = sequence.windows([end - 10, end], 30)
    assert windows.speaker.tolist() == [0, 1]
    assert torch.equal(windows.energy[0, 10:], sequence.load(own[0]).energy[:20])


@pytest.mark.usefixtures("shrunk")
def test_each_speaker_has_a_name_a_range_and_a_retrieval_index(duet, run, host):
    voice = menura.load_voice(run(dataset=duet, recipe="auto"))
    assert (voice.architecture, voice.info.speakers) == ("vits-svc", ("John", "Lin"))
    for speaker in (0, 1):
        vectors = sum(clip.frames for clip in duet.clips(False) if clip.speaker == speaker) // 2
        assert 0 < LEAST_FRAMES * len(voice.index_of(speaker)) <= vectors
    source = read_sound(SAMPLE_SOURCE)
    john, lin = (convert(host, voice, source, ConvertSettings(speaker=name)) for name in ("John", "Lin"))
    assert abs(john.shift) < 1 < 7 < lin.shift
    plain = [ConvertSettings(speaker=name, auto_shift="off", retrieval=0) for name in ("John", "Lin")]
    assert not np.allclose(*(convert(host, voice, source, chosen).sound.samples for chosen in plain), atol=1e-3)
    with pytest.raises(MenuraError, match="or one of: John, Lin"):
        convert(host, voice, source, ConvertSettings(speaker="Ann"))
    with pytest.raises(MenuraError, match="2 speakers, but the recipe quick learns one"):
        run("quick", dataset=duet)


@pytest.mark.slow
@pytest.mark.usefixtures("shrunk")
@pytest.mark.parametrize(("decoder", "rate"), [("source-filter", 16_000), ("nsf", 16_000), ("hifigan", 24_000)])
def test_each_decoder_learns_and_gives_an_ordinary_voice(decoder, rate, run, host, tmp_path):
    path = run(recipe="vits-svc", decoder=decoder, sample_rate=rate, steps=50, critics_from=0.95)
    rows = metrics(path)
    assert all(rows[-1][term] < rows[1][term] for term in ("loss/mel", "loss/kl"))
    assert {"loss/kl", "loss/adversarial", "loss/features", "loss/critic"} <= rows[-1].keys()
    (shared,) = menura.export(menura.load_voice(path), tmp_path / "shared.zip")
    source = speech_clip(2)
    result = convert(host, menura.load_voice(shared), source, ConvertSettings(output_rate="input")).sound
    assert result.samples.shape == source.samples.shape
    assert result.samples.std() > 1e-3


@pytest.mark.slow
@pytest.mark.usefixtures("shrunk")
def test_several_encoders_with_whisper_among_them(run, host, tmp_path):
    from transformers import WhisperConfig, WhisperModel

    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    WhisperModel(WhisperConfig(encoder_attention_heads=2, decoder_attention_heads=2, **sizes)).save_pretrained(
        tmp_path / "w"
    )
    voice = menura.load_voice(run(recipe="vits-svc", encoder=f"tiny+{tmp_path / 'w'}"))
    assert [stream.width for stream in voice.info.inputs.content] == [32, 16]
    assert voice.index.shape[1] == 48
    assert convert(host, voice, speech_clip(2), ConvertSettings()).sound.samples.std() > 1e-3


@pytest.mark.slow
@pytest.mark.usefixtures("shrunk")
def test_the_full_size_takes_a_step_in_which_every_weight_has_a_gradient(host, dataset):
    recipe = ready_recipe(host, dataset, recipe="vits-svc", preset="full", batch_size=1, precision="fp32")
    runner, reached = StepRunner(recipe), set()
    for name, weight in recipe.networks.named_parameters():
        weight.register_hook(lambda gradient, name=name: reached.add(name))
    runner.run(0, 0.5)
    assert runner.longest_streak() == 0
    assert reached == dict(recipe.networks.named_parameters()).keys()
    assert (recipe.synthesizer.config.decoder_kind, recipe.synthesizer.config.latent) == ("nsf", 384)
