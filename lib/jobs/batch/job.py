"""The steps of a batch: list its lines, find what is done, choose the shifts, convert, and report."""

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from ...core.files import folder_lock, remove_drafts
from ...core.host import Host, Quiet
from ...core.progress import Progress, tracked
from ...pipeline.scene import Cast, Role
from ...pipeline.stages import Pipeline
from ...pipeline.unused import tell_unused_settings
from ...voices.load import LoadSettings
from ...voices.voice import Voice
from ..load import shared_voice
from .converter import Converter
from .lines import Line, by_shift, failing, list_lines, new_lines
from .records import Records
from .report import file_remarks, mark_outdated, report_rows, summary, write_report
from .request import SAME_FORMAT, BatchRequest
from .shifts import Shifts
from .sources import Sources


class Batch(NamedTuple):
    """A dry run has no `report`."""

    lines: list[Line]
    report: Path | None

    @property
    def rows(self) -> list[dict[str, Any]]:
        return report_rows(self.lines)


class _Group(NamedTuple):
    """Lines of one voice whose shifts are chosen by one rule. The `cast` has that voice under the job's settings."""

    voice: Voice
    cast: Cast
    lines: list[Line]


class _SayingOnce:
    """As `host`, but what many lines meet, such as a missing model, is told only once."""

    def __init__(self, host: Host) -> None:
        self._host, self.notify = host, functools.cache(host.notify)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)


def convert_batch(host: Host, request: BatchRequest, output: Path, overwrite: bool = False) -> Batch:
    host, remarks = _SayingOnce(host), list[str]()
    dry_run = request.batch.dry_run
    suffix = "" if request.batch.format == SAME_FORMAT else f".{request.batch.format}"
    lines, report = list_lines(request.location, output, suffix, request.find_file, remarks.append), None
    with nullcontext() if dry_run else folder_lock(output):
        records, sources = Records(request, output, overwrite), Sources(output, dry_run)
        groups = _groups_of(host, request, records, lines)
        records.check_free(lines)
        for remark in remarks:
            host.notify(remark)
        if dry_run:
            for group in groups:
                for line in tracked(host, "Checking", new_lines(group.lines)):
                    sources.open(group.cast, line)
        else:
            for group in groups:
                Shifts(host, group.cast, sources, request.batch.shift_per).choose(group.lines)
            # Again, since a line whose shift has moved is to be converted too.
            records.check_free(lines)
            report = _convert_groups(host, request, records, sources, groups, lines)
    host.notify(summary(lines, dry_run))
    return Batch(lines, report)


def _groups_of(host: Host, request: BatchRequest, records: Records, lines: Sequence[Line]) -> list[_Group]:
    """Without the lines that have failed. Those that are done are marked as unchanged."""
    groups = []
    for name, own in groupby(sorted(new_lines(lines), key=attrgetter("voice")), attrgetter("voice")):
        waiting = list(own)
        with failing(*waiting):
            voice = shared_voice(host, request.find_voice(name), LoadSettings()) if name else request.voice
            pipeline = Pipeline(Quiet(host), voice, request.conversion)
            cast = Cast((Role(pipeline),), request.scene)
            tell_unused_settings(cast)
            # By the table's shifts, before the ledger fills in those of the last run.
            parts = by_shift(waiting, and_folder=request.batch.shift_per == "folder")
            records.mark_unchanged(host, pipeline.voice, waiting)
            groups += [_Group(voice, cast, [line for line in part if line.status != "failed"]) for part in parts]
    return groups


def _convert_groups(
    host: Host,
    request: BatchRequest,
    records: Records,
    sources: Sources,
    groups: Sequence[_Group],
    lines: Sequence[Line],
) -> Path:
    """Gives the report, which is written even if the job is cancelled."""
    progress, done = Progress(host, "Converting"), len(lines) - len(new_lines(lines))

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress.update(done / len(lines), f"{done} of {len(lines)} files")

    ledger, converter = records.ledger, Converter(host, request, records, sources, advance)
    remove_drafts(ledger.folder, below=True)
    ledger.compact()
    try:
        for group in groups:
            for part in by_shift(new_lines(group.lines)):
                converter.convert(group.voice, part)
    finally:
        mark_outdated(ledger, lines, records.job)
        report = write_report(host, ledger, records.job, lines)
    for remark in file_remarks(converter.remarks):
        host.notify(remark)
    return report
