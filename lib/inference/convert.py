"""Any sound, in a voice."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..audio.filters import fit_length, high_pass, resample
from ..audio.level import SILENT_PEAK, SPEECH_RMS, follow_loudness, limit_peak, peak, speech_rms
from ..audio.sound import Samples, Sound
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.precision import computing_in
from ..core.settings import AUTO
from ..features.streams import ANALYSIS_HOP, ANALYSIS_RATE
from ..voices.voice import Voice
from .analysis import analyse
from .settings import ConvertSettings
from .synthesis import synthesize

_MIN_SECONDS = 0.05
_INPUT_PEAK, _OUTPUT_PEAK = 0.95, 0.99


@dataclass(frozen=True)
class Conversion:
    """`shift` is in semitones; `remark` says how it was chosen."""

    sound: Sound
    shift: float
    remark: str


def convert(host: Host, voice: Voice, sound: Sound, settings: ConvertSettings, label: str = "The audio") -> Conversion:
    """The result has the input's duration and channel count, with the same voice in every channel."""
    check_convertible(sound, label)
    voice.speaker_index(settings.speaker)
    if settings.shift and voice.info.inputs.tracker is None:
        raise MenuraError(f"The voice '{voice.info.name}' was trained without pitch. Set 'shift' to 0.")
    rates = {AUTO: max(sound.rate, voice.sample_rate), "input": sound.rate, "voice": voice.sample_rate}
    rate = rates[settings.output_rate]
    length = round(sound.length * rate / sound.rate)
    source = listenable(sound)
    if peak(source) < SILENT_PEAK:
        silence = np.zeros((len(sound.samples), length), np.float32)
        return Conversion(Sound(silence, rate), 0.0, f"{label} is silent, and so is the result.")
    audio, shift, remark = render(host, voice, source, settings)
    if not np.isfinite(audio).all():
        cure = "Set 'precision' to fp32." if settings.precision == "fp16" else "Its training failed; use another."
        raise MenuraError(f"The voice '{voice.info.name}' gave NaN or infinite samples. {cure}")
    audio = follow_loudness(audio, voice.sample_rate, source, ANALYSIS_RATE, settings.follow_loudness)
    audio = limit_peak(fit_length(resample(audio, voice.sample_rate, rate), length), _OUTPUT_PEAK)
    return Conversion(Sound(np.tile(audio, (len(sound.samples), 1)), rate), shift, remark)


def check_convertible(sound: Sound, label: str) -> None:
    sound.check(label)
    if sound.length < _MIN_SECONDS * sound.rate:
        raise MenuraError(
            f"{label} is only {sound.length} samples long, too short to hold a sound of speech. "
            f"Give at least {_MIN_SECONDS} s."
        )


def listenable(sound: Sound) -> Samples:
    """Mono at 16 kHz without rumble, as the encoders expect."""
    mono = sound.mono()
    # Resampling would turn an offset into a click at each end.
    mono = resample(mono - mono.mean(dtype=np.float64).astype(np.float32), sound.rate, ANALYSIS_RATE)
    return high_pass(limit_peak(mono, _INPUT_PEAK), ANALYSIS_RATE)


def render(host: Host, voice: Voice, source: Samples, settings: ConvertSettings) -> tuple[Samples, float, str]:
    """The networks' part of a conversion: audio at the voice's rate, the shift, and why that shift."""
    inputs = voice.info.inputs
    gain = np.float32(SPEECH_RMS / speech_rms(source, ANALYSIS_RATE) if inputs.energy else 1)
    margin = voice.synthesizer.context_frames
    padded = np.pad(source * gain, margin * ANALYSIS_HOP, mode="reflect")
    tracker = inputs.tracker and (inputs.tracker if settings.pitch == AUTO else settings.pitch)
    precision = "fp32" if settings.precision == AUTO else settings.precision
    with torch.inference_mode(False), torch.no_grad(), computing_in(precision, host.device):
        analysis = analyse(host, voice, padded, tracker, precision)
        shift, remark = _choose_shift(voice, analysis.f0[margin:-margin], settings)
        audio = synthesize(host, voice, analysis, shift, settings)
    length = round(len(source) * voice.sample_rate / ANALYSIS_RATE)
    return audio[margin * voice.hop :][:length] / gain, shift, remark


def _choose_shift(voice: Voice, f0: Tensor, settings: ConvertSettings) -> tuple[float, str]:
    if settings.shift:
        return settings.shift, f"Pitch shifted by {settings.shift:+g} semitones."
    if voice.info.inputs.tracker is None:
        return 0.0, "This voice takes no pitch."
    if settings.auto_shift == "off":
        return 0.0, "Pitch kept."
    usual = voice.pitch_range_of(voice.speaker_index(settings.speaker))
    if usual is None:
        return (
            0.0,
            "Pitch kept: this voice does not record its range. If it sounds too low or high, set 'shift'.",
        )
    if not f0.any():
        return 0.0, "Pitch kept: none was found in the audio."
    median = float(f0[f0 > 0].median())
    octaves = math.log2(usual.median / median)
    shift = 12.0 * (round(octaves) if settings.auto_shift == "song" else octaves)
    return shift, f"Pitch shifted by {shift:+.1f} semitones, from {median:.0f} Hz into the voice's range."
