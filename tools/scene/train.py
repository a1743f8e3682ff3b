"""Train the scene network on the file that material.py made. Run it again to resume.

usage: python tools/scene/train.py MATERIAL.pickle STEPS OUT.safetensors
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from mixtures import Mixer
from torch import Tensor
from torch.nn import functional

from menura.core.tensor_files import write_tensors
from menura.scene.network import SceneNetwork, spectrum_of
from menura.training.muon import orthogonalised

BATCH, MICRO_BATCH = 8, 4
SCORE_WEIGHTS = torch.tensor([0.3, 0.25, 0.15, 0.05, 0.06])


def losses(network: SceneNetwork, mixture: Tensor, target: Tensor, scores: Tensor, known: Tensor) -> Tensor:
    """One for each score, and the mask's. A target of NaN is unknown."""
    noisy, clean = (
        torch.view_as_real(spectrum_of(one)[:, :-1]).square().sum(3) for one in (mixture, target.nan_to_num())
    )
    found, mask = network(noisy.contiguous())
    labels = functional.binary_cross_entropy_with_logits(found[..., :3], scores[..., :3], reduction="none")
    levels = functional.smooth_l1_loss(found[..., 3:], scores[..., 3:], reduction="none", beta=0.3)
    error = ((mask + 1e-3) * (noisy / 200).sqrt() + 1e-5).sqrt() - ((clean / 200).sqrt() + 1e-5).sqrt()
    # Taking away voice costs the speaker's likeness, so it counts for more than leaving noise.
    spectral = (error.square() * (1 + 0.7 * (error < 0))).mean((1, 2)) * target[:, 0].isfinite()
    return torch.cat(
        [(torch.cat([labels, levels], 2) * known).mean((0, 1)) * SCORE_WEIGHTS, 10 * spectral.mean()[None]]
    )


def main(material: Path, steps: int, target: Path) -> None:
    torch.manual_seed(0)
    network, checkpoint, start = SceneNetwork(), target.with_suffix(".pt"), 0
    matrices = [
        values
        for name, values in network.named_parameters()
        if name.endswith(("entry.weight", "expand.weight", "contract.weight"))
    ]
    adam = torch.optim.AdamW(
        [values for values in network.parameters() if all(values is not other for other in matrices)], betas=(0.9, 0.98)
    )
    momenta = [torch.zeros_like(values) for values in matrices]
    if checkpoint.is_file():
        start, weights, state, momenta = torch.load(checkpoint)
        network.load_state_dict(weights)
        adam.load_state_dict(state)
    mixer, recent = Mixer(pickle.loads(material.read_bytes()), start), []
    for step in range(start + 1, steps + 1):
        rate = adam.param_groups[0]["lr"] = 3e-3 * min(step / 40, 1, (1 - step / steps) / 0.6 + 0.01)
        network.zero_grad()
        for _ in range(BATCH // MICRO_BATCH):
            scenes = zip(*(mixer.scene() for _ in range(MICRO_BATCH)), strict=True)
            terms = losses(network, *(torch.from_numpy(np.stack(parts)).float() for parts in scenes))
            terms.sum().backward()
            recent.append(terms.detach())
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0, error_if_nonfinite=True)
        adam.step()
        with torch.no_grad():
            for values, momentum in zip(matrices, momenta, strict=True):
                assert values.grad is not None
                update = orthogonalised(values.grad.lerp(momentum.lerp_(values.grad, 0.07), 0.93))
                values.mul_(1 - 0.03 * rate).sub_(update, alpha=0.2 * rate * max(values.shape) ** 0.5)
        if step % 100 == 0 or step == steps:
            print(step, torch.stack(recent).mean(0).numpy().round(4), flush=True)
            recent.clear()
            torch.save((step, network.state_dict(), adam.state_dict(), momenta), checkpoint)
            write_tensors(target, {name: values.half() for name, values in network.state_dict().items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])) if len(sys.argv) == 4 else sys.exit(__doc__)
