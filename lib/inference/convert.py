"""Any sound, in a voice."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..audio.envelope import Envelope, follow_loudness
from ..audio.level import peak
from ..audio.sound import Samples, Sound
from ..audio.stream import SoundStream, resampled
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.precision import computing_in
from ..core.progress import Progress
from ..core.settings import AUTO
from ..features.streams import ANALYSIS_RATE
from ..voices.voice import Voice
from .analysis import analyse
from .scratch import IN_MEMORY, Scratch
from .settings import ConvertSettings
from .source import Source
from .synthesis import Rendering, synthesize

_MIN_SECONDS = 0.05
_PEAK = 0.99


@dataclass(frozen=True)
class Conversion:
    """`shift` is in semitones; `remark` says how it was chosen."""

    sound: Sound
    shift: float
    remark: str


@dataclass(frozen=True)
class StreamedConversion:
    """As Conversion, with `length` mono samples that `blocks` gives from the scratch space."""

    blocks: Callable[[], Iterator[Samples]]
    rate: int
    length: int
    shift: float
    remark: str


def convert(host: Host, voice: Voice, sound: Sound, settings: ConvertSettings, label: str = "The audio") -> Conversion:
    """The result has the input's duration and channel count, with the same voice in every channel."""
    sound.check(label)
    result = convert_stream(host, voice, SoundStream.of(sound), settings, IN_MEMORY, label)
    samples = np.tile(np.concatenate(list(result.blocks())), (len(sound.samples), 1))
    return Conversion(Sound(samples, result.rate), result.shift, result.remark)


def check_convertible(stream: SoundStream, label: str) -> None:
    if stream.length < _MIN_SECONDS * stream.rate:
        raise MenuraError(
            f"{label} is only {stream.length} samples long, too short to hold a sound of speech. "
            f"Give at least {_MIN_SECONDS} s."
        )


def convert_stream(
    host: Host, voice: Voice, stream: SoundStream, settings: ConvertSettings, scratch: Scratch, label: str
) -> StreamedConversion:
    check_convertible(stream, label)
    voice.speaker_index(settings.speaker)
    if settings.shift and voice.info.inputs.tracker is None:
        raise MenuraError(f"The voice '{voice.info.name}' was trained without pitch. Set 'shift' to 0.")
    rates = {AUTO: max(stream.rate, voice.sample_rate), "input": stream.rate, "voice": voice.sample_rate}
    rate = rates[settings.output_rate]
    length = round(stream.length * rate / stream.rate)
    reading = Progress(host, "Reading")
    source = Source(stream, scratch, lambda share: reading.update(share, label))
    rendering, shift, remark = render(host, voice, source, settings, scratch)
    own, wanted = Envelope.of(rendering.blocks(), voice.sample_rate), Envelope.of(source.blocks(), ANALYSIS_RATE)

    def blocks(gain: float) -> Iterator[Samples]:
        followed = follow_loudness(rendering.blocks(), own, wanted, settings.follow_loudness)
        for block in resampled(followed, voice.sample_rate, rate, length):
            host.check_cancelled()
            yield block * np.float32(gain)

    # The whole result is turned down by one gain, so its peak has to be known first.
    gain = _PEAK / max(_PEAK, *map(peak, blocks(1)))
    remark = remark if rendering.pieces else f"{label} is silent, and so is the result."
    return StreamedConversion(lambda: blocks(gain), rate, length, shift if rendering.pieces else 0.0, remark)


def render(
    host: Host, voice: Voice, source: Source, settings: ConvertSettings, scratch: Scratch
) -> tuple[Rendering, float, str]:
    """The networks' part of a conversion: audio at the voice's rate, the shift, and why that shift."""
    inputs = voice.info.inputs
    tracker = inputs.tracker and (inputs.tracker if settings.pitch == AUTO else settings.pitch)
    precision = "fp32" if settings.precision == AUTO else settings.precision
    with torch.inference_mode(False), torch.no_grad(), computing_in(precision, host.device):
        analysis = analyse(host, voice, source, scratch, tracker, precision)
        shift, remark = _choose_shift(voice, analysis.f0[analysis.margin : -analysis.margin], settings)
        pieces = synthesize(host, voice, analysis, shift, settings, scratch)
    return Rendering(pieces, round(source.length * voice.sample_rate / ANALYSIS_RATE)), shift, remark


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
