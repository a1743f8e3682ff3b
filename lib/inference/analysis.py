"""Hearing a recording of any length the way a voice was trained to."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..audio.filters import fit_length
from ..audio.level import SILENT_PEAK, SPEECH_RMS, active_rms, frame_power
from ..audio.sound import FRAME_RATE, Samples
from ..core.errors import MenuraError, require
from ..core.files import short_digest
from ..core.host import Host
from ..core.memo import Memo
from ..core.precision import computing_in
from ..core.progress import tracked
from ..core.settings import AUTO
from ..core.tiling import Tile, batches_by_length, tiles
from ..features.content import BATCH_FRAMES, ContentEncoder, usual_precision
from ..features.pauses import without_noise
from ..features.pitch import PitchTracker
from ..features.pitch_track import PitchTrack
from ..features.streams import (
    ANALYSIS_HOP,
    ANALYSIS_RATE,
    CONTENT_STRIDE,
    Extractor,
    energy_of,
    moments,
    speech_rows,
    standardise,
)
from ..voices.voice import Voice
from .scratch import Load, Scratch, Track
from .settings import ConvertSettings
from .source import Source

_TILE_FRAMES = 20 * FRAME_RATE
# What is mirrored at each end, and what a tile hears of its neighbours. RVC's voices are used to a second.
_RVC_MARGIN_FRAMES, _MARGIN_FRAMES = FRAME_RATE, 20
_RVC_CONTEXT_FRAMES, _CONTEXT_FRAMES = FRAME_RATE, FRAME_RATE // 2
_KEPT_SILENCE_FRAMES = FRAME_RATE // 2
# The voice's own statistics count as this many rows (half a second), which steadies those of a short clip.
_PRIOR_ROWS = 25
_LENGTH_LEEWAY_SECONDS = 0.25

# About 25 minutes of one encoder's output, so that trying other settings or voices repeats only the synthesis.
remembered: Memo[np.ndarray] = Memo(256 * 2**20)


@dataclass(frozen=True)
class Analysis:
    """Frames count from `margin` frames before the source's start. Only the `passages` have content and pitch;
    between them is digital silence. The source was heard at `gain`. f0 (0 where unvoiced) and energy are [frames].
    The content was computed in `precision`."""

    margin: int
    gain: float
    precision: str
    passages: list[range]
    f0: Tensor
    energy: Tensor
    _contents: list[Track]
    _moments: Tensor | None

    def loudness(self) -> np.ndarray:
        """The RMS of each of the source's own frames as the voice heard it, at the source's level."""
        return self.energy[self.margin : -self.margin].exp().numpy() * np.float32(SPEECH_RMS / self.gain)

    def content(self, start: int, stop: int) -> Tensor:
        """[frames / 2, width], on the CPU."""
        rows = _joined(self._contents, start, stop)
        return rows if self._moments is None else standardise(rows, self._moments)


def _joined(tracks: list[Track], start: int, stop: int) -> Tensor:
    return torch.cat(
        [torch.from_numpy(track.read(start // CONTENT_STRIDE, stop // CONTENT_STRIDE)) for track in tracks], 1
    )


class Hearing:
    """How one source is laid out in tiles for a voice."""

    def __init__(self, host: Host, voice: Voice, source: Source, scratch: Scratch, settings: ConvertSettings) -> None:
        inputs = voice.info.inputs
        self._host, self._voice, self.source, self.scratch = host, voice, source, scratch
        self._precision = usual_precision(host.device, inputs) if settings.precision == AUTO else settings.precision
        self._encoders = [ContentEncoder(host, stream) for stream in inputs.content]
        self._tracker = inputs.tracker and (inputs.tracker if settings.pitch == AUTO else settings.pitch)
        margin = self._margin = _MARGIN_FRAMES if inputs.standardised else _RVC_MARGIN_FRAMES
        power = np.concatenate([frame_power(block, ANALYSIS_RATE) for block in source.blocks(margin * ANALYSIS_HOP)])
        self._frames = len(power) // CONTENT_STRIDE * CONTENT_STRIDE
        self._passages = _sounding_passages(power[: self._frames])
        self._gain = SPEECH_RMS / max(active_rms(power[margin:-margin]), SILENT_PEAK) if inputs.energy else 1.0
        self._power = power[: self._frames] * self._gain**2
        context = _CONTEXT_FRAMES if inputs.standardised else _RVC_CONTEXT_FRAMES
        self._tiles = [tile for passage in self._passages for tile in tiles(passage, _TILE_FRAMES, context)]

    def _audio(self, tile: Tile) -> Samples:
        start, stop = ((frame - self._margin) * ANALYSIS_HOP for frame in (tile.start, tile.stop))
        stop = stop if tile.stop < self._frames else self.source.length + self._margin * ANALYSIS_HOP
        return self.source.read(start, stop) * np.float32(self._gain)

    def _extract(self, extractor: Extractor, tile: Tile, stride: int) -> np.ndarray:
        audio, precision = self._audio(tile), self._precision

        def compute() -> np.ndarray:
            with computing_in(precision, self._host.device):
                # A copy, so that what is remembered pins no tensor.
                return extractor(audio).numpy().copy()

        found = compute() if self.scratch.folder else remembered.get(_key(extractor, precision, audio), compute)
        return found[tile.kept(stride)]

    def _in_tiles(self, title: str, extractor: Extractor, stride: int) -> Iterator[tuple[Tile, Load]]:
        for tile in tracked(self._host, title, self._tiles):
            compute = functools.partial(self._extract, extractor, tile, stride)
            yield tile, self.scratch.keep(f"{extractor.cache_name}-{tile.keep_start}", compute)

    def pitch(self) -> Tensor:
        """[frames], with the margins."""
        f0 = torch.zeros(self._frames)
        if self._tracker:
            tracker = PitchTracker(self._host, self._tracker)
            for tile, load in self._in_tiles("Tracking pitch", tracker, 1):
                f0[tile.keep_start : tile.keep_stop] = torch.from_numpy(load())
        return f0

    def track(self, f0: Tensor) -> PitchTrack:
        return PitchTrack(f0[self._margin : -self._margin].numpy())

    def _laid_over(self, given: PitchTrack) -> Tensor:
        seconds = self.source.length / ANALYSIS_RATE
        if abs(given.seconds - seconds) > _LENGTH_LEEWAY_SECONDS:
            raise MenuraError(
                f"The pitch track lasts {given.seconds:.2f} s and the audio {seconds:.2f} s. Give the audio's own."
            )
        f0 = fit_length(given.f0, self._frames - 2 * self._margin)
        return torch.from_numpy(np.pad(f0, self._margin, "symmetric")).float()

    def analyse(self, given: PitchTrack | None = None) -> Analysis:
        f0, contents = self._laid_over(given) if given else self.pitch(), [Track() for _ in self._encoders]
        for encoder, track in zip(self._encoders, contents, strict=True):
            for tile, load in self._in_tiles("Encoding content", encoder, CONTENT_STRIDE):
                track.add(tile.keep_start // CONTENT_STRIDE, load)
        power = without_noise(self._power, f0.numpy() > 0) if self._voice.info.inputs.gated else self._power
        energy = energy_of(power)
        moments = _mean_moments(self._voice, contents, self._tiles, energy)
        return Analysis(self._margin, self._gain, self._precision, self._passages, f0, energy, contents, moments)

    @staticmethod
    def encode_together(hearings: Sequence["Hearing"]) -> None:
        """Remember the content of several short sources of one voice, computed in batches."""
        clips, first = [hearing._audio(tile) for hearing in hearings for tile in hearing._tiles], hearings[0]
        for encoder in first._encoders:
            for batch in batches_by_length(clips, len, BATCH_FRAMES * ANALYSIS_HOP):
                first._host.check_cancelled()
                with computing_in(first._precision, first._host.device):
                    contents = encoder.each_of(batch)
                for audio, content in zip(batch, contents, strict=True):
                    remembered.get(_key(encoder, first._precision, audio), content.numpy)


def _key(extractor: Extractor, precision: str, audio: Samples) -> tuple[str, str, str]:
    return extractor.cache_name, precision, short_digest(audio.tobytes())


def _sounding_passages(power: np.ndarray) -> list[range]:
    """Everything but digital silence of over a second. Each passage starts and ends at an even frame."""
    ndimage = require("scipy.ndimage")
    sounding = power.reshape(-1, CONTENT_STRIDE).max(1) > SILENT_PEAK**2
    kept = ndimage.maximum_filter1d(sounding, 2 * _KEPT_SILENCE_FRAMES // CONTENT_STRIDE + 1, mode="constant")
    found = ndimage.find_objects(ndimage.label(kept)[0])
    return [range(rows.start * CONTENT_STRIDE, rows.stop * CONTENT_STRIDE) for (rows,) in found]


def _mean_moments(voice: Voice, contents: list[Track], laid: list[Tile], energy: Tensor) -> Tensor | None:
    """Over the whole recording, so that the result does not depend on the tiles."""
    if voice.content_moments is None:
        return None
    sums, count = _PRIOR_ROWS * voice.content_moments.cpu(), _PRIOR_ROWS
    for tile in laid:
        rows = speech_rows(_joined(contents, tile.keep_start, tile.keep_stop), energy[tile.keep_start : tile.keep_stop])
        sums, count = sums + moments(rows), count + len(rows)
    return sums / count
