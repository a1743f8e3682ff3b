"""Audio of any length to acoustics, and back through a vocoder."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..audio.filters import fit_length, high_pass, resample
from ..audio.level import SILENT_PEAK, SPEECH_RMS, limit_peak, speech_rms
from ..audio.sound import FRAME_RATE, Samples, Sound
from ..audio.spectra import LogMel, MelConfig
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.precision import inferring
from ..core.progress import tracked
from ..core.tiling import tiles
from ..features.pitch import PitchTracker
from ..features.streams import ANALYSIS_HOP, ANALYSIS_RATE, fill_unvoiced
from ..models.acoustics import Acoustics
from ..models.excitation import starting_phases
from ..models.source_filter import REFERENCE_HZ
from ..models.vocoder import Vocoder
from ..voices.models import VocoderModel

_TILE_FRAMES = 12 * FRAME_RATE
_CONTEXT_FRAMES = FRAME_RATE // 2
_SHORTEST_FRAMES = 10


def levelling_gain(samples: Samples, rate: int) -> float:
    """What brings mono audio to the level that models were trained at."""
    return SPEECH_RMS / max(speech_rms(np.pad(samples, (0, rate // 50)), rate), SILENT_PEAK)


def hear(host: Host, samples: Samples, mel: MelConfig, tracker: str | None) -> Acoustics:
    """Levelled mono audio at the mel's rate, padded to whole frames. The result is on the CPU."""
    frames = max(-(-len(samples) // mel.hop), _SHORTEST_FRAMES)
    samples = high_pass(fit_length(samples, frames * mel.hop), mel.rate)
    heard = resample(samples, mel.rate, ANALYSIS_RATE)
    log_mel, pitch = LogMel(mel), tracker and PitchTracker(host, tracker)
    spectra, f0 = [], torch.zeros(frames)
    for tile in tracked(host, "Listening", tiles(range(frames), _TILE_FRAMES, _CONTEXT_FRAMES)):
        part = torch.from_numpy(samples[tile.start * mel.hop : tile.stop * mel.hop])
        spectra.append(log_mel(part[None]).mT[:, tile.kept()])
        if pitch:
            found = pitch(heard[tile.start * ANALYSIS_HOP : tile.stop * ANALYSIS_HOP])
            f0[tile.keep_start : tile.keep_stop] = found[tile.kept()]
    return Acoustics(torch.cat(spectra, 1), fill_unvoiced(f0, REFERENCE_HZ)[None], (f0 > 0).float()[None])


def vocode(host: Host, placed: Callable[[], Vocoder], sound: Acoustics, generator: torch.Generator) -> Samples:
    """One item's acoustics to audio. Tiles share their context and their noise, so they need no crossfade."""
    vocoder, frames, sound = placed(), sound.f0.shape[1], sound.to(torch.device("cpu"))
    hop, phases = vocoder.config.mel.hop, starting_phases(sound.f0[0])
    hiss, parts = torch.randn(1, frames * hop, generator=generator), []
    for tile in tracked(host, "Vocoding", tiles(range(frames), _TILE_FRAMES, vocoder.context_frames)):
        part, phase = sound.between(tile.start, tile.stop).to(host.device), phases[tile.start, None].to(host.device)
        with torch.no_grad():
            audio = placed()(part, phase, _given(hiss[:, tile.start * hop : tile.stop * hop]))
        parts.append(audio[0].view(-1, hop)[tile.kept()].flatten().cpu().numpy())
    samples = np.concatenate(parts)
    if not np.isfinite(samples).all():
        raise MenuraError("The vocoder gave NaN or infinite samples. Its training failed; use another.")
    return samples


def _given(noise: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda like: noise.to(like.device)


def resynthesize(host: Host, vocoder: VocoderModel, sound: Sound, seed: int = 0) -> Sound:
    """Through the mel spectrogram and back, at the vocoder's rate, with the input's duration, level and channels."""
    sound.check("The audio")
    config = vocoder.network.config
    samples = resample(sound.mono(), sound.rate, config.mel.rate)
    gain = np.float32(levelling_gain(samples, config.mel.rate))
    with inferring():
        heard = hear(host, samples * gain, config.mel, config.tracker)
        audio = vocode(host, lambda: vocoder.placed(host), heard, torch.Generator().manual_seed(seed))
    return Sound(np.tile(limit_peak(audio[: len(samples)] / gain), (len(sound.samples), 1)), config.mel.rate)
