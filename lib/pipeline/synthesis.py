"""The file driver's second half: the new voice, synthesized in tiles that join without a seam, and levelled."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from ..audio.sound import FRAME_RATE, Samples
from ..core.devices import to_device
from ..core.progress import tracked
from ..core.tiling import Tile
from ..features.filters import extended
from ..features.streams import ANALYSIS_HOP, CONTENT_STRIDE, local_noise_floor
from ..runtime.shapes import batches_of, block_frames, usual_length, usual_span
from .analysis import Analysis, Block
from .levels import as_samples, loudness_gains, with_gains
from .scratch import Blockwise, overlap_added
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

    def blocks(self) -> Iterator[Samples]:
        """The new voice at its own rate. Here it comes back from the device, unless it has had to wait on the CPU."""
        pipeline, source, voice = self._pipeline, self._analysis.source, self._rendered()
        first, step = self._analysis.margin, max(block_frames(self._device), _LEVELLED_FRAMES)
        end = first + math.ceil(source.length / ANALYSIS_HOP)

        def in_frames() -> Iterator[Tensor]:
            for start in range(first, end, step):
                pipeline.host.check_cancelled()
                yield voice.read(start, min(start + step, end))

        levelled = in_frames()
        if amount := pipeline.settings.follow_loudness:
            power = torch.cat([block.square().mean(1) for block in in_frames()])
            wanted = self._prosody.power[first:end].to(power.device)
            levelled = with_gains(levelled, loudness_gains(power, wanted, amount, source.gain))
        return as_samples(map(read_back, levelled), round(source.length * pipeline.voice.hop / ANALYSIS_HOP))

    def _rendered(self) -> Blockwise:
        """[frames, hop], counted as the analysis's are."""
        analysis, voice = self._analysis, self._pipeline.voice
        laid = analysis.tiles(_TILE_FRAMES, voice.network.context_frames)
        heard = [tile for tile in laid if len(self._heard([tile])) >= 2 * _FADE_FRAMES]
        blocks = (
            (self._heard(block), partial(self._block, block))
            for block in tracked(self._pipeline.host, "Synthesizing", analysis.in_blocks(heard))
        )
        return Blockwise(analysis.source.scratch, "voice", blocks, torch.empty(0, voice.hop, device=analysis.home))

    def _heard(self, tiles: Block) -> range:
        """The frames of a run of tiles that reach the result. The mirrored margins are context only, but the source's
        last samples may lie in two frames more."""
        edge = self._analysis.margin - 2 * _FADE_FRAMES
        start = max(tiles[0].kept_with(_FADE_FRAMES).start, edge)
        stop = min(tiles[-1].kept_with(_FADE_FRAMES).stop, len(self._analysis.power) - edge + CONTENT_STRIDE)
        return range(start, stop)

    def _block(self, block: Block) -> Tensor:
        first, fade, hop = block[0].start, 2 * _FADE_FRAMES, self._pipeline.voice.hop
        content = to_device(self._content.read(first // CONTENT_STRIDE, block[-1].stop // CONTENT_STRIDE), self._device)
        fade_in, pieces = (torch.arange(fade * hop, device=self._device).view(fade, hop) + 0.5) / (fade * hop), []
        for batch in batches_of(block, self._length, self._device, _TILE_BYTES):
            self._pipeline.host.check_cancelled()
            pieces += self._render(batch, content, first)
        for _, audio in pieces:
            audio[:fade] *= fade_in
            audio[-fade:] *= 1 - fade_in
        return self._analysis.at_home(overlap_added(pieces, self._heard(block), like=fade_in).div_(self._analysis.gain))

    def _length(self, tile: Tile) -> int:
        return usual_length(tile.stop - tile.start, self._device)

    def _render(self, batch: Sequence[Tile], content: Tensor, first_frame: int) -> list[tuple[int, Tensor]]:
        """What is heard of each tile: its first frame, and [frames, hop]. The `content` starts at `first_frame`."""
        pipeline, length = self._pipeline, self._length(batch[0])

        def stacked(values: Tensor, start: int = 0, stride: int = 1) -> Tensor:
            parts = (values[(tile.start - start) // stride : (tile.stop - start) // stride] for tile in batch)
            return torch.stack([extended(part, length // stride) for part in parts])

        heard = {tile: self._heard([tile]) for tile in batch}
        # Within a tile, the frames that any of the batch needs.
        first = min(frames.start - tile.start for tile, frames in heard.items()) - pipeline.reach
        last = max(frames.stop - tile.start for tile, frames in heard.items()) + pipeline.reach
        wanted = usual_span(range(max(first, 0), min(last, length)), self._device)
        content, prosody = stacked(content, first_frame, CONTENT_STRIDE), self._prosody.mapped(stacked)
        seeds = [pipeline.settings.seed + _SEED_STRIDE * tile.keep_start for tile in batch]
        audio = pipeline.render(content, prosody, self._moments, seeds, wanted)
        return [
            (frames.start, one[frames.start - tile.start - wanted.start :][: len(frames)])
            for (tile, frames), one in zip(heard.items(), audio, strict=True)
        ]
