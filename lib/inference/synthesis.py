"""Rendering an analysis of any length with a voice, in tiles that join without a seam."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..audio.sound import BLOCK, FRAME_RATE, Samples
from ..core.devices import tiles_at_once
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.precision import computing_in, full_precision
from ..core.progress import tracked
from ..core.settings import AUTO
from ..core.tiling import Tile, tiles
from ..features.streams import CONTENT_STRIDE, fill_unvoiced
from ..models.excitation import starting_phases
from ..models.flow import FlowSynthesizer
from ..models.frames import Frames, Noise, gaussian_noise
from ..models.source_filter import REFERENCE_HZ
from ..voices.voice import Voice
from .analysis import Analysis
from .held_notes import LEVEL_REACH, held_share, levelled, steadied
from .retrieval import blend, retrieve, unit_rows
from .scratch import Load, Scratch
from .settings import ConvertSettings

_TILE_FRAMES = 12 * FRAME_RATE
_FADE_FRAMES = 1
# An odd number that scatters the tiles' seeds, so that neighbouring seeds share no noise.
_SEED_STRIDE = 0x9E3779B1


@dataclass(frozen=True)
class Rendering:
    """`length` samples at the voice's rate. Each piece has its start; neighbours overlap by their fades.
    `loudness` is the RMS of each frame that the voice heard."""

    pieces: list[tuple[int, Load]]
    length: int
    loudness: np.ndarray

    def blocks(self) -> Iterator[Samples]:
        done, waiting = 0, np.zeros(0, np.float32)
        for start, load in [*self.pieces, (self.length, lambda: np.zeros(0, np.float32))]:
            piece = load()[max(-start, 0) :]
            start = min(max(start, 0), self.length)
            while done < start:
                size = min(start - done, BLOCK)
                yield np.pad(waiting[:size], (0, max(size - len(waiting), 0)))
                done, waiting = done + size, waiting[size:]
            waiting = np.pad(waiting, (0, max(len(piece) - len(waiting), 0)))
            waiting[: len(piece)] += piece


@dataclass(frozen=True)
class _Part:
    """`heard` are the frames of the tile's own output that are used, with their fades."""

    tile: Tile
    heard: range


def synthesize(
    host: Host,
    voice: Voice,
    analysis: Analysis,
    shift: float,
    settings: ConvertSettings,
    scratch: Scratch,
    draft: Voice | None = None,
) -> list[tuple[int, Load]]:
    """The pieces of a Rendering, at the source's own level."""
    speaker = voice.speaker_index(settings.speaker)
    f0 = analysis.f0 * 2 ** (shift / 12)
    voiced = (f0 > 0).float()
    if voice.info.inputs.pitch_filled:
        usual = voice.pitch_range_of(speaker)
        f0 = fill_unvoiced(f0, usual.median if usual else REFERENCE_HZ)
    retrieval = voice.info.retrieval if settings.retrieval < 0 else settings.retrieval
    # RVC protects the frames whose pitch is 0, so none in a voice that takes no pitch.
    protect = settings.protect if voice.info.inputs.tracker else 0.0
    phases = starting_phases(f0)
    held = held_share(analysis.f0, analysis.energy) if voice.info.inputs.energy else torch.zeros_like(f0)

    def frames_of(placed: Voice, tile: Tile) -> Frames:
        span, rows = slice(tile.start, tile.stop), analysis.content(tile.start, tile.stop).to(host.device)
        with computing_in(analysis.precision, host.device):
            content = _content(placed, speaker, rows, voiced[span].to(host.device), retrieval, protect)
        with computing_in("fp32", host.device):
            content = steadied(content, held[span])
        streams = (content, f0[span], voiced[span], analysis.energy[span], torch.tensor(speaker), phases[tile.start])
        return Frames(*(stream[None] for stream in streams)).to(host.device)

    def render(batch: Sequence[_Part]) -> list[Samples]:
        placed = voice.placed(host)
        frames = Frames.joined([frames_of(placed, part.tile) for part in batch])
        draws = [
            gaussian_noise(torch.Generator().manual_seed(settings.seed + _SEED_STRIDE * part.tile.keep_start))
            for part in batch
        ]
        reach = LEVEL_REACH * bool(voice.info.inputs.energy)
        first, last = min(part.heard.start for part in batch), max(part.heard.stop for part in batch)
        wanted = range(max(first - reach, 0), min(last + reach, frames.f0.shape[1]))
        with computing_in("fp32" if settings.precision == AUTO else settings.precision, host.device):
            audio = _voiced(
                host,
                placed,
                draft,
                frames,
                lambda like: torch.cat([draw(like[:1]) for draw in draws]),
                wanted,
                settings,
            )
        rows = audio.float().cpu().numpy().reshape(len(batch), -1, voice.hop)
        if not np.isfinite(rows).all():
            cure = "Set 'precision' to fp32." if settings.precision == "fp16" else "Its training failed; use another."
            raise MenuraError(f"The voice '{voice.info.name}' gave NaN or infinite samples. {cure}")
        results = []
        for row, part in zip(rows, batch, strict=True):
            span = slice(part.tile.start + wanted.start, part.tile.start + wanted.stop)
            level = levelled(row, analysis.energy[span], held[span]) / np.float32(analysis.gain)
            own = level[part.heard.start - wanted.start : part.heard.stop - wanted.start]
            results.append(_faded(own.flatten(), 2 * _FADE_FRAMES * voice.hop))
        return results

    pieces = []
    for batch in tracked(
        host, "Synthesizing", _batches(analysis, voice.synthesizer.context_frames, tiles_at_once(host.device))
    ):
        rendered = functools.cache(functools.partial(render, batch))
        for index, part in enumerate(batch):
            load = scratch.keep(f"voice-{part.tile.keep_start}", lambda: rendered()[index])  # noqa: B023
            pieces.append(((part.tile.start + part.heard.start - analysis.margin) * voice.hop, load))
    return pieces


