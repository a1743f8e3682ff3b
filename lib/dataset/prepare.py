"""Recordings to a dataset: read, check, split, and report on every file."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ..audio.sound import Sound
from ..core.errors import MenuraError
from ..core.files import remove_drafts, sole_writer, write_json
from ..core.host import Host
from ..core.progress import Progress
from .checkup import check_up
from .intake import take_in, takes_in_use
from .report import make_report, quote_some, tell
from .settings import PrepareSettings
from .sources import sources_at, sources_from
from .split import with_held_out
from .store import Dataset, check_dataset_folder


def prepare(
    host: Host, location: Path | None, sounds: Sequence[Sound], folder: Path, settings: PrepareSettings
) -> Dataset:
    """Make `folder` a dataset of the recordings at `location` and the `sounds`. Earlier versions stay."""
    check_dataset_folder(folder)
    if location and location.resolve().is_relative_to(folder.resolve()):
        raise MenuraError(
            f"The recordings lie within the dataset's folder {folder}, and would go when it is deleted. "
            "Give the dataset a folder of its own."
        )
    with sole_writer(folder), ExitStack() as open_files:
        remove_drafts(folder, below=True)
        sources = (sources_at(location, open_files, host.notify, folder) if location else []) + sources_from(sounds)
        if not sources:
            raise MenuraError(f"There are no files in {location}. Put one person's recordings in it.")
        entries = take_in(host, sources, folder, settings)
        unchecked = check_up(host, folder, entries, settings)
        if not (takes := takes_in_use(entries)):
            problems = [problem for entry in entries for problem in entry.problems.values()]
            raise MenuraError(f"No recording can be used. {quote_some(problems)}")
        progress = Progress(host, "Preparing recordings")
        recordings = with_held_out(takes, folder, settings, lambda share: progress.update(share, "holding some out"))
        dataset = Dataset.of(folder, recordings)
        report = make_report(host, dataset, entries, unchecked)
        dataset.publish()
        write_json(folder / "report.json", report)
    tell(host, dataset, report)
    return dataset
