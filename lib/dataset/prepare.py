"""Recordings to a dataset: clean, split, slice, and report on every file."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ..audio.sound import Sound
from ..core.errors import MenuraError, one_line
from ..core.files import write_json
from ..core.host import Host
from ..core.progress import Advance, Progress, spoken_duration
from .cutting import UnusableRecording, cut_recording
from .settings import PrepareSettings
from .sources import Source, sources_at, sources_from
from .store import Dataset, Recording, check_dataset_folder
from .transcripts import is_transcripts, read_transcripts

_MIN_SECONDS = 1.0
_QUOTED_PROBLEMS = 3


@dataclass
class FileReport:
    path: str
    used: bool = False
    problems: list[str] = field(default_factory=list)


def prepare(
    host: Host, location: Path | None, sounds: Sequence[Sound], folder: Path, settings: PrepareSettings
) -> Dataset:
    """Make `folder` a dataset of the recordings at `location` and the `sounds`. Earlier versions stay."""
    check_dataset_folder(folder)
    with ExitStack() as open_files:
        sources = (sources_at(location, open_files, ignore=folder) if location else []) + sources_from(sounds)
        if not sources:
            raise MenuraError(f"There are no files in {location}. Put one person's recordings in it.")
        intake, progress = _Intake(folder, settings), Progress(host, "Preparing recordings")
        for index, source in enumerate(sources):
            intake.take(source, progress.part(index, len(sources)))
        problems = [problem for file in intake.files for problem in file.problems]
        if not intake.recordings:
            raise MenuraError(f"No recording can be used. {_some_of(problems)}")
        dataset = Dataset.publish(folder, intake.split(lambda share: progress.update(1.0, "holding some out")))
    training, held_out = dataset.seconds(held_out=False), dataset.seconds(held_out=True)
    report = {
        "training_seconds": training,
        "held_out_seconds": held_out,
        "bandwidth_hz": dataset.bandwidth,
        "files": list(map(asdict, intake.files)),
    }
    write_json(folder / "report.json", report)
    host.notify(
        f"Dataset '{folder.name}': {spoken_duration(training)} to train on and {spoken_duration(held_out)} "
        f"held out, from {len(dataset.recordings)} recording{'s' * (len(dataset.recordings) > 1)}."
    )
    if problems:
        host.notify(f"Left out: {_some_of(problems)} The full list is in {folder / 'report.json'}")
    return dataset


def _some_of(problems: list[str]) -> str:
    more = len(problems) - _QUOTED_PROBLEMS
    return " ".join(problems[:_QUOTED_PROBLEMS]) + (f" ({more} more.)" if more > 0 else "")


class _Intake:
    """The files seen so far. Recordings are keyed by digest, so that a copy cannot straddle the split."""

    def __init__(self, folder: Path, settings: PrepareSettings) -> None:
        self._folder, self._settings = folder, settings
        self._sources: dict[str, Source] = {}
        self._texts: dict[str, str] = {}
        self.recordings: dict[str, Recording] = {}
        self.files: list[FileReport] = []

    def take(self, source: Source, advance: Advance) -> None:
        try:
            self._read(source, advance)
        except UnusableRecording as error:
            self.files.append(FileReport(source.path, problems=[str(error)]))
        else:
            self.files.append(FileReport(source.path, used=True))

    def _read(self, source: Source, advance: Advance) -> None:
        try:
            if is_transcripts(source.path):
                self._texts |= read_transcripts(source.path, source.data())
                return
            digest = source.digest()
        except MenuraError as error:
            raise UnusableRecording(str(error)) from error
        except OSError as error:
            reason = error.strerror or one_line(error)
            raise UnusableRecording(f"{source.path} cannot be opened ({reason}). Check its permissions.") from error
        if original := self.recordings.get(digest):
            raise UnusableRecording(f"{source.path} is a copy of {original.path}. Remove one of them.")
        self.recordings[digest] = cut_recording(source, digest, self._folder, self._settings, advance)
        self._sources[digest] = source

    def split(self, advance: Advance) -> list[Recording]:
        """Long recordings have given their ends. Hold out some short ones whole, or failing that one's end."""
        recordings = dict(self.recordings)
        total = sum(recording.seconds for recording in recordings.values())
        if total < _MIN_SECONDS:
            raise MenuraError(
                f"The recordings hold only {total:.1f} s of sound. Add more: a good voice needs a few minutes."
            )
        # In order of digest, so that adding a file seldom moves another across the split.
        whole = [digest for digest in sorted(recordings) if not _holds_out(recordings[digest])]
        wanted = self._settings.held_out * sum(recordings[digest].seconds for digest in whole)
        taken = 0.0
        for digest in whole:
            recording = recordings[digest]
            if taken < wanted and taken + recording.seconds <= 2 * wanted:
                taken += recording.seconds
                clips = tuple(replace(clip, held_out=True) for clip in recording.clips)
                recordings[digest] = replace(recording, clips=clips)
        if not any(map(_holds_out, recordings.values())):
            digest = max(whole, key=lambda digest: recordings[digest].seconds)
            source = self._sources[digest]
            recordings[digest] = cut_recording(source, digest, self._folder, self._settings, advance, split=True)
        if len({clip.held_out for recording in recordings.values() for clip in recording.clips}) < 2:
            raise MenuraError("The recordings are too short to hold any out. Add a few minutes of them.")
        return [replace(recording, text=self._texts.get(recording.path)) for recording in recordings.values()]


def _holds_out(recording: Recording) -> bool:
    return any(clip.held_out for clip in recording.clips)
