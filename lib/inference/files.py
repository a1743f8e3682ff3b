"""Converting from file to file, in bounded memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from ..audio.read import read_stream
from ..audio.stream import SoundStream
from ..audio.write import format_of, write_blocks
from ..core.errors import MenuraError
from ..core.files import Record, file_stamp, short_digest
from ..core.host import Host
from ..core.progress import Progress
from ..core.results import claim, job_of
from ..voices.voice import Voice
from .convert import UNGUIDED, Guides, StreamedConversion, convert_heard, listen, made_ready, result_rate
from .scratch import IN_MEMORY, Scratch, scratch_on_disk
from .settings import ConvertSettings
from .source import check_convertible

_LONGEST_IN_MEMORY_SECONDS = 120


def opened(host: Host, path: Path) -> SoundStream:
    """Read through once, so that damage shows before any work."""
    progress = Progress(host, "Checking")
    stream = read_stream(path, lambda share: progress.update(share, path.name))
    check_convertible(stream, path.name)
    return stream


def heard(host: Host, path: Path) -> SoundStream:
    """As opened, for a job on that one file."""
    stream = opened(host, path)
    for damage in stream.damage:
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


def file_rate(voice: Voice, stream: SoundStream, settings: ConvertSettings, target: Path) -> int:
    """Ask before the work: a rate that the user chose is refused if the file cannot hold it."""
    form = format_of(target)
    rate = result_rate(voice, stream.rate, settings, form)
    form.check_holds(rate, 1, "Set 'output_rate' to auto, or write a .wav.")
    return rate


def write_result(target: Path, result: StreamedConversion, channels: int, record: Record) -> None:
    channels = format_of(target).nearest_channels(channels)
    write_blocks(target, result.blocks(), result.rate, channels, result.length, record)


def claim_output(target: Path, kind: str, source: Path | str, models: Sequence[Path | str], overwrite: bool) -> Record:
    """For what the `models` make of one `source`, which is a file or a text."""
    if isinstance(source, Path) and target.exists() and source.exists() and target.samefile(source):
        raise MenuraError(f"The result would replace {source}. Give the output another name.")
    return claim(target, job_of(kind, target.parent, source, *models), overwrite)


def convert_file(
    host: Host,
    voice: Voice,
    source: Path,
    target: Path,
    settings: ConvertSettings,
    guides: Guides = UNGUIDED,
    overwrite: bool = False,
) -> None:
    format_of(target)
    record = claim_output(target, "convert", source, voice.origins, overwrite)
    voice, settings = made_ready(host, voice, settings, guides)
    stream = heard(host, source)
    guided = guides.pitch.f0.tobytes() if guides.pitch else None, guides.draft and guides.draft.key
    rate = file_rate(voice, stream, settings, target)
    job = short_digest(file_stamp(source), voice.key, asdict(settings), *guided)
    with scratch_for(host, stream, target, job) as scratch:
        hearing = listen(host, voice, stream, settings, scratch, source.name)
        result = convert_heard(host, voice, hearing, settings, source.name, rate, guides)
        write_result(target, result, stream.channels, record)
    host.notify(f"{source.name}: {result.remark}")
