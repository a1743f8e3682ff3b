"""The file driver's first half: a source of any length, analysed in blocks of tiles and measured as a whole."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..audio.filters import fit_length
from ..audio.level import SILENT_PEAK, frame_power
from ..audio.sound import FRAME_RATE
from ..core.devices import inferring, to_device
from ..core.errors import MenuraError
from ..core.files import short_digest
from ..core.progress import tracked
from ..core.tiling import Tile, in_blocks, kept_by, tiles
from ..features.pitch_track import PitchTrack
from ..features.streams import ANALYSIS_HOP, ANALYSIS_RATE, CONTENT_STRIDE, TILE_FRAMES, Extractor, is_speech, moments
from ..runtime.shapes import block_frames
from ..scene.frames import runs, widened
from .scratch import Blockwise, overlap_added
from .source import Source
from .stages import PRIOR_VECTORS, Pipeline, check_takes_pitch, read_back, speech_gain

_KEPT_SILENCE_FRAMES = FRAME_RATE // 2
_LENGTH_LEEWAY_SECONDS = 0.25

Block = Sequence[Tile]


class Analysis:
    """Frames count from `margin` frames before the source's start, and `own` are the source's. Only the `passages` have
    content and pitch; between them is digital silence. `gain` brings the source to the level that the voice was
    trained at. Between the stages, blocks wait on the device `home`."""

    def __init__(self, pipeline: Pipeline, source: Source) -> None:
        self.pipeline, self.source, network = pipeline, source, pipeline.voice.network
        self.margin = network.analysis_margin
        self.own = slice(self.margin, -self.margin)
        power = np.concatenate([frame_power(one, ANALYSIS_RATE) for one in source.blocks(self.margin * ANALYSIS_HOP)])
        self.gain = speech_gain(power[self.own]) if pipeline.inputs.energy else 1.0
        self.power = power[: len(power) // CONTENT_STRIDE * CONTENT_STRIDE]
        # By content vectors, so that each passage starts and ends at an even frame.
        sounding = self.power.reshape(-1, CONTENT_STRIDE).max(1) > SILENT_PEAK**2
        sounding = widened(sounding, _KEPT_SILENCE_FRAMES // CONTENT_STRIDE).repeat(CONTENT_STRIDE)
        self.passages = [range(run.start, run.stop) for run in runs(sounding)]
        self._blocks = self.in_blocks(self.tiles(TILE_FRAMES, network.analysis_context))
        self.home = pipeline.host.device if source.is_one_block else torch.device("cpu")

    def tiles(self, size: int, context: int) -> list[Tile]:
        return [tile for passage in self.passages for tile in tiles(passage, size, context)]

    def in_blocks(self, laid: Sequence[Tile]) -> list[list[Tile]]:
        return in_blocks(laid, len(self.power) if self.source.is_one_block else block_frames(self.pipeline.host.device))

    def at_home(self, block: Tensor) -> Tensor:
        return read_back(block) if self.home.type == "cpu" else block

    def pitch(self, given: PitchTrack | None = None) -> Tensor:
        """[frames] on the CPU: the tracker's, or the `given` one."""
        if given:
            check_takes_pitch(self.pipeline.voice)
            seconds = self.source.length / ANALYSIS_RATE
            given = given.extended_to(seconds)
            if abs(given.seconds - seconds) > _LENGTH_LEEWAY_SECONDS:
                raise MenuraError(
                    f"The pitch track lasts {given.seconds:.2f} s and the audio {seconds:.2f} s. Give the audio's own."
                )
            fitted = fit_length(given.f0, len(self.power[self.own]))
            return torch.from_numpy(np.pad(fitted, self.margin, "symmetric")).float()
        if (tracker := self.pipeline.tracker) is None:
            return torch.zeros(len(self.power))
        return self.pipeline.checked(
            lambda: read_back(self._extracted("Tracking pitch", [tracker], 1).read(0, len(self.power))).clone()
        )

    def content(self) -> Blockwise:
        """[frames / 2, width], of all the encoders side by side."""
        return self._extracted("Encoding content", self.pipeline.encoders, CONTENT_STRIDE, self.pipeline.inputs.width)

    def content_moments(self, content: Blockwise, energy: Tensor) -> Tensor | None:
        """Over the whole source, so that the result does not depend on the tiles."""
        if (prior := self.pipeline.voice.content_moments) is None:
            return None
        spoken, sums = is_speech(energy).to(self.home), PRIOR_VECTORS * prior.to(self.home)
        for rows in (kept_by(block, CONTENT_STRIDE) for block in self._blocks):
            sums = sums + moments(content.read(rows.start, rows.stop) * spoken[rows.start : rows.stop, None])
        return to_device(sums / (PRIOR_VECTORS + spoken.sum()), energy.device)

    def _extracted(self, title: str, extractors: Sequence[Extractor], stride: int, *width: int) -> Blockwise:
        """`stride` frames make a row."""

        def compute(block: Block) -> Tensor:
            # What is on disk is too long to cache.
            features = _computed if self.source.scratch.folder else _cached
            parts = [features(extractor, stride, [(self, block)])[0] for extractor in extractors]
            return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

        name = short_digest(*(extractor.cache_name for extractor in extractors))[:12]
        laid = tracked(self.pipeline.host, title, self._blocks)
        blocks = ((kept_by(block, stride), partial(compute, block)) for block in laid)
        return Blockwise(self.source.scratch, name, blocks, torch.empty(0, *width, device=self.home))

    def _samples(self, tile: Tile) -> range:
        """The last tile also has the samples that make no whole frame."""
        start, stop = ((frame - self.margin) * ANALYSIS_HOP for frame in (tile.start, tile.stop))
        return range(start, stop if tile.stop < len(self.power) else self.source.length + self.margin * ANALYSIS_HOP)

    def _clips(self, block: Block) -> list[Tensor]:
        spans = list(map(self._samples, block))
        first = spans[0].start
        audio = self.source.on_device(first, spans[-1].stop) * self.gain
        return [audio[span.start - first : span.stop - first] for span in spans]

    def _cache_key(self, extractor: Extractor, block: Block) -> tuple[object, ...]:
        audio = self.source.read(self._samples(block[0]).start, self._samples(block[-1]).stop)
        return extractor.cache_name, self.pipeline.precision, self.home, short_digest(audio.tobytes(), self.gain, block)


