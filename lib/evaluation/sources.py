"""Other speakers' clips, to try a voice on."""

from collections.abc import Sequence
from pathlib import Path

from ..audio.level import SILENT_PEAK, peak
from ..audio.read import beginning, read_blocks, read_sound
from ..audio.sound import Sound
from ..core.errors import MenuraError
from ..core.paths import files_under
from ..dataset.transcripts import is_transcripts

_BUILT_IN = Path(__file__).with_name("speech")
# Whisper takes 30 s at a time.
_LONGEST_SECONDS = 25
_SHORTEST_SECONDS = 1
_MAX_CLIPS = 200
_LONGEST_FILE_SECONDS = 600


def read_sources(place: str | Path | None) -> list[Sound]:
    """A file, or every file under a folder."""
    if not place:
        return []
    if not (location := Path(place)).exists():
        raise MenuraError(f"There is no folder or file {location} of other speakers' clips. Check the path.")
    paths = list(files_under(location, lambda path: is_transcripts(path.name))) if location.is_dir() else [location]
    if not 1 <= len(paths) <= _MAX_CLIPS:
        raise MenuraError(f"{location} holds {len(paths)} files. Give 1 to {_MAX_CLIPS} clips of other speakers.")
    sounds, seconds = [], _MAX_CLIPS * _LONGEST_SECONDS
    for path in paths:
        sound = beginning(read_blocks(path), min(seconds, _LONGEST_FILE_SECONDS) + 1)
        seconds -= sound.length // sound.rate
        if sound.length > _LONGEST_FILE_SECONDS * sound.rate or seconds < 0:
            raise MenuraError(
                f"With {path.name}, the sources are too long. Give clips of up to {_LONGEST_FILE_SECONDS // 60} "
                f"minutes, and {_MAX_CLIPS * _LONGEST_SECONDS // 60} in all."
            )
        if sound.damage:
            raise MenuraError(sound.damage[0])
        sounds.append(Sound(sound.mono()[None], sound.rate))
    return sounds


def source_clips(given: Sequence[Sound]) -> list[Sound]:
    """The given sounds in mono, with long ones cut into equal parts; without any, the built-in synthetic speech."""
    clips = []
    for number, sound in enumerate(given or map(read_sound, sorted(_BUILT_IN.glob("*.ogg"))), 1):
        sound.check(f"Source {number}")
        mono = sound.mono()
        count = -(-len(mono) // (_LONGEST_SECONDS * sound.rate))
        parts = (mono[len(mono) * index // count : len(mono) * (index + 1) // count] for index in range(count))
        audible = [Sound(part[None], sound.rate) for part in parts if peak(part) > 100 * SILENT_PEAK]
        if len(mono) < _SHORTEST_SECONDS * sound.rate or not audible:
            raise MenuraError(f"Source {number} is silent or under {_SHORTEST_SECONDS} s long. Give whole sentences.")
        clips += audible
    return clips