def _batches(analysis: Analysis, context: int, size: int) -> list[list[_Part]]:
    """A passage's tiles all have one length, so a GPU can take several at once."""
    # The mirrored margins are context only. The source's last samples may lie in two frames more.
    first, last = (
        analysis.margin - 2 * _FADE_FRAMES,
        len(analysis.f0) - analysis.margin + 2 * _FADE_FRAMES + CONTENT_STRIDE,
    )
    batches = []
    for passage in analysis.passages:
        parts = []
        for tile in tiles(passage, _TILE_FRAMES, context):
            start, stop = (
                max(tile.keep_start - _FADE_FRAMES, tile.start, first),
                min(tile.keep_stop + _FADE_FRAMES, tile.stop, last),
            )
            if stop - start >= 2 * _FADE_FRAMES:
                parts.append(_Part(tile, range(start - tile.start, stop - tile.start)))
        batches += [parts[index : index + size] for index in range(0, len(parts), size)]
    return batches


def _voiced(
    host: Host,
    voice: Voice,
    draft: Voice | None,
    frames: Frames,
    noise: Noise,
    wanted: range,
    settings: ConvertSettings,
) -> Tensor:
    if not isinstance(voice.synthesizer, FlowSynthesizer):
        return voice.synthesizer(frames, noise, wanted)
    start = draft and draft.placed(host).synthesizer(frames, noise)
    return voice.placed(host).synthesizer(frames, noise, wanted, settings.sampling, start)


def _content(voice: Voice, speaker: int, rows: Tensor, voiced: Tensor, amount: float, protect: float) -> Tensor:
    """[frames / 2, width] to [frames, width], with retrieval."""
    content = rows.repeat_interleave(CONTENT_STRIDE, dim=0)
    bank = voice.bank_of(speaker)
    if bank is None or amount == 0:
        return content
    # Distances are small differences of large numbers, but cosines can bear reduced precision.
    with full_precision(rows.device) if voice.info.search == "distance" else nullcontext():
        retrieved = retrieve(rows, bank, voice.info.search, unit_rows(voice, speaker))
    return blend(content, retrieved.repeat_interleave(CONTENT_STRIDE, dim=0), voiced, amount, protect)


def _faded(audio: Samples, size: int) -> Samples:
    """In and out over `size` samples. Where two pieces overlap, their weights add up to 1."""
    ramp = (np.arange(size, dtype=np.float32) + 0.5) / size
    audio[:size] *= ramp
    audio[-size:] *= ramp[::-1]
    return audio
