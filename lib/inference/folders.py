"""Converting a file, or every file of a folder tree."""

from collections import Counter
from pathlib import Path

from ..audio.read import read_sound
from ..audio.sound import Sound
from ..audio.write import check_writable_format, write_sound
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.paths import files_under
from ..dataset.transcripts import is_transcripts
from ..voices.voice import Voice
from .convert import check_convertible, convert
from .settings import ConvertSettings


def convert_file(host: Host, voice: Voice, source: Path, target: Path, settings: ConvertSettings) -> None:
    check_writable_format(target)
    if target.resolve() == source.resolve():
        raise MenuraError(f"The result would replace {source}. Give the output another name.")
    _convert(host, voice, read_sound(source), source.name, target, settings)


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
            sound = read_sound(source / name)
            check_convertible(sound, name.name)
        except MenuraError as error:
            host.notify(str(error))
            failed.append(str(name))
            continue
        _convert(host, voice, sound, str(name), target / name.parent / f"{stem}.wav", settings)
    if failed:
        raise MenuraError(
            f"{len(failed)} of {len(names)} files could not be converted, such as {failed[0]}. "
            "The reasons are above; the others are done."
        )


def _convert(host: Host, voice: Voice, sound: Sound, label: str, target: Path, settings: ConvertSettings) -> None:
    result = convert(host, voice, sound, settings, label)
    write_sound(target, result.sound)
    host.notify(f"{label}: {result.remark}")