def extract_together(analyses: Sequence[Analysis]) -> None:
    """Cache the features of several short sources of one pipeline, computed in batches."""
    pipeline, blocks = analyses[0].pipeline, [(one, block) for one in analyses for block in one._blocks]
    for encoder in pipeline.encoders if blocks else ():
        pipeline.checked(partial(_cached, encoder, CONTENT_STRIDE, blocks))
    # On a CPU, a tracker gains nothing from a batch.
    if blocks and pipeline.tracker and pipeline.host.device.type != "cpu":
        pipeline.checked(partial(_cached, pipeline.tracker, 1, blocks))


def _cached(extractor: Extractor, stride: int, blocks: Sequence[tuple[Analysis, Block]]) -> list[Tensor]:
    """As `_computed`, through the host's cache."""
    cache, keys = blocks[0][0].pipeline.host.cache, [one._cache_key(extractor, block) for one, block in blocks]
    found = {key: cache[key] for key in keys if key in cache}
    if missing := {key: pair for key, pair in zip(keys, blocks, strict=True) if key not in found}:
        for key, features in zip(missing, _computed(extractor, stride, list(missing.values())), strict=True):
            found[key] = cache[key] = features
    return [found[key] for key in keys]


def _computed(extractor: Extractor, stride: int, blocks: Sequence[tuple[Analysis, Block]]) -> list[Tensor]:
    """Of each block, what is kept of its tiles, with zeros in the silence between."""
    pipeline, results = blocks[0][0].pipeline, []
    clips = [clip for analysis, block in blocks for clip in analysis._clips(block)]
    with inferring(), pipeline.computing(pipeline.precision):
        outputs = iter(extractor.extract(clips))
    for analysis, block in blocks:
        kept = [(tile.keep_start // stride, next(outputs)[tile.kept(stride)]) for tile in block]
        results.append(analysis.at_home(overlap_added(kept, kept_by(block, stride), like=kept[0][1])))
    return results
