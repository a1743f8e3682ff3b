import torch

from menura.nn.attention import RelativeAttention


def test_attention_takes_in_nothing_beyond_its_horizon():
    attention, hidden = RelativeAttention(8, 2, horizon=12), torch.randn(1, 8, 60)
    changed = hidden.clone().index_fill(2, torch.tensor([30]), 5.0)
    moved = (attention(hidden, torch.ones(1, 1, 60)) - attention(changed, torch.ones(1, 1, 60))).abs().amax(1)[0]
    assert moved.nonzero().flatten().tolist() == list(range(18, 43))
