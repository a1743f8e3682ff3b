"""A sound's pitch, and the shift that suits a voice."""

import math

import numpy as np

from ..audio.sound import FRAME_RATE, Sound
from ..audio.stream import SoundStream
from ..core.host import Host
from ..core.precision import inferring
from ..core.progress import Progress, tracked
from ..core.settings import AUTO
from ..core.tiling import tiles
from ..features.pitch import PitchTracker
from ..features.pitch_edits import is_singing
from ..features.pitch_track import PitchTrack
from ..features.streams import ANALYSIS_HOP
from ..voices.voice import Voice
from .scratch import IN_MEMORY, Scratch
from .settings import ConvertSettings
from .source import Source, check_convertible

_TILE_FRAMES, _CONTEXT_FRAMES = 20 * FRAME_RATE, FRAME_RATE // 2


def extract_pitch(host: Host, sound: Sound, tracker: str) -> PitchTrack:
    sound.check("The audio")
    return track_stream(host, SoundStream.of(sound), tracker, IN_MEMORY)


def track_stream(host: Host, stream: SoundStream, tracker: str, scratch: Scratch) -> PitchTrack:
    extractor = PitchTracker(host, tracker)
    check_convertible(stream, "The audio")
    source = Source(stream, scratch, Progress(host, "Reading").part(0, 1))
    frames = range(-_CONTEXT_FRAMES, source.length // ANALYSIS_HOP + _CONTEXT_FRAMES)
    # Made beforehand: small results that were kept among the tiles' large buffers would fragment the heap.
    f0 = np.zeros(len(frames), np.float32)
    with inferring():
        for tile in tracked(host, "Tracking pitch", tiles(frames, _TILE_FRAMES, _CONTEXT_FRAMES)):
            kept = extractor(source.read(tile.start * ANALYSIS_HOP, tile.stop * ANALYSIS_HOP))[tile.kept()]
            start = tile.keep_start - frames.start
            f0[start : start + len(kept)] = kept.numpy()
    return PitchTrack(f0[_CONTEXT_FRAMES:-_CONTEXT_FRAMES])


def choose_shift(voice: Voice, track: PitchTrack, settings: ConvertSettings) -> tuple[float, str]:
    """Semitones, and why."""
    if settings.shift:
        return settings.shift, f"Pitch shifted by {settings.shift:+g} semitones."
    if voice.info.inputs.tracker is None:
        return 0.0, "This voice takes no pitch."
    if settings.auto_shift == "off":
        return 0.0, "Pitch kept."
    usual, f0 = voice.pitch_range_of(voice.speaker_index(settings.speaker)), track.f0
    if usual is None:
        return 0.0, (
            "Pitch kept: this voice does not record its range. If it sounds too low or high, load it with a "
            "'sample' of the voice, or set 'shift' to +12 from a man to a woman and -12 the other way."
        )
    if not f0.any():
        return 0.0, "Pitch kept: none was found in the audio."
    median = float(np.median(f0[f0 > 0]))
    octaves = math.log2(usual.median / median)
    if settings.auto_shift == "song" or (settings.auto_shift == AUTO and (track.tuned or is_singing(f0))):
        return 12.0 * round(
            octaves
        ), f"Pitch shifted by {12 * round(octaves):+d} semitones, as singing, to keep its key."
    return 12 * octaves, f"Pitch shifted by {12 * octaves:+.1f} semitones, from {median:.0f} Hz into the voice's range."
