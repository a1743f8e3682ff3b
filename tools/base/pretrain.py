"""Training the quick voice's network on many speakers, each of whom steers it through its layer norms."""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import torch
from speakers import Clip
from torch import Tensor, nn

from menura.core.files import replacing
from menura.families.quick.model import QuickSynthesizer
from menura.families.quick.recipe import render_twice
from menura.features.streams import ANALYSIS_HOP, ANALYSIS_RATE, CONTENT_STRIDE, fill_unvoiced
from menura.losses.spectral import MelDistance
from menura.nn.source_filter import REFERENCE_HZ, SourceFilterConfig
from menura.nn.synthesizer import Frames
from menura.training.budget import lr_factor
from menura.training.gan_recipe import RESOLUTIONS, mel_resolutions
from menura.training.muon import Muon
from menura.training.step import Step

CONFIG = SourceFilterConfig(ANALYSIS_RATE, 768, 192, 6, RESOLUTIONS[ANALYSIS_RATE].envelope_bands, 1.0, causal=True)
EMBEDDING, BATCH, MICRO_BATCH, WINDOW = 48, 24, 8, 100
LEARNING_RATE, CONTENT_DROPOUT, MEL_EMPHASIS = 6e-3, 0.1, 0.5
# Noisy speakers teach words. The last part of training decides the sound, and is without them.
CLEAN_FROM = 0.7
CPU = torch.device("cpu")


class ManySpeakers(nn.Module):
    """A speaker's embedding moves every layer norm's scale and shift, and their microphone offsets the envelopes.
    Both can be folded into the weights, so that what ships is a plain voice with no table of people."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.network = QuickSynthesizer(CONFIG)
        self.embeddings = nn.Parameter(0.1 * torch.randn(count, EMBEDDING))
        self.offsets = nn.Parameter(torch.zeros(count, CONFIG.bands))
        self.steering = nn.ModuleList(nn.Linear(EMBEDDING, 2 * CONFIG.width, bias=False) for _ in self._norms())
        for values in self.network.to_envelopes.parameters():
            values.detach().mul_(0.05)

    def _norms(self) -> list[nn.LayerNorm]:
        return [layer for layer in self.network.modules() if isinstance(layer, nn.LayerNorm)]

    def _weights(self, embedding: Tensor, offset: Tensor) -> dict[str, Tensor]:
        names = {layer: name for name, layer in self.network.named_modules()}
        weights = {"to_envelopes.bias": self.network.to_envelopes.bias + offset.tile(2)}
        for norm, steer in zip(self._norms(), self.steering, strict=True):
            scale, shift = steer(embedding).chunk(2, -1)
            weights[f"{names[norm]}.weight"] = norm.weight * (1 + scale)
            weights[f"{names[norm]}.bias"] = norm.bias * (1 + scale) + shift
        return weights

    def forward(self, frames: Frames, step: Step) -> tuple[Tensor, Tensor]:
        embedding, offset = self.embeddings[frames.speaker, None], self.offsets[frames.speaker, None]
        hooks = [self.network.to_envelopes.register_forward_hook(lambda _, __, plain: plain + offset.tile(2))]
        for norm, steer in zip(self._norms(), self.steering, strict=True):
            scale, shift = steer(embedding).chunk(2, -1)
            hooks.append(norm.register_forward_hook(lambda _, __, plain, a=scale, b=shift: b.addcmul(plain, 1 + a)))
        sounds = render_twice(self.network, frames, step)
        for hook in hooks:
            hook.remove()
        return sounds

    @torch.no_grad()
    def mean_of(self, speakers: Sequence[int]) -> QuickSynthesizer:
        network = deepcopy(self.network)
        weights = self._weights(self.embeddings[speakers].mean(0), self.offsets[speakers].mean(0))
        network.load_state_dict(network.state_dict() | weights)
        return network


def draw_batch(examples: Sequence[dict[str, Tensor]], speakers: Tensor, chances: Tensor) -> tuple[Frames, Tensor]:
    chosen, windows = torch.multinomial(chances, MICRO_BATCH), []
    for example in (examples[index] for index in chosen):
        versions, rows, _ = example["content"].shape
        row = int(torch.randint(rows - WINDOW // CONTENT_STRIDE + 1, ()))
        content = example["content"][int(torch.randint(versions, ())), row : row + WINDOW // CONTENT_STRIDE]
        span = slice(row * CONTENT_STRIDE, row * CONTENT_STRIDE + WINDOW)
        f0, audio = example["f0"], example["audio"].view(-1, ANALYSIS_HOP)[span].flatten()
        windows.append((content, fill_unvoiced(f0, REFERENCE_HZ)[span], f0[span] > 0, example["energy"][span], audio))
    content, f0, voiced, energy, audio = (torch.stack(parts).float() for parts in zip(*windows, strict=True))
    content = nn.functional.dropout(content, CONTENT_DROPOUT).repeat_interleave(CONTENT_STRIDE, 1)
    return Frames(content, f0, voiced, energy, speakers[chosen], torch.zeros(MICRO_BATCH)), audio


def pretrain(
    clips: Sequence[Clip], examples: Sequence[dict[str, Tensor]], steps: int, checkpoint: Path
) -> QuickSynthesizer:
    """The network as the mean of the clean speakers. It resumes from the `checkpoint`."""
    torch.manual_seed(0)
    counts = Counter(clip.speaker for clip in clips)
    speakers = torch.tensor([list(counts).index(clip.speaker) for clip in clips])
    is_clean = torch.tensor([clip.clean for clip in clips])
    chances = torch.tensor([len(example["f0"]) for example in examples]) * torch.where(is_clean, 1, 0.6)
    model, mel_loss, done = ManySpeakers(len(counts)), MelDistance(mel_resolutions(ANALYSIS_RATE)), 0
    hidden = (model.network.from_content, *model.network.body.modules())
    matrices = [layer.weight for layer in hidden if isinstance(layer, nn.Linear)]
    optimizer = Muon(model, matrices, 1.0, lr=0.0, betas=(0.9, 0.99), weight_decay=0.05, fused=True)
    if checkpoint.is_file():
        done, weights, state = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(state)
    recent = []
    for number in range(done, steps):
        torch.manual_seed(number)
        progress = number / steps
        optimizer.zero_grad()
        for part in range(parts := BATCH // MICRO_BATCH):
            frames, real = draw_batch(examples, speakers, chances * (is_clean | (progress < CLEAN_FROM)))
            fake, twin = model(frames, Step.fixed(2 * (number * parts + part), MICRO_BATCH, CPU))
            (loss := mel_loss(real, fake, MEL_EMPHASIS, twin)).backward()
            recent.append(loss.detach())
        nn.utils.clip_grad_norm_(model.parameters(), parts, error_if_nonfinite=True)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * lr_factor(progress)
        optimizer.step()
        if (number + 1) % 100 == 0 or number + 1 == steps:
            print(f"Step {number + 1} of {steps}: mel error {torch.stack(recent).mean():.4f}", flush=True)
            recent.clear()
            with replacing(checkpoint) as file:
                torch.save((number + 1, model.state_dict(), optimizer.state_dict()), file)
    return model.mean_of(speakers[is_clean].unique().tolist())
