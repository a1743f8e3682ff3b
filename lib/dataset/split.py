"""Holding out some of each speaker's audio."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..core.errors import MenuraError
from ..core.progress import Advance
from .cutting import cut_recording
from .intake import Take
from .settings import PrepareSettings
from .store import Recording

_MIN_SECONDS = 1.0


def with_held_out(takes: Sequence[Take], folder: Path, settings: PrepareSettings, advance: Advance) -> list[Recording]:
    done: dict[str, Recording] = {}
    for speaker in {take.recording.speaker for take in takes}:
        own = {take.entry.digest: take for take in takes if take.recording.speaker == speaker}
        done |= _split(own, folder, settings, advance, f" of {speaker}" if speaker else "")
    return [done[take.entry.digest] for take in takes]


def _split(
    takes: dict[str, Take], folder: Path, settings: PrepareSettings, advance: Advance, whose: str
) -> dict[str, Recording]:
    """Long recordings have given their ends. Hold out some short ones whole, or failing that one's end."""
    recordings = {digest: take.recording for digest, take in takes.items()}
    total = sum(recording.seconds for recording in recordings.values())
    if total < _MIN_SECONDS:
        raise MenuraError(
            f"The recordings{whose} hold only {total:.1f} s of sound. Add more: a good voice needs a few minutes."
        )
    # In order of digest, so that adding a file seldom moves another across the split.
    whole = [digest for digest in sorted(recordings) if not _holds_out(recordings[digest])]
    wanted = settings.held_out * sum(recordings[digest].seconds for digest in whole)
    taken = 0.0
    for digest in whole:
        recording = recordings[digest]
        if taken < wanted and taken + recording.seconds <= 2 * wanted:
            taken += recording.seconds
            clips = tuple(replace(clip, held_out=True) for clip in recording.clips)
            recordings[digest] = replace(recording, clips=clips)
    if not any(map(_holds_out, recordings.values())):
        digest = max(whole, key=lambda digest: recordings[digest].seconds)
        cut, _ = cut_recording(takes[digest].entry.source, digest, folder, settings, advance, split=True)
        recordings[digest] = replace(recordings[digest], clips=cut.clips)
    if len({clip.held_out for recording in recordings.values() for clip in recording.clips}) < 2:
        raise MenuraError(f"The recordings{whose} are too short to hold any out. Add a few minutes of them.")
    return recordings


def _holds_out(recording: Recording) -> bool:
    return any(clip.held_out for clip in recording.clips)
