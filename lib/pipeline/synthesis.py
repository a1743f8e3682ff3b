"""The file driver's second half: the new voice, synthesized in tiles that join without a seam, and levelled."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from ..audio.sound import FRAME_RATE, Samples
from ..core.devices import to_device
from ..core.progress import tracked
from ..core.tiling import Tile
from ..features.filters import extended
from ..features.streams import ANALYSIS_HOP, CONTENT_STRIDE, local_noise_floor
from ..runtime.shapes import block_frames, tiles_at_once, usual_length, usual_span
from .analysis import Analysis, Block, content_between
from .levels import loudness_gains, with_gains
from .scratch import Blockwise
from .stages import read_back

_TILE_FRAMES = 12 * FRAME_RATE
# Of a large voice's activations for one tile.
_TILE_BYTES = 2**28
# Neighbouring tiles are crossfaded over twice as many.
_FADE_FRAMES = 1
# An odd number that scatters the tiles' seeds, so that neighbouring seeds share no noise.
_SEED_STRIDE = 0x9E3779B1
_LEVELLED_FRAMES = 30 * FRAME_RATE


class Synthesis:
    def __init__(self, analysis: Analysis, f0: Tensor, shift: float) -> None:
        """`f0` is the analysis's pitch, and `shift` is in semitones."""
        self._analysis, self._pipeline, self._device = analysis, analysis.pipeline, analysis.pipeline.host.device
        self._content = analysis.content()
        f0, power = to_device(torch.stack([f0, torch.from_numpy(analysis.power).float()]), self._device)
        floor = local_noise_floor(power * analysis.gain**2) if self._pipeline.inputs.gated else 0.0
        self._prosody = self._pipeline.prosody(f0, power, analysis.gain, floor, shift)
        self._moments = analysis.content_moments(self._content, self._prosody.energy)

    def samples(self) -> Iterator[Samples]:
        """At the voice's own rate. Here it comes back from the device, unless it has had to wait on the CPU."""
        pipeline, source, voice = self._pipeline, self._analysis.source, self._voice()
        frames, left = -(-source.length // ANALYSIS_HOP), round(source.length * pipeline.voice.hop / ANALYSIS_HOP)
        step = max(block_frames(self._device), _LEVELLED_FRAMES)

        def blocks() -> Iterator[Tensor]:
            for start in range(0, frames, step):
                pipeline.host.check_cancelled()
                yield voice.read(start, min(start + step, frames))

        levelled = blocks()
        if amount := pipeline.settings.follow_loudness:
            power = torch.cat([block.square().mean(1) for block in blocks()])
            wanted = self._prosody.power[self._analysis.margin :][:frames].to(power.device)
            levelled = with_gains(levelled, loudness_gains(power, wanted, amount, source.gain))
        for block in levelled:
            yield read_back(block).flatten()[:left].numpy()
            left -= block.numel()

    def _voice(self) -> Blockwise:
        """[frames, hop] from the source's start."""
        analysis, voice = self._analysis, self._pipeline.voice
        laid = analysis.tiles(_TILE_FRAMES, voice.network.context_frames)
        heard = [tile for tile in laid if len(self._used(tile)) >= 2 * _FADE_FRAMES]
        blocks = (
            (self._used(*block, origin=analysis.margin), partial(self._block, block))
            for block in tracked(self._pipeline.host, "Synthesizing", analysis.in_blocks(heard))
        )
        return Blockwise(analysis.source.scratch, "voice", blocks, torch.empty(0, voice.hop, device=analysis.home))

    def _used(self, *tiles: Tile, origin: int = 0) -> range:
        """The frames that are heard of a run of tiles, counted from `origin`. The mirrored margins are context only,
        but the source's last samples may lie in two frames more."""
        edge = self._analysis.margin - 2 * _FADE_FRAMES
        start = max(tiles[0].kept_with(_FADE_FRAMES).start, edge)
        stop = min(tiles[-1].kept_with(_FADE_FRAMES).stop, len(self._analysis.power) - edge + CONTENT_STRIDE)
        return range(start - origin, stop - origin)

    def _block(self, block: Block) -> Tensor:
        frames, used, hop = range(block[0].start, block[-1].stop), self._used(*block), self._pipeline.voice.hop
        content = to_device(content_between(self._content, frames), self._device)
        result, fade = content.new_zeros(len(used), hop), 2 * _FADE_FRAMES
        fade_in = (torch.arange(fade * hop, device=self._device).view(fade, hop) + 0.5) / (fade * hop)
        for batch in self._batches(block):
            self._pipeline.host.check_cancelled()
            for tile, audio in zip(batch, self._render(batch, content, frames.start), strict=True):
                audio[:fade] *= fade_in
                audio[-fade:] *= 1 - fade_in
                place = result.narrow(0, self._used(tile).start - used.start, len(audio))
                place.add_(audio, alpha=1 / self._analysis.gain)
        return self._analysis.at_home(result)

    def _length(self, tile: Tile) -> int:
        return usual_length(tile.stop - tile.start, self._device)

    def _batches(self, block: Block) -> list[list[Tile]]:
        size = tiles_at_once(self._device, _TILE_BYTES)
        groups = [list(alike) for _, alike in groupby(sorted(block, key=self._length), self._length)]
        return [group[start : start + size] for group in groups for start in range(0, len(group), size)]

    def _render(self, batch: Sequence[Tile], content: Tensor, first_frame: int) -> list[Tensor]:
        """The used frames of each tile, [frames, hop]. The `content` starts at `first_frame`."""
        pipeline, length = self._pipeline, self._length(batch[0])

        def stacked(values: Tensor, start: int = 0, stride: int = 1) -> Tensor:
            parts = (values[(tile.start - start) // stride : (tile.stop - start) // stride] for tile in batch)
            return torch.stack([extended(part, length // stride) for part in parts])

        used = [self._used(tile, origin=tile.start) for tile in batch]
        first, last = min(frames.start for frames in used), max(frames.stop for frames in used)
        wanted = usual_span(range(max(first - pipeline.reach, 0), min(last + pipeline.reach, length)), self._device)
        content, prosody = stacked(content, first_frame, CONTENT_STRIDE), self._prosody.mapped(stacked)
        seeds = [pipeline.settings.seed + _SEED_STRIDE * tile.keep_start for tile in batch]
        audio = pipeline.render(content, prosody, self._moments, seeds, wanted)
        return [one[frames.start - wanted.start :][: len(frames)] for one, frames in zip(audio, used, strict=True)]
