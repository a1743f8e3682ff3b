"""Any sound, in a voice."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..audio.envelope import Envelope, follow_loudness
from ..audio.limiter import within_full_scale
from ..audio.sound import FRAME_RATE, Samples, Sound
from ..audio.stream import SoundStream, resampled
from ..audio.write import WAV, FileFormat
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.precision import inferring
from ..core.progress import Progress
from ..core.settings import AUTO
from ..features.pitch_track import PitchTrack
from ..features.streams import ANALYSIS_RATE
from ..voices.voice import PitchRange, Voice
from .analysis import Hearing
from .blending import with_speaker
from .pitch import choose_shift
from .scratch import IN_MEMORY, Scratch
from .settings import ConvertSettings
from .source import Source, check_convertible
from .synthesis import Rendering, synthesize

# A source of floats may lie far over full scale, and speech that is louder than this is mostly distortion.
_LOUDEST_RMS = 10 ** (-10 / 20)


@dataclass(frozen=True)
class Guides:
    """`pitch` replaces the tracker's. `draft` is a voice whose result a flow voice starts from, in place of noise."""

    pitch: PitchTrack | None = None
    draft: Voice | None = None


UNGUIDED = Guides()


@dataclass(frozen=True)
class Conversion:
    """`pitch` is the source's; `shift` is in semitones, and `remark` says how it was chosen."""

    sound: Sound
    pitch: PitchTrack
    shift: float
    remark: str
    voice_range: PitchRange | None


@dataclass(frozen=True)
class StreamedConversion:
    """As Conversion, with `length` mono samples that `blocks` gives from the scratch space."""

    blocks: Callable[[], Iterator[Samples]]
    rate: int
    length: int
    pitch: PitchTrack
    shift: float
    remark: str
    is_silent: bool


def convert(
    host: Host,
    voice: Voice,
    sound: Sound,
    settings: ConvertSettings,
    label: str = "The audio",
    guides: Guides = UNGUIDED,
    form: FileFormat = WAV,
) -> Conversion:
    """The result has the input's duration, with the same voice in every channel. Its channels, and unless the
    user chose one its rate, are the nearest that `form` can hold."""
    sound.check(label)
    voice, settings = made_ready(host, voice, settings, guides)
    hearing = listen(host, voice, SoundStream.of(sound), settings, IN_MEMORY, label)
    rate = result_rate(voice, sound.rate, settings, form)
    result = convert_heard(host, voice, hearing, settings, label, rate, guides)
    samples = np.tile(np.concatenate(list(result.blocks())), (form.nearest_channels(len(sound.samples)), 1))
    usual = voice.pitch_range_of(voice.speaker_index(settings.speaker))
    return Conversion(Sound(samples, result.rate), result.pitch, result.shift, result.remark, usual)


def result_rate(voice: Voice, source_rate: int, settings: ConvertSettings, form: FileFormat) -> int:
    if settings.output_rate == AUTO:
        return form.nearest_rate(max(source_rate, voice.sample_rate))
    return source_rate if settings.output_rate == "input" else voice.sample_rate


def made_ready(host: Host, voice: Voice, settings: ConvertSettings, guides: Guides) -> tuple[Voice, ConvertSettings]:
    """Refuse what the voice cannot do, and give a mix of speakers a voice of its own."""
    name, inputs = voice.info.name, voice.info.inputs
    if not inputs.content:
        voice.flow_for("convert")
    if (settings.shift or guides.pitch) and inputs.tracker is None:
        raise MenuraError(
            f"The voice '{name}' was trained without pitch. Set 'shift' to 0, and give it no pitch track."
        )
    if draft := guides.draft:
        voice.flow_for("convert")
        alike = replace(draft.info.inputs, tracker=inputs.tracker, gated=inputs.gated)
        if (draft.sample_rate, alike) != (voice.sample_rate, inputs):
            raise MenuraError(
                f"The draft '{draft.info.name}' and '{name}' differ in sample rate or encoder. "
                "Train a quick voice on the same dataset with the same ones."
            )
    voice, speaker = with_speaker(host, voice, settings.speaker)
    return voice, replace(settings, speaker=speaker)


def listen(
    host: Host, voice: Voice, stream: SoundStream, settings: ConvertSettings, scratch: Scratch, label: str
) -> Hearing:
    check_convertible(stream, label)
    reading = Progress(host, "Reading")
    return Hearing(host, voice, Source(stream, scratch, lambda share: reading.update(share, label)), scratch, settings)


def render(
    host: Host, voice: Voice, hearing: Hearing, settings: ConvertSettings, guides: Guides = UNGUIDED
) -> tuple[Rendering, PitchTrack, float, str]:
    """The networks' part of a conversion: audio at the voice's rate, the source's pitch, the shift, and why that."""
    with inferring():
        analysis = hearing.analyse(guides.pitch)
        track = guides.pitch or hearing.track(analysis.f0)
        shift, remark = choose_shift(voice, track, settings)
        pieces = synthesize(host, voice, analysis, shift, settings, hearing.scratch, guides.draft)
    length = round(hearing.source.length * voice.sample_rate / ANALYSIS_RATE)
    return Rendering(pieces, length, analysis.loudness()), track, shift, remark


def convert_heard(
    host: Host,
    voice: Voice,
    hearing: Hearing,
    settings: ConvertSettings,
    label: str,
    rate: int,
    guides: Guides = UNGUIDED,
) -> StreamedConversion:
    source, stream = hearing.source, hearing.source.stream
    length = round(stream.length * rate / stream.rate)
    rendering, track, shift, remark = render(host, voice, hearing, settings, guides)
    own = Envelope.of(rendering.blocks(), voice.sample_rate)
    # The source's own loudness would bring its noise back in long pauses.
    heard = ([rendering.loudness], FRAME_RATE) if voice.info.inputs.gated else (source.blocks(), ANALYSIS_RATE)
    wanted = Envelope.of(*heard)

    def followed() -> Iterator[Samples]:
        return follow_loudness(rendering.blocks(), own, wanted, settings.follow_loudness)

    # However closely it follows from second to second, the whole is as loud as the source.
    level = min(wanted.overall / float(source.gain), max(wanted.overall, _LOUDEST_RMS))
    reached = Envelope.of(followed(), voice.sample_rate).overall
    gain = level / max(reached, 1e-6) if settings.follow_loudness else 1

    def blocks() -> Iterator[Samples]:
        for block in resampled(followed(), voice.sample_rate, rate, length):
            host.check_cancelled()
            yield block * np.float32(gain)

    if not rendering.pieces:
        shift, remark = 0.0, f"{label} is silent, and so is the result."
    return StreamedConversion(within_full_scale(blocks, rate), rate, length, track, shift, remark, not rendering.pieces)
