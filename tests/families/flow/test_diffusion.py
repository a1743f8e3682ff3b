"""The objectives, samplers and masks of the recipe flow."""

import json

import pytest
import torch

from menura.core.weights import forked_rng
from menura.families.flow.diffusion import OBJECTIVES, denoise, guided
from menura.families.flow.loss import FlowBatch, FlowLoss, ema_decay, infill_mask, inpainting_mask, training_infill_mask
from menura.families.flow.model import FlowField, Sampling
from menura.families.flow.settings import DiffusionSettings
from menura.nn.synthesizer import gaussian_noise
from menura.training.step import Step
from support.reference import FOLDER

SAMPLERS = json.loads((FOLDER / "recipes.json").read_text())["samplers"]
CPU = torch.device("cpu")


def settings(**chosen):
    return DiffusionSettings.of({name: spec.default for name, spec in DiffusionSettings.specs().items()} | chosen)


@pytest.mark.parametrize("case", SAMPLERS["cases"], ids=lambda case: f"{case['objective']}-{case['guidance']}")
def test_the_samplers_match_the_reference(case):
    def predict(x, t):
        return guided(0.3 * x + t * t + 0.2, 0.5 * x - t, case["guidance"])

    found = denoise(predict, case["objective"].replace("_", "-"), torch.tensor(SAMPLERS["start"]), case["steps"])
    assert found.tolist() == pytest.approx(case["output"], rel=1e-5, abs=1e-6)


def test_a_full_rescale_gives_each_item_its_conditional_spread():
    conditional, null = torch.randn(2, 3, 20, 4, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(guided(conditional, null, 5, 1.0).std((1, 2)), conditional.std((1, 2)))


@pytest.mark.slow
@pytest.mark.parametrize("timesteps", ["sobol", "logit-normal"])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_known_two_mode_distribution_is_recovered(objective, timesteps):
    """A quarter of the mass at −1.5 and the rest at 1, each with a spread of 0.15."""
    with forked_rng():
        network = FlowField(objective, 1, 32, (1, 1), {})
    loss_of = FlowLoss(network, settings(task="unconditional", timesteps=timesteps))
    optimizer, steps = torch.optim.Adam(network.parameters(), fused=True), 500
    for number in range(steps):
        step = Step(
            0, 1.0, 2 * number, 256, slice(0, 256), CPU, update=lambda _, name, losses, *rest: losses["flow"].backward()
        )
        clean = torch.where(step.uniform(1, 1) < 0.25, -1.5, 1.0) + 0.15 * step.noise(torch.empty(256, 1, 1))
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - number / steps)
        optimizer.zero_grad()
        loss_of.training_step(FlowBatch(clean, torch.ones(256)), step)
        optimizer.step()
    for eta in (0, 1) if objective == "v" else (0,):
        with torch.no_grad():
            drawn = network.sample(
                (2000, 1), {}, Sampling(50, temperature=1, eta=eta), gaussian_noise(torch.Generator().manual_seed(0))
            )
        low, high = drawn[(drawn + 1.5).abs() < 0.5], drawn[(drawn - 1).abs() < 0.5]
        assert len(low) + len(high) > 0.93 * 2000
        assert len(low) / 2000 == pytest.approx(0.25, abs=0.06)
        assert [float(low.mean()), float(high.mean())] == pytest.approx([-1.5, 1], abs=0.08)
        assert [float(low.std()), float(high.std())] == pytest.approx([0.15, 0.15], abs=0.05)


def test_sobol_times_cover_the_range_however_the_step_is_split():
    whole = Step.fixed(3, 16, CPU).sobol()
    assert sorted((whole * 16).long().tolist()) == list(range(16))
    assert torch.equal(Step(0, 1.0, 3, 16, slice(4, 9), CPU).sobol(), whole[4:9])


@pytest.mark.parametrize("span", [1, 4, 10, 500])
def test_infill_hides_whole_spans_and_never_nothing(span):
    hidden = infill_mask(Step.fixed(0, 200, CPU), 200, span)
    edges = torch.nn.functional.pad(hidden.int(), (1, 1)).diff()
    assert ((edges == -1).nonzero() - (edges == 1).nonzero())[:, 1].min() == min(span, 200)
    assert hidden.any(1).all()
    if span == 10:
        assert 0.52 < hidden.float().mean() < 0.65
        assert training_infill_mask(Step.fixed(0, 1000, CPU), 200, span).all(1).float().mean() == pytest.approx(
            0.1, abs=0.03
        )


def test_inpainting_hides_holes_everything_or_an_end():
    hidden = inpainting_mask(Step.fixed(0, 900, CPU), 100, 50)
    is_end = (hidden.int().diff() >= 0).all(1)
    assert hidden.any(1).all()
    assert [float(hidden.all(1).float().mean()), float(is_end.float().mean())] == pytest.approx(
        [1 / 3, 2 / 3], abs=0.05
    )
    assert (hidden.int().diff() == 1).sum(1).max() <= 10


def test_padding_and_absent_conditions_change_nothing():
    with forked_rng():
        network = FlowField("v", 3, 8, (1, 2), {"content": 2}).requires_grad_(False)
        torch.nn.init.normal_(network.to_output.weight)
        clean, content = torch.randn(2, 30, 3), torch.randn(2, 30, 2)
    loss_of = FlowLoss(network, settings(task="convert", padding_mask=1))
    padding = (torch.arange(30) >= 20)[:, None]
    plain, dirty = (
        loss_of.validate([FlowBatch(clean + dirt, torch.tensor([20, 20]), {"content": content + dirt})])
        for dirt in (0, 9 * padding)
    )
    assert plain == pytest.approx(dirty)
    mixed = network.embed({"content": content}, {"content": torch.tensor([True, False])})
    assert torch.equal(mixed[1], network.embed({}).expand(30, -1))
    assert not torch.equal(mixed[0], mixed[1])


def test_the_average_copies_twice_and_then_slows():
    assert [ema_decay(0.9999, number) for number in (0, 1, 2, 10**7)] == pytest.approx([0, 0, 1 - 2**-0.75, 0.9999])
