import json

import pytest
import torch

from menura.losses.auto_balancer import LEAST_WEIGHTS, PROPORTIONS, AutoBalancer, DiscriminatorPacer
from menura.losses.balancer import Balancer
from menura.losses.settings import BalancerSettings
from support.runs import ADVERSARIAL, metrics, weights

SETTINGS = BalancerSettings(balancer="auto", measure_every=1)
USUAL = {"mel": 45.0, "kl": 1.0, "adversarial": 1.0, "features": 2.0, "tsi": 1.0, "hpss": 0.0}
NORMS = {"mel": 0.2, "kl": 5.0, "adversarial": 0.5, "features": 0.5, "tsi": 1.0}
MEL_PULL = 45 * NORMS["mel"]


def pacer_at(lead, device="cpu"):
    pacer = DiscriminatorPacer({"critic": 1.0, "penalty": 0.0}, SETTINGS, torch.device(device), 6)
    pacer.weigh({"critic": torch.tensor(3.0 * (1 - lead), device=device)}, None, 0)
    return pacer


class Game:
    """A generator of one parameter, at which each term has a given gradient."""

    def __init__(self, given=USUAL, lead=0.2, device="cpu"):
        self.network = torch.nn.Linear(1, 1, device=device)
        self.balancer = AutoBalancer(given, SETTINGS, torch.device(device), self.network, pacer_at(lead, device))

    def total(self, norms=NORMS):
        audio = self.network.bias - self.network.bias.detach()
        return self.balancer.weigh({name: 1 + norm * audio.sum() for name, norm in norms.items()}, audio, 0)

    def pulls(self, norms=NORMS, steps=1):
        for _ in range(steps):
            self.total(norms)
        assert self.network.bias.grad is None
        return {name: self.balancer.applied_weights()[name] * norm for name, norm in norms.items()}


@pytest.mark.parametrize("given", [USUAL, USUAL | {"mel": 0.0}])
def test_gradients_settle_in_proportion_to_that_of_the_mel_loss_even_when_it_is_off(given):
    game = Game(given)
    pulls = game.pulls(steps=60)
    for name in ("adversarial", "features", "tsi"):
        assert pulls[name] == pytest.approx(PROPORTIONS[name] * MEL_PULL, rel=1e-3)
    assert [game.balancer.applied_weights()[name] for name in ("mel", "kl", "hpss")] == [given["mel"], 1, 0]


@pytest.mark.parametrize(("lead", "heeded"), [(-1, 0), (0, 0), (0.025, 0.5), (0.9, 1)])
def test_discriminators_are_heeded_as_far_as_they_lead(lead, heeded):
    pulls = Game(lead=lead).pulls(steps=60)
    least = LEAST_WEIGHTS["adversarial"] * NORMS["adversarial"]
    assert pulls["adversarial"] == pytest.approx(max(heeded * PROPORTIONS["adversarial"] * MEL_PULL, least), rel=1e-3)
    assert pulls["tsi"] == pytest.approx(PROPORTIONS["tsi"] * MEL_PULL, rel=1e-3)


def test_a_new_discriminator_whose_gradient_explodes_never_outweighs_its_proportion():
    game, limit = Game(), PROPORTIONS["adversarial"] * MEL_PULL
    pulls = [game.pulls(NORMS | {"adversarial": 1e-7 * 10**number})["adversarial"] for number in range(8)]
    assert pulls[0] == pytest.approx(1e-7)
    assert pulls == sorted(pulls)
    assert limit / 2 < pulls[-1] <= limit


@pytest.mark.parametrize(("norm", "wanted"), [(30.0, [1, 2]), (0.001, [6, 7])])
def test_the_discriminators_weights_stay_between_the_published_ones_and_a_limit(norm, wanted):
    game = Game()
    game.pulls(NORMS | {"adversarial": norm, "features": norm}, steps=60)
    assert [game.balancer.applied_weights()[name] for name in ("adversarial", "features")] == wanted


@pytest.mark.parametrize(("lead", "factor"), [(1, 1 / 16), (0.4, 0.5), (0.2, 1), (0, 1), (-99, 1)])
def test_winning_discriminators_are_slowed(lead, factor):
    assert float(pacer_at(lead).learning_rate_factor()) == pytest.approx(factor, rel=1e-4)


def test_a_network_that_makes_no_waveform_keeps_its_weights():
    given = {"mel": 2.0, "ssim": 1.0, "pitch": 0.25}
    balancer = Balancer(given, SETTINGS, torch.device("cpu"))
    for value in (3.0, 1.0):
        balancer.weigh(dict.fromkeys(given, torch.tensor(value)), None, 0)
    assert balancer.applied_weights() == given


def test_state_passes_through_json_and_a_step_reads_nothing_back():
    first, second = Game(), Game()
    first.total()
    second.balancer.restore(json.loads(json.dumps(first.balancer.state())))
    assert first.pulls() == second.pulls()
    assert Game(device="meta").total().is_meta
    assert pacer_at(0.5, "meta").learning_rate_factor().is_meta


@pytest.mark.parametrize("recipe", ["quick", "rvc"])
@pytest.mark.usefixtures("shrunk")
def test_weights_a_hundred_times_off_train_the_very_same_voice(recipe, run):
    shared = ADVERSARIAL | {"recipe": recipe, "balancer": "auto", "measure_every": 1, "tsi": 1}
    wrong = {"mel": 0.45, "adversarial": 100, "features": 0.02, "tsi": 100} | ({"kl": 100} if recipe == "rvc" else {})
    usual = run("usual", **shared)
    assert torch.equal(weights(usual), weights(run("wrong", **shared | wrong)))
    last = [row for row in metrics(usual) if "weight/tsi" in row][-1]
    assert 0 < last["weight/tsi"] != 1


@pytest.mark.slow
def test_the_pace_reaches_the_discriminators_optimizer(run, monkeypatch):
    def trained(name, factor):
        monkeypatch.setattr(DiscriminatorPacer, "learning_rate_factor", lambda _: torch.tensor(factor))
        rows = metrics(run(name, **ADVERSARIAL, balancer="auto"))
        return [row["loss/critic"] for row in rows if "loss/critic" in row][-1]

    assert trained("going", 1.0) < trained("halted", 0.0) - 0.01
