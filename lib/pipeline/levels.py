"""Making the new voice as loud as the old one from second to second, and keeping it from clipping."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ..audio.level import HIGHEST_PEAK, limited_blocks, limiter_width, peak
from ..audio.loudness import Blocks
from ..audio.sound import FRAME_RATE, Samples
from ..audio.stream import regrouped
from ..features.filters import upsampled

_HALF_WINDOW = FRAME_RATE // 2
# A source of floats may lie far over full scale, and speech that is louder than this is mostly distortion.
_LOUDEST_RMS = 10 ** (-10 / 20)
_LIMITED_FRAMES = 10 * FRAME_RATE
_ROUNDS = 4
_TOLERANCE, _MOST_MAKE_UP = 10 ** (0.3 / 20), 10 ** (9 / 20)


def envelope(power: Tensor) -> Tensor:
    """From each frame's power, the RMS in centred, zero-padded windows of a second, every half second."""
    halves = functional.pad(power, (_HALF_WINDOW, _HALF_WINDOW)).unfold(0, _HALF_WINDOW, _HALF_WINDOW).mean(1)
    return ((halves[:-1] + halves[1:]) / 2).sqrt()


def following_gains(own: Tensor, wanted: Tensor, amount: float, frames: int) -> Tensor:
    """(wanted / own) ^ amount for each frame, with both envelopes stretched over the frames, as in RVC WebUI."""
    own, wanted = functional.interpolate(torch.stack([own, wanted])[None], frames, mode="linear")[0]
    return (wanted / own.clamp_min(1e-6)) ** amount


def loudness_gains(power: Tensor, source_power: Tensor, amount: float, source_gain: float) -> Tensor:
    """[frames] for a new voice. However closely it follows, the whole is as loud as the source was before its gain."""
    wanted = envelope(source_power)
    gains = following_gains(envelope(power), wanted, amount, len(power))
    overall, reached = (one.square().mean().sqrt() for one in (wanted, envelope(power * gains.square())))
    return gains * torch.minimum(overall / source_gain, overall.clamp_min(_LOUDEST_RMS)) / reached.clamp_min(1e-6)


def with_gains(blocks: Iterable[Tensor], gains: Tensor) -> Iterator[Tensor]:
    """Blocks of [frames, hop], times a gain that moves linearly from frame to frame."""
    start, padded = 0, torch.cat([gains[:1], gains, gains[-1:]])
    for block in blocks:
        yield block * upsampled(padded[start : start + len(block) + 2], block.shape[1])[1:-1]
        start += len(block)


def as_samples(blocks: Iterable[Tensor], length: int) -> Iterator[Samples]:
    """Blocks of [frames, hop] on the CPU, without what the last frame has beyond `length` samples in all."""
    for block in blocks:
        yield block.flatten()[:length].numpy()
        length -= block.numel()


def peak_limited(replay: Blocks, rate: int) -> Blocks:
    """Mono speech that peaks at 0.99 or less. The loudness that the limiter takes from each second is made up there."""
    if max(map(peak, replay())) <= HIGHEST_PEAK:
        return replay
    hop, length = rate // FRAME_RATE, sum(map(len, replay()))

    def in_frames(blocks: Iterable[Samples]) -> Iterator[Tensor]:
        for block in regrouped(blocks, _LIMITED_FRAMES * hop):
            yield functional.pad(torch.from_numpy(block), (0, -len(block) % hop)).view(-1, hop)

    def envelope_of(blocks: Iterable[Samples]) -> Tensor:
        return envelope(torch.cat([frames.square().mean(1) for frames in in_frames(blocks)])).clamp_min(1e-6)

    def result() -> Iterator[Samples]:
        made_up = with_gains(in_frames(replay()), following_gains(own, wanted, 1.0, -(-length // hop)))
        return limited_blocks(as_samples(made_up, length), limiter_width(rate), HIGHEST_PEAK)

    own = wanted = envelope_of(replay())
    for _ in range(_ROUNDS):
        shortfall = own / envelope_of(result())
        if shortfall.max() < _TOLERANCE:
            break
        wanted = torch.minimum(wanted * shortfall, own * _MOST_MAKE_UP)
    return result
