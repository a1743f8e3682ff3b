"""What a run keeps and shows on its way, when it stops, and what can be started from it."""

import pytest
import soundfile
import torch
from PIL import Image

import menura
from menura import MenuraError
from menura.core.errors import Cancelled
from menura.families.quick.recipe import QuickRecipe
from menura.training.checkpoints import Checkpoint, Label, Retention
from menura.training.run import Run
from support.runs import ADVERSARIAL, metrics, newest, saved_steps, throw, weights
from support.standins import RecordingHost, save, snapshot, tiny_rvc_voice

pytestmark = pytest.mark.usefixtures("shrunk")


@pytest.fixture
def frequent_evaluations(monkeypatch):
    monkeypatch.setattr("menura.training.trainer._MIN_STEPS_BETWEEN_EVALUATIONS", 1)


def test_rules_coexist_with_the_newest_the_best_and_the_final():
    labels = {step: Label(1.0) for step in range(1, 24)} | {7: Label(0.5), 11: Label(2.0, final=True)}
    labels |= {23: Label(1.0, best_step=13), 21: Label(1.0, best_step=14)}
    always = {23, 22, 7, 11, 13}
    assert Retention.parse("none").kept(labels) == always
    assert Retention.parse(" 3:2 ,10:2").kept(labels) == always | {21, 18, 20, 10}


def test_rules_save_at_their_strides(run):
    folder = run(steps=13, keep="2:2, 7:1").parent
    best = min(metrics(folder / "voice")[1:], key=lambda row: row["val/loss"])["step"]
    assert saved_steps(folder) == sorted({7, 10, 12, 13, best})


@pytest.mark.slow
def test_by_default_each_fifth_is_kept_and_each_tenth_has_samples(run, frequent_evaluations):
    folder = run(steps=20).parent
    assert {4, 8, 12, 16, 18, 20} <= set(saved_steps(folder))
    assert len(saved_steps(folder)) <= 7
    assert [place.name for place in sorted(folder.glob("samples/*"))] == [f"step-{n:09d}" for n in range(2, 21, 2)]
    for name in ("original", "held-out", "other-speaker"):
        audio, rate = soundfile.read(folder / f"samples/step-000000020/{name}.wav")
        assert audio.std() > 0.001
        assert Image.open(folder / f"samples/step-000000020/{name}.png").width == len(audio) * 100 // rate


@pytest.mark.slow
def test_evaluations_do_not_change_what_is_learned(run, monkeypatch):
    seldom = run("seldom", steps=10)
    monkeypatch.setattr("menura.training.trainer._MIN_STEPS_BETWEEN_EVALUATIONS", 1)
    assert torch.equal(weights(run("often", steps=10)), weights(seldom))


def test_tensorboard_gets_the_metrics_and_the_samples(run):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    path = run()
    log = events.EventAccumulator(str(path.parent / "tensorboard")).Reload()
    assert [event.value for event in log.Scalars("val/loss")] == pytest.approx(
        [row["val/loss"] for row in metrics(path)]
    )
    assert "other-speaker" in log.Tags()["audio"]


@pytest.mark.slow
def test_patience_stops_at_the_best_score_even_across_a_cancel(run, host, models, frequent_evaluations, monkeypatch):
    scores = iter([0.1, 0.5, 0.4, 0.5, 0.3, 0.6, 0.1, 0.1, 0.1, 0.1])
    monkeypatch.setattr("menura.training.voice_recipe.missing_speaker_encoder", lambda host: "Missing.")
    monkeypatch.setattr(QuickRecipe, "score", lambda recipe: next(scores))
    with pytest.raises(Cancelled):
        run(steps=20, patience=3, keep="none", host=RecordingHost(models, cancel_at="step 7 of"))
    path = run(steps=20, patience=3, keep="none")
    stored = Run.open(path.parent)
    assert (stored.finished.step, stored.best_step) == (10, 4)
    assert host.said("the score has not risen since step 4")
    best = Checkpoint.read(stored.checkpoints.path(4)).tensors["networks/generator.to_envelopes.bias"]
    assert torch.equal(menura.load_voice(path).network.to_envelopes.bias, best)
    before = snapshot(path.parent)
    assert run(steps=20, patience=3) == path
    assert snapshot(path.parent) == before
    stored = Run.open(run(steps=20, patience=0).parent)
    assert (stored.finished.step, stored.best_step) == (20, None)
    stored = Run.open(run(steps=24, patience=3).parent)
    assert (stored.finished.step, stored.best_step) == (24, None)


