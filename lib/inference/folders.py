"""Converting a file, or every file of a folder tree."""

import functools
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path

from ..audio.read import read_blocks
from ..audio.stream import SoundStream
from ..audio.write import check_writable_format, write_blocks
from ..core.errors import MenuraError
from ..core.files import file_stamp, short_digest
from ..core.host import Host
from ..core.paths import files_under
from ..core.progress import Progress
from ..dataset.transcripts import is_transcripts
from ..voices.voice import Voice
from .convert import check_convertible, convert_stream
from .scratch import IN_MEMORY, Scratch, scratch_on_disk
from .settings import ConvertSettings

_LONGEST_IN_MEMORY_SECONDS = 120


def convert_file(host: Host, voice: Voice, source: Path, target: Path, settings: ConvertSettings) -> None:
    check_writable_format(target)
    if target.resolve() == source.resolve():
        raise MenuraError(f"The result would replace {source}. Give the output another name.")
    _convert(host, voice, source, _opened(host, source), source.name, target, settings)


def convert_folder(host: Host, voice: Voice, source: Path, target: Path, settings: ConvertSettings) -> None:
    """Mirror the tree as WAV files. An unreadable file does not stop the others, but fails the job at the end."""
    if source.resolve().is_relative_to(target.resolve()):
        raise MenuraError(f"The results could replace the recordings in {source}. Give a new output folder.")
    found = files_under(source, skip=lambda path: path.resolve() == target.resolve() or is_transcripts(path.name))
    names = [path.relative_to(source) for path in found]
    if not names:
        raise MenuraError(f"There are no files in {source}. Put the audio to convert in it.")
    uses = Counter(str(name.with_suffix("")).casefold() for name in names)
    failed = []
    for name in names:
        # a.wav beside a.mp3 gives a.wav.wav and a.mp3.wav.
        stem = name.name if uses[str(name.with_suffix("")).casefold()] > 1 else name.stem
        try:
            stream = _opened(host, source / name)
        except MenuraError as error:
            host.notify(str(error))
            failed.append(str(name))
            continue
        _convert(host, voice, source / name, stream, str(name), target / name.parent / f"{stem}.wav", settings)
    if failed:
        raise MenuraError(
            f"{len(failed)} of {len(names)} files could not be converted, such as {failed[0]}. "
            "The reasons are above; the others are done."
        )


def _opened(host: Host, path: Path) -> SoundStream:
    progress = Progress(host, "Checking")
    stream = SoundStream.survey(functools.partial(read_blocks, path), lambda share: progress.update(share, path.name))
    check_convertible(stream, path.name)
    return stream


def _convert(
    host: Host, voice: Voice, source: Path, stream: SoundStream, label: str, target: Path, settings: ConvertSettings
) -> None:
    place: AbstractContextManager[Scratch] = nullcontext(IN_MEMORY)
    if stream.length > _LONGEST_IN_MEMORY_SECONDS * stream.rate:
        # Beside the result, because a temporary folder may be small, or in memory, or cleared on a restart.
        folder = target.with_name(f".menura-{short_digest(target.name)[:8]}")
        job = short_digest(file_stamp(source), voice.key, asdict(settings))
        if (folder / job).is_dir():
            host.notify(f"{label}: going on from where its conversion stopped.")
        place = scratch_on_disk(folder, job)
    with place as scratch:
        result = convert_stream(host, voice, stream, settings, scratch, label)
        write_blocks(target, result.blocks(), result.rate, stream.channels, result.length)
    host.notify(f"{label}: {result.remark}")
