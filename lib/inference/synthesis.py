"""Rendering an analysis of any length with a voice, in tiles that join without a seam."""

import numpy as np
import torch
from torch import Tensor

from ..audio.sound import FRAME_RATE, Samples
from ..core.host import Host
from ..core.precision import full_precision
from ..core.progress import tracked
from ..core.tiling import Tile, tiles
from ..features.streams import CONTENT_STRIDE, fill_unvoiced
from ..models.frames import Frames, gaussian_noise
from ..voices.voice import Voice
from .analysis import Analysis
from .retrieval import blend, retrieve
from .settings import ConvertSettings

_TILE_FRAMES = 12 * FRAME_RATE
_FADE_FRAMES = 1
_UNPITCHED_HZ = 200.0


def synthesize(host: Host, voice: Voice, analysis: Analysis, shift: float, settings: ConvertSettings) -> Samples:
    """[frames · hop] at the voice's rate."""
    speaker = voice.speaker_index(settings.speaker)
    f0 = analysis.f0 * 2 ** (shift / 12)
    voiced = (f0 > 0).float()
    if voice.info.inputs.pitch_filled:
        usual = voice.pitch_range_of(speaker)
        f0 = fill_unvoiced(f0, usual.median if usual else _UNPITCHED_HZ)
    # RVC protects the frames whose pitch is 0, so none in a voice that takes no pitch.
    protect = settings.protect if voice.info.inputs.tracker else 0.0
    # Each tile's excitation starts where all the earlier frames would have left it.
    phases = ((f0.double().cumsum(0) - f0) / FRAME_RATE % 1).float()
    noise = gaussian_noise(torch.Generator().manual_seed(settings.seed))
    audio = np.zeros(len(f0) * voice.hop, np.float32)
    for tile in tracked(host, "Synthesizing", tiles(len(f0), _TILE_FRAMES, voice.synthesizer.context_frames)):
        placed = host.resident(voice.key, f"the voice {voice.info.name}", lambda: voice)
        span = slice(tile.start, tile.stop)
        rows = analysis.content[tile.start // CONTENT_STRIDE : tile.stop // CONTENT_STRIDE].to(host.device)
        content = _content(placed, speaker, rows, voiced[span].to(host.device), settings.retrieval, protect)
        frames = Frames(
            content=content[None],
            f0=f0[None, span],
            voiced=voiced[None, span],
            energy=analysis.energy[None, span],
            speaker=torch.tensor([speaker]),
            phase=phases[tile.start, None],
        )
        rendered = placed.synthesizer(frames.to(host.device), noise)[0].float().cpu().numpy()
        audio[tile.start * voice.hop : tile.stop * voice.hop] += rendered * _fades(tile, voice.hop)
    return audio


def _content(voice: Voice, speaker: int, rows: Tensor, voiced: Tensor, amount: float, protect: float) -> Tensor:
    """[frames / 2, width] to [frames, width], with retrieval."""
    content = rows.repeat_interleave(CONTENT_STRIDE, dim=0)
    bank = voice.bank_of(speaker)
    if bank is None or amount == 0:
        return content
    with full_precision(rows.device):
        retrieved = retrieve(rows, bank, voice.info.search)
    return blend(content, retrieved.repeat_interleave(CONTENT_STRIDE, dim=0), voiced, amount, protect)


def _fades(tile: Tile, hop: int) -> Samples:
    """A tile's weight at each of its samples. Neighbours' weights add up to 1 across the 20 ms of a join."""
    frame = tile.start + (np.arange((tile.stop - tile.start) * hop) + 0.5) / hop
    weight = np.ones_like(frame)
    if tile.keep_start > tile.start:
        weight *= np.clip(0.5 + (frame - tile.keep_start) / (2 * _FADE_FRAMES), 0, 1)
    if tile.keep_stop < tile.stop:
        weight *= np.clip(0.5 + (tile.keep_stop - frame) / (2 * _FADE_FRAMES), 0, 1)
    return weight.astype(np.float32)
