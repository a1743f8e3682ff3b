"""The Muon optimizer."""

import copy

import torch
from torch import nn

from menura.core.weights import forked_rng
from menura.training.muon import Muon, orthogonalised


def test_every_singular_value_is_brought_near_one():
    matrix = torch.randn(40, 8, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.1, 1, 8)
    for found in (orthogonalised(matrix), orthogonalised(1e3 * matrix.T).T):
        values = torch.linalg.svdvals(found)
        assert 0.6 < values.min() < values.max() < 1.3 and ((found * matrix).sum(0) > 0).all()


def test_it_learns_and_a_skipped_step_changes_nothing():
    with forked_rng():
        network, given, wanted = nn.Linear(8, 8), torch.randn(64, 8), torch.randn(8, 8) / 3
    optimizer = Muon(network, [network.weight], 10, lr=0.01, betas=(0.9, 0.99), weight_decay=0.01, fused=True)

    def step(scale=1.0):
        optimizer.zero_grad()
        (loss := (network(given) - given @ wanted - 1).square().mean() * scale).backward()
        optimizer.found_inf = (~loss.isfinite()).float()
        optimizer.step()
        return loss.item()

    losses = [step() for _ in range(80)]
    assert losses[-1] < losses[0] / 50
    before = copy.deepcopy((network.state_dict(), optimizer.state_dict()["state"]))
    step(torch.nan)
    torch.testing.assert_close((network.state_dict(), optimizer.state_dict()["state"]), before, rtol=0, atol=0)
