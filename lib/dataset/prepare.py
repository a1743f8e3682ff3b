"""Recordings to a dataset: read and check them, hold out some of each speaker's audio, and report on every file."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..audio.sound import Sound
from ..core.errors import MenuraError
from ..core.files import folder_lock, remove_drafts, write_json
from ..core.host import Host
from ..core.progress import Advance, Progress
from .checkup import check_recordings
from .cutting import cut_recording
from .intake import Take, read_entries, takes_in_use
from .leftovers import remove_unused_clips, undone_if_refused
from .report import announce, make_report, quote_some
from .selection import select
from .settings import PrepareSettings
from .sources import sources_at, sources_from
from .store import Dataset, Recording, check_dataset_folder

_MIN_SECONDS = 1.0


def prepare(
    host: Host,
    location: Path | None,
    sounds: Sequence[Sound],
    folder: Path,
    settings: PrepareSettings,
    like: Sound | None = None,
) -> Dataset:
    """Make `folder` a dataset of the recordings at `location` and the `sounds`. Earlier versions stay.
    `like` is a clip of the person to keep."""
    check_dataset_folder(folder)
    if location and location.resolve().is_relative_to(folder.resolve()):
        raise MenuraError(
            f"The recordings lie within the dataset's folder {folder}, and would go when it is deleted. "
            "Give the dataset a folder of its own."
        )
    with folder_lock(folder), undone_if_refused(folder), ExitStack() as open_files:
        remove_drafts(folder, below=True)
        sources = (sources_at(location, open_files, host.notify, folder) if location else []) + sources_from(sounds)
        if not sources:
            raise MenuraError(f"There are no files in {location}. Put the recordings in it.")
        entries = read_entries(host, sources, folder, settings)
        check_recordings(host, folder, entries)
        uncut = takes_in_use(entries)
        findings = select(host, folder, entries, settings, like)
        if not (takes := takes_in_use(entries)):
            problems = [problem for entry in entries for problem in entry.problems.values()]
            raise MenuraError(f"No recording can be used. {quote_some(problems)}")
        progress = Progress(host, "Preparing recordings")
        recordings = _with_held_out(
            host, takes, folder, settings, lambda done: progress.update(done, "holding some out")
        )
        dataset = Dataset.of(folder, recordings)
        report = make_report(host, dataset, entries, findings)
        dataset.publish()
        write_json(folder / "report.json", report)
        replaced = {clip.id for take in (*uncut, *takes) if take.entry.selection for clip in take.recording.clips}
        remove_unused_clips(folder, replaced)
    announce(host, dataset, report)
    return dataset


def _with_held_out(
    host: Host, takes: Sequence[Take], folder: Path, settings: PrepareSettings, advance: Advance
) -> list[Recording]:
    done: dict[str, Recording] = {}
    for speaker in {take.recording.speaker for take in takes}:
        own = {take.entry.digest: take for take in takes if take.recording.speaker == speaker}
        done |= _split(host, own, folder, settings, advance, f" of {speaker}" if speaker else "")
    return [done[take.entry.digest] for take in takes]


def _split(
    host: Host, takes: dict[str, Take], folder: Path, settings: PrepareSettings, advance: Advance, whose: str
) -> dict[str, Recording]:
    """The ends of long recordings are held out already. Add some whole short ones, or failing that one's end."""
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
        entry = takes[digest].entry
        cut, _ = cut_recording(host, entry.source, digest, folder, settings, advance, entry.selection, split=True)
        recordings[digest] = replace(recordings[digest], clips=cut.clips)
    if len({clip.held_out for recording in recordings.values() for clip in recording.clips}) < 2:
        raise MenuraError(f"The recordings{whose} are too short to hold any out. Add a few minutes of them.")
    return recordings


def _holds_out(recording: Recording) -> bool:
    return any(clip.held_out for clip in recording.clips)
