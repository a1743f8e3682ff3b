"""Converting from file to file, in bounded memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..audio.read import read_stream
from ..audio.stream import SoundStream
from ..audio.write import FileFormat, format_of, write_blocks
from ..core.errors import MenuraError
from ..core.files import Record, file_stamp, short_digest
from ..core.host import Host
from ..core.progress import Progress
from ..core.results import claim, job_of
from ..features.pitch_track import PitchTrack
from ..pipeline.analysis import Analysis
from ..pipeline.convert import Conversion, convert_analysed
from ..pipeline.scratch import IN_MEMORY, Scratch, scratch_on_disk
from ..pipeline.source import check_convertible
from ..pipeline.stages import Pipeline

_LONGEST_IN_MEMORY_SECONDS = 120


def open_stream(host: Host, path: Path, notifies: bool = True) -> SoundStream:
    """Read through once, so that damage shows before any work."""
    progress = Progress(host, "Checking")
    stream = read_stream(path, lambda share: progress.update(share, path.name))
    check_convertible(stream, path.name)
    for damage in stream.damage if notifies else ():
        host.notify(damage)
    return stream


def is_long(stream: SoundStream) -> bool:
    return stream.length > _LONGEST_IN_MEMORY_SECONDS * stream.rate


@contextmanager
def scratch_for(host: Host, stream: SoundStream, target: Path, job: str) -> Iterator[Scratch]:
    if not is_long(stream):
        yield IN_MEMORY
        return
    # Beside the result, because a temporary folder may be small, or in memory, or cleared on a restart.
    folder = target.with_name(f".menura-{short_digest(target.name)[:8]}")
    if (folder / job).is_dir():
        host.notify(f"{target.name}: going on from where its conversion stopped.")
    with scratch_on_disk(folder, job) as scratch:
        yield scratch


def claim_output(target: Path, kind: str, source: Path | str, models: Sequence[Path | str], overwrite: bool) -> Record:
    """For what the `models` make of one `source`, which is a file or a text."""
    if isinstance(source, Path) and target.exists() and source.exists() and target.samefile(source):
        raise MenuraError(f"The result would replace {source}. Give the output another name.")
    return claim(target, job_of(kind, target.parent, source, *models), overwrite)


def check_format_holds(pipeline: Pipeline, stream: SoundStream, target: Path) -> FileFormat:
    """Ask before the work: a rate that the user chose is refused if the file cannot hold it."""
    form = format_of(target)
    form.check_holds(pipeline.output_rate(stream.rate, form), 1, "Set 'output_rate' to auto, or write a .wav.")
    return form


def write_conversion(target: Path, result: Conversion, record: Record) -> None:
    write_blocks(target, result.blocks(), result.rate, result.channels, result.length, record)


def convert_file(
    pipeline: Pipeline, source: Path, target: Path, pitch: PitchTrack | None = None, overwrite: bool = False
) -> None:
    host, voice, draft = pipeline.host, pipeline.voice, pipeline.draft
    format_of(target)
    record, stream = claim_output(target, "convert", source, voice.origins, overwrite), open_stream(host, source)
    form, guides = check_format_holds(pipeline, stream, target), (pitch and pitch.f0.tobytes(), draft and draft.key)
    with scratch_for(
        host, stream, target, short_digest(file_stamp(source), voice.key, pipeline.settings, *guides)
    ) as scratch:
        result = convert_analysed(Analysis(pipeline, stream, scratch, source.name), form, pitch)
        write_conversion(target, result, record)
    host.notify(f"{source.name}: {result.remark}")