def test_an_evaluation_that_a_cancel_cut_short_is_made_on_resuming(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Cancelled):
        patch.setattr(QuickRecipe, "samples", lambda recipe: throw(Cancelled()))
        run()
    assert not Run.open(tmp_path / "run").checkpoints.labels()[4].final
    assert Run.open(run().parent).checkpoints.labels()[4].final
    assert (tmp_path / "run/samples/step-000000004/held-out.wav").is_file()


def test_without_the_speaker_encoder_patience_goes_by_held_out_error_and_says_so(run, host, monkeypatch):
    monkeypatch.setattr("menura.training.voice_recipe.missing_speaker_encoder", lambda host: "Missing.")
    last = metrics(run(patience=1))[-1]
    assert last["val/score"] == -last["val/loss"]
    assert host.said("Early stopping goes by held-out mel error")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "part"),
    [("quick", "checkpoints/step-000000004.safetensors"), ("rvc", ""), ("vits-svc", "voice.safetensors")],
)
def test_fine_tuning_takes_only_the_weights_of_a_run_a_voice_or_a_checkpoint(recipe, part, run):
    first = run("first", recipe=recipe, ema=0.5, **ADVERSARIAL)
    tuned = run(
        base=str(first.parent / part), recipe="auto", encoder="auto", pitch="auto", steps=1, seed=3, **ADVERSARIAL
    )
    assert metrics(tuned)[0]["val/loss"] == metrics(first)[-1]["val/loss"]
    assert newest(tuned.parent).tensors["optimizers/generator/0/step"] == 1


@pytest.mark.slow
def test_a_downloaded_rvc_voice_can_be_fine_tuned(run, host, tmp_path):
    path = save(tmp_path / "downloaded.pth", tiny_rvc_voice() | {"embedder_model": "tiny-768"})
    original = menura.load_voice(path)
    tuned = run(base=str(path), recipe="auto", encoder="auto", steps=1)
    assert host.said("no posterior encoder or discriminators")
    moved = weights(tuned) - torch.cat([weight.flatten() for weight in original.parameters()])
    assert 0 < moved.abs().max() < 1e-3


def test_a_base_that_contradicts_a_setting_is_refused(run):
    base = str(run("first").parent)
    with pytest.raises(MenuraError, match="The base was trained with 'sample_rate' 24000"):
        run(base=base, sample_rate=16_000)
    with pytest.raises(MenuraError, match="The base was trained with 'recipe' quick"):
        run(base=base, recipe="rvc")
    with pytest.raises(MenuraError, match="The base was trained with 'encoder' tiny"):
        run(base=base, encoder="tiny-768")


def test_a_run_that_was_told_to_finish_stays_so_until_its_budget_changes(run, host, monkeypatch):
    with monkeypatch.context() as pressed:
        pressed.setattr(host, "watch", lambda folder, status: status["step"] == 2)
        path = run(steps=6)
    for chosen, step in (
        ({"steps": 6}, 3),
        ({"steps": 6, "note": "With consent"}, 3),
        ({"steps": 6}, 3),
        ({"steps": 5}, 5),
    ):
        assert run(**chosen) == path
        assert (metrics(path)[-1]["step"], menura.load_voice(path).info.note) == (step, chosen.get("note", ""))
