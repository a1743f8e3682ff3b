"""One step: accumulation, memory, clipping, averaging, precision, and updates that are not finite."""

import copy
import functools
from dataclasses import replace

import pytest
import torch

from menura.training.budget import Position
from menura.training.dry_run import dry_run
from menura.training.step import Step
from menura.training.step_runner import StepRunner
from support.runs import (
    ADVERSARIAL,
    EVERY_LOSS,
    EVERY_STATE,
    metrics,
    newest,
    ready_recipe,
    record_gradients,
    relative_error,
    same_tensors,
    throw,
    weights,
)


@pytest.fixture
def make(host, dataset, shrunk):
    return lambda **chosen: ready_recipe(host, dataset, **chosen)


def first_gradients(recipe):
    gradients, runner = record_gradients(recipe), StepRunner(recipe)
    runner.run(0, 0.5)
    return gradients, runner.drain_metrics()


@pytest.mark.parametrize("recipe", ["quick", "rvc", "vits-svc"])
def test_accumulated_batches_give_the_gradient_of_the_joined_one(recipe, make):
    # In one pass the generator meets updated discriminators, so they are held still here.
    chosen = ADVERSARIAL | {"recipe": recipe, "penalty": 1, "learning_rate": 1e-12, "precision": "fp32"}
    joined, whole = first_gradients(make(batch_size=4, **chosen))
    accumulated, in_parts = first_gradients(make(batch_size=2, accumulation=2, **chosen))
    assert all(relative_error(accumulated[name], joined[name]) < 2e-3 for name in ("generator", "critics"))
    assert in_parts == pytest.approx(whole, rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["item", "batch"])
def test_share_keeps_its_strength_under_accumulation_and_loss_scaling(norm, host, dataset, monkeypatch):
    """All examples are the same, since the norms of different ones lie too far apart for a micro-batch to tell."""

    def rows(step):
        return step.rows.stop - step.rows.start

    def noise(step, like):
        return torch.randn(like.shape[1:], generator=step._on_device).expand_as(like)

    monkeypatch.setattr(Step, "integers", lambda step, below: torch.full((rows(step),), below // 2))
    monkeypatch.setattr(Step, "uniform", lambda step, *shape: torch.full((rows(step), *shape), 0.5))
    monkeypatch.setattr(Step, "noise", noise)
    make = functools.partial(ready_recipe, host, dataset, balancer="share", gradient_norm=norm)
    joined = first_gradients(make(batch_size=4, precision="fp32"))[1]["weight/mel"]
    in_parts = first_gradients(make(batch_size=1, accumulation=4, precision="fp16"))[1]["weight/mel"]
    assert in_parts == pytest.approx(joined, rel=0.25)


def test_a_step_is_taken_again_after_running_out_of_memory_in_its_update(make, monkeypatch):
    runner, norm, calls = StepRunner(make(precision="fp16")), torch.nn.utils.get_total_norm, []

    def failing_once(gradients):
        calls.append(len(gradients))
        return norm(gradients) if calls[1:] else throw(torch.OutOfMemoryError())

    monkeypatch.setattr(torch.nn.utils, "get_total_norm", failing_once)
    runner.run(0, 0.5)
    assert runner.checkpoint(Position()).tensors["optimizers/generator/0/step"] == 1


def test_running_out_of_memory_halves_the_batch_and_keeps_the_gradient(make, host):
    wanted, _ = first_gradients(make(batch_size=8, precision="fp32"))
    recipe = make(batch_size=8, precision="fp32")
    sizes, training_step = [], recipe.training_step

    def within_two(batch, step):
        sizes.append(len(batch.audio))
        return training_step(batch, step) if len(batch.audio) <= 2 else throw(torch.OutOfMemoryError())

    recipe.training_step = within_two
    found, _ = first_gradients(recipe)
    assert sizes == [8, 4, 2, 2, 2, 2]
    assert host.said("ran out of memory, so each step now takes its examples 2 at a time")
    assert relative_error(found["generator"], wanted["generator"]) < 1e-3


def test_the_discriminators_are_not_updated_twice_when_the_generator_runs_out_of_memory(make, monkeypatch):
    recipe = make(**ADVERSARIAL)
    update = Step.update

    def short_of_memory(step, network, *results):
        return (
            throw(torch.OutOfMemoryError())
            if (network, step.fraction) == ("generator", 1)
            else update(step, network, *results)
        )

    monkeypatch.setattr(Step, "update", short_of_memory)
    runner = StepRunner(recipe)
    runner.run(0, 0.5)
    tensors = runner.checkpoint(Position()).tensors
    assert tensors["optimizers/critics/0/step"] == tensors["optimizers/generator/0/step"] == 1


@pytest.mark.parametrize(("free", "freed", "fitting"), [(100, 0, 1), (750, 0, 4), (750, 5000, 8)])
def test_the_batch_is_sized_from_the_memory_that_the_host_can_free(free, freed, fitting, make, host, monkeypatch):
    """Other models hold 1,000 bytes, and a pass takes 200 and 100 for each example."""
    recipe = make(batch_size=8, precision="fp32")
    draw, sizes, asked = recipe.draw_batch, [], []
    recipe.draw_batch = lambda step: (batch := draw(step), sizes.append(len(batch.audio)))[0]
    host.make_room = asked.append
    monkeypatch.setattr("menura.training.dry_run._has_own_memory", lambda device: True)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda device: None)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: 1200 + 100 * sizes[-1])
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 1000)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 1000)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free + freed * len(asked), 10**6))
    assert dry_run(recipe).micro_batch == sizes[-1] == fitting
    assert asked == [1250]
    assert recipe.settings.batch_size == 8


