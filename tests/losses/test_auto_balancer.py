import json

import pytest
import torch

from menura.losses.auto_balancer import PROPORTIONS, AutoBalancer
from menura.losses.settings import BalancerSettings
from support.runs import ADVERSARIAL, metrics, weights

USUAL = {"mel": 45.0, "kl": 1.0, "adversarial": 1.0, "features": 2.0, "tsi": 0.0}
NORMS = {"mel": 0.2, "kl": 0, "adversarial": 0.004, "features": 30.0}


def make(given=USUAL, device="cpu", discriminators=0):
    settings = BalancerSettings(balancer="auto", measure_every=1)
    return AutoBalancer(given, settings, torch.device(device), discriminators)


def step(balancer, norms=NORMS, device="cpu"):
    """Each term's weighted gradient at the audio."""
    audio, elsewhere = (torch.zeros(2, 1, requires_grad=True, device=device) for _ in range(2))
    terms = {name: 1 + (norm * audio.sum() if norm else elsewhere.sum()) for name, norm in norms.items()}
    total = balancer.weigh(terms, audio, 0)
    return total if total.is_meta else {name: balancer.applied_weights()[name] * norm for name, norm in norms.items()}


def settled(balancer, norms=NORMS):
    return [step(balancer, norms) for _ in range(60)][-1]


@pytest.mark.parametrize("given", [USUAL, USUAL | {"mel": 0.0}])
def test_gradients_settle_in_proportion_to_that_of_the_mel_loss_even_when_it_is_off(given):
    balancer = make(given)
    pulls = settled(balancer)
    for name in ("adversarial", "features"):
        assert pulls[name] == pytest.approx(PROPORTIONS[name] * 45 * NORMS["mel"], rel=1e-3)
    assert [balancer.applied_weights()[name] for name in ("mel", "kl", "tsi")] == [given["mel"], 1, 0]


def test_a_new_discriminator_whose_gradient_explodes_never_outweighs_its_proportion():
    balancer, limit = make(), PROPORTIONS["adversarial"] * 45 * NORMS["mel"]
    pulls = [step(balancer, NORMS | {"adversarial": 1e-7 * 10**number})["adversarial"] for number in range(9)]
    assert pulls[0] == 0
    assert pulls == sorted(pulls)
    assert limit / 2 < pulls[-1] <= limit


def test_a_network_that_makes_no_waveform_keeps_its_weights():
    given = {"mel": 2.0, "ssim": 1.0, "pitch": 0.25}
    balancer = make(given)
    balancer.weigh(dict.fromkeys(given, torch.tensor(3.0)), None, 0)
    assert (balancer.applied_weights(), balancer.learning_rate_factor()) == (given, 1)


@pytest.mark.parametrize(("loss", "factor"), [(0.0, 1 / 16), (0.3, 0.5), (0.4, 1), (0.5, 2), (0.6, 1), (50.0, 1)])
def test_winning_discriminators_are_slowed_and_guessing_ones_hurried(loss, factor):
    balancer = make({"critic": 1.0, "penalty": 0.0}, discriminators=6)
    balancer.weigh({"critic": torch.tensor(6 * loss)}, None, 0)
    assert float(balancer.learning_rate_factor()) == pytest.approx(factor, rel=1e-4)


def test_state_passes_through_json_and_a_step_reads_nothing_back():
    first, second = make(), make()
    step(first)
    second.restore(json.loads(json.dumps(first.state())))
    assert step(first) == step(second)
    assert step(make(device="meta"), device="meta").is_meta
    assert make({"critic": 1.0}, "meta", 2).learning_rate_factor().is_meta


@pytest.mark.parametrize("recipe", ["quick", "rvc"])
def test_weights_a_hundred_times_off_train_the_very_same_voice(recipe, run):
    shared = ADVERSARIAL | {"recipe": recipe, "balancer": "auto", "measure_every": 1}
    wrong = {"mel": 0.45, "adversarial": 100, "features": 0.02} | ({"kl": 100} if recipe == "rvc" else {})
    usual = run("usual", **shared)
    assert torch.equal(weights(usual), weights(run("wrong", **shared | wrong)))
    last = [row for row in metrics(usual) if "weight/adversarial" in row][-1]
    assert 0 < last["weight/adversarial"] != 1
