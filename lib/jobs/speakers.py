"""Find Speakers: who speaks when, as a timeline to correct, with a sample of each person."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..audio.level import limit_peak
from ..audio.sound import Sound
from ..audio.stream import SoundStream, excerpt
from ..audio.write import write_sound
from ..core.errors import MenuraError
from ..core.files import write_bytes
from ..core.host import Host
from ..core.progress import Progress
from ..core.results import Ledger, job_of
from ..pipeline.report import people_of, who_speaks
from ..pipeline.source import check_convertible
from ..scene.speakers import Speakers
from ..scene.timeline import Scan, spans_of
from ..scene.turns import Timeline
from .convert import open_stream
from .outputs import claim_output, of_track


@dataclass(frozen=True)
class FoundSpeakers:
    """`people` has each one's `name` and `seconds`, and the start and end of their `sample`. `spans` are the
    timeline with its music, noise and overlaps, for drawing."""

    timeline: Timeline
    people: list[dict[str, Any]]
    spans: list[tuple[float, float, str]]


def _find_speakers(
    host: Host, stream: SoundStream, label: str, folder: Path | None = None, given: Timeline | None = None
) -> FoundSpeakers:
    """A `given` timeline is checked against the sound, and takes the place of listening for people."""
    check_convertible(stream, label)
    scan = Scan.of_stream(host, stream, given is None, folder, Progress(host, "Finding who speaks").part(0, 1))
    if given is None:
        scan.check_has_voice(label)
    else:
        given = given.of_recording(label)
    speakers = Speakers.of(host, scan, given)
    people = people_of(speakers)
    host.notify(who_speaks(people))
    timeline = speakers.timeline() if given is None else given
    return FoundSpeakers(timeline, people, spans_of(speakers.merged_labels(), speakers.names))


def speakers_in_sound(
    host: Host, sound: Sound, label: str = "The audio", given: Timeline | None = None
) -> FoundSpeakers:
    sound.check(label)
    return _find_speakers(host, SoundStream.of(sound), label, given=given)


def speakers_in_file(host: Host, source: Path, track: int | None = None) -> FoundSpeakers:
    return _find_speakers(host, open_stream(host, source, track=track), source.name)


def sample_of(host: Host, stream: SoundStream, person: dict[str, Any]) -> Sound:
    sound = excerpt(stream.replay(lambda _: host.check_cancelled()), *person["sample"])
    return Sound(limit_peak(sound.mono())[None], sound.rate)


def speakers_to_file(host: Host, source: Path, target: Path, overwrite: bool, track: int | None = None) -> list[Path]:
    """The table, and beside it NAME-A.wav and so on. The samples of people whom it found last time go."""
    if target.suffix.lower() != ".csv":
        raise MenuraError(f"The timeline is written as CSV, so it cannot be named {target.name}. End it in .csv.")
    kind = of_track("speakers", track)
    record = claim_output(target, kind, source, (), overwrite)
    stream = open_stream(host, source, track=track, folder=target.parent)
    found = _find_speakers(host, stream, source.name, target.parent)
    samples = {target.with_name(f"{target.stem}-{person['name']}.wav"): person for person in found.people}
    records = [claim_output(path, kind, source, (), overwrite) for path in samples]
    ledger, job = Ledger(target.parent), job_of(kind, target.parent, source)
    for name in ledger.entries:
        if re.fullmatch(rf"{re.escape(target.stem)}-[A-Z]+\.wav", name) and not ledger.objection(name, [job]):
            (target.parent / name).unlink(missing_ok=True)
    write_bytes(target, found.timeline.encode(), record)
    for (path, person), sample_record in zip(samples.items(), records, strict=True):
        write_sound(path, sample_of(host, stream, person), sample_record)
    return [target, *samples]