def test_clipping_by_norm_and_by_value(make):
    free, figures = first_gradients(make(clip_norm=0, mel=10_000))
    assert figures["gradient/generator"] == pytest.approx(float(free["generator"].norm()), rel=1e-3)
    assert first_gradients(make(clip_norm=2, mel=10_000))[0]["generator"].norm() == pytest.approx(2, rel=1e-3)
    by_value = first_gradients(make(clip_norm=0, clip_values=True, mel=10_000))[0]["generator"]
    assert free["generator"].abs().max() > by_value.abs().max() == pytest.approx(69.3, abs=0.1)


@pytest.mark.usefixtures("shrunk")
def test_the_result_and_its_validation_use_the_averaged_weights(run):
    plain, averaged = run("plain", steps=2, save_every=1), run("averaged", steps=2, save_every=1, ema=0.99)
    assert same_tensors(newest(plain.parent).under("networks/"), newest(averaged.parent).under("networks/"))
    held = newest(averaged.parent).under("averages/generator.")
    assert torch.equal(weights(averaged).sort()[0], torch.cat([part.flatten() for part in held.values()]).sort()[0])
    assert metrics(averaged)[-1]["val/loss"] != metrics(plain)[-1]["val/loss"]


def test_the_average_follows_its_formula(make):
    recipe = make(ema=0.5)
    runner, bias = StepRunner(recipe), recipe.synthesizer.to_envelopes.bias
    wanted = bias.detach().clone()
    for number, decay in ((0, 0.1), (100, 0.5)):
        runner.run(number, 0.5)
        wanted = decay * wanted + (1 - decay) * bias.detach()
    with runner.evaluating():
        assert torch.allclose(bias, wanted, atol=1e-7)
    assert not torch.allclose(bias, wanted, atol=1e-5)
    assert recipe.networks.training


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_reduced_precision_gives_nearly_the_full_gradient(precision, make):
    chosen = EVERY_LOSS | {"critics_from": 0, "balancer": "norm", "learning_rate": 1e-12}
    full, reduced = (first_gradients(make(precision=name, **chosen))[0] for name in ("fp32", precision))
    limit = {"bf16": 0.2, "fp16": 0.04}[precision]
    assert all(0 < relative_error(reduced[name], full[name]) < limit for name in full)


def test_fp16_lowers_its_loss_scale_after_an_overflow(make, monkeypatch):
    monkeypatch.setattr("menura.training.optimizer._FIRST_LOSS_SCALE", 2.0**30)
    runner = StepRunner(make(precision="fp16"))
    runner.run(0, 0.5)
    assert runner.longest_streak() == 1
    assert runner.checkpoint(Position()).state["learners"]["generator"]["scaler"]["scale"] == 2.0**29


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("where", ["batch", "gradient", "second pass"])
def test_an_injected_nan_leaves_no_trace(where, fused, make):
    recipe = make(**EVERY_STATE, accumulation=2 if where == "second pass" else 1)
    if not fused:
        recipe.optimizer = lambda network: torch.optim.AdamW(network.parameters())
    runner, draw, draws = StepRunner(recipe), recipe.draw_batch, []
    runner.run(7, 0.5)
    runner.drain_metrics()
    before = copy.deepcopy(runner.checkpoint(Position()))

    def spoiled(step):
        draws.append(batch := draw(step))
        return replace(batch, audio=batch.audio * torch.nan) if len(draws) == recipe.settings.accumulation else batch

    if where == "gradient":
        for network in recipe.networks.values():
            next(network.parameters()).register_hook(lambda gradient: gradient * torch.inf)
    else:
        recipe.draw_batch = spoiled
    runner.run(8, 0.5)  # A step that measures gradients and moves the bands.
    after = runner.checkpoint(Position())
    assert runner.drain_metrics() == {"skipped/generator": 1, "skipped/critics": 1}
    assert same_tensors(before.tensors, after.tensors)
    for learner in before.state["learners"].values():
        learner["streak"] = 1
    assert before.state == after.state
