"""A sound's pitch, to look at, edit and give to a conversion."""

from dataclasses import dataclass
from pathlib import Path

from ..audio.read import SOUND_SUFFIXES
from ..audio.sound import FRAME_RATE, Sound
from ..audio.stream import SoundStream
from ..core.errors import MenuraError
from ..core.files import file_stamp, short_digest, write_bytes
from ..core.host import Host
from ..core.progress import Progress
from ..core.settings import Settings, setting
from ..features.pitch import TRACKERS, PitchTracker
from ..features.pitch_edits import PitchEdits, edit_pitch
from ..features.pitch_track import PitchTrack
from ..features.streams import ANALYSIS_HOP
from ..pipeline.scratch import IN_MEMORY, Scratch
from ..pipeline.source import Source
from ..scene.channels import VoiceChannels
from .convert import open_stream, scratch_for
from .outputs import claim_output

_MARGIN_FRAMES = FRAME_RATE // 2


@dataclass(frozen=True)
class TrackerSettings(Settings):
    tracker: str = setting(
        "fcpe",
        "fcpe is fast and built in, and fcpe-fine follows each period more closely. rmvpe is RVC WebUI's. pyin needs "
        "no model and is slow. swiftf0 must be installed.",
        choices=TRACKERS,
    )


def extract_pitch(host: Host, sound: Sound, tracker: str) -> PitchTrack:
    sound.check("The audio")
    return _track_stream(host, SoundStream.of(sound), tracker, IN_MEMORY)


def edited_pitch(host: Host, track: PitchTrack, edits: PitchEdits) -> PitchTrack:
    for notice in edits.unused():
        host.notify(notice)
    return edit_pitch(track, edits)


def pitch_to_file(host: Host, source: Path, target: Path, tracker: str, edits: PitchEdits, overwrite: bool) -> Path:
    record = claim_output(target, "pitch", source, (), overwrite)
    if target.suffix.lower() in SOUND_SUFFIXES and not overwrite:
        raise MenuraError(f"The pitch is written as a table, but {target.name} is a name for audio. End it in .csv.")
    stream = open_stream(host, source, folder=target.parent)
    with scratch_for(host, stream, target, short_digest(file_stamp(source))) as scratch:
        track = _track_stream(host, stream, tracker, scratch)
    write_bytes(target, edited_pitch(host, track, edits).encode(), record)
    return target


def _track_stream(host: Host, stream: SoundStream, name: str, scratch: Scratch) -> PitchTrack:
    tracker, advance = PitchTracker(host, name), Progress(host, "Finding the voice's channels").part(0, 1)
    source = Source(host, VoiceChannels.of(host, stream, scratch.folder, advance).voiced, scratch)
    frames = range(-_MARGIN_FRAMES, source.length // ANALYSIS_HOP + _MARGIN_FRAMES)
    f0 = tracker.in_tiles(frames, lambda first, last: source.read(first * ANALYSIS_HOP, last * ANALYSIS_HOP))
    return PitchTrack(f0[_MARGIN_FRAMES:-_MARGIN_FRAMES])
