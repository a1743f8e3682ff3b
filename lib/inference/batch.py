"""Converting hundreds of lines. A bad one is listed and the rest go on; what is already done is not done again."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import groupby
from pathlib import Path, PurePosixPath

import numpy as np

from ..audio.stream import SoundStream
from ..core.errors import BrokenPackage, MenuraError
from ..core.files import file_sha256, short_digest, sole_writer
from ..core.host import Host, Quiet
from ..core.precision import inferring
from ..core.progress import Progress, tracked
from ..features.pitch_track import PitchTrack
from ..voices.voice import Voice
from .analysis import Hearing
from .batch_lines import Finder, Line, find_anywhere, list_lines
from .batch_records import Ledger, summary, write_report
from .convert import UNGUIDED, StreamedConversion, convert_heard, listen, made_ready
from .files import file_rate, is_long, opened, scratch_for, write_result
from .pitch import choose_shift
from .scratch import IN_MEMORY
from .settings import BatchSettings, ConvertSettings

# Short lines wait until they add up to this, and are then encoded together.
_GATHERED_SECONDS = 150
_SAMPLED_LINES = 40
_STRAY_SEMITONES = 5
_SHORT_SECONDS = 0.3


def convert_batch(
    host: Host,
    voices: Callable[[str], Voice],
    location: Path,
    output: Path,
    settings: ConvertSettings,
    batch: BatchSettings,
    find: Finder = find_anywhere,
) -> list[Line]:
    """`location` is a folder or a table. `voices` gives the voice of a table's name, and for '' the job's own."""
    lines = list_lines(location, output, f".{batch.format}", find)
    with nullcontext() if batch.dry_run else sole_writer(output):
        ledger, progress = Ledger(output), Progress(host, "Converting")
        if not batch.dry_run:
            ledger.compact()

        def advance() -> None:
            done = sum(line.status != "new" for line in lines)
            progress.update(done / len(lines), f"{done} of {len(lines)} files")

        try:
            for name, own in groupby(sorted(lines, key=_voice_of), _voice_of):
                waiting = [line for line in own if line.status == "new"]
                with _failing(*waiting):
                    job = _Job(host, voices(name), settings, output, ledger, advance)
                for group in _shift_groups([line for line in waiting if line.status == "new"], batch.shift_per):
                    job.run(group, batch)
        finally:
            if not batch.dry_run:
                write_report(host, output, lines)
    host.notify(summary(lines, batch.dry_run))
    return lines


def _voice_of(line: Line) -> str:
    return line.voice


def _shift_groups(lines: Sequence[Line], shift_per: str) -> list[list[Line]]:
    groups: dict[object, list[Line]] = {}
    for line in lines:
        groups.setdefault((line.shift, shift_per == "folder" and PurePosixPath(line.name).parent), []).append(line)
    return list(groups.values())


@contextmanager
def _failing(*lines: Line) -> Iterator[None]:
    try:
        yield
    except BrokenPackage:
        raise
    except (MenuraError, OSError) as error:
        for line in lines:
            line.fail(error)


class _Job:
    """The lines of one voice."""

    def __init__(
        self,
        host: Host,
        voice: Voice,
        settings: ConvertSettings,
        output: Path,
        ledger: Ledger,
        advance: Callable[[], None],
    ) -> None:
        self._host, self._quiet, self._output, self._ledger, self._advance = host, Quiet(host), output, ledger, advance
        self._voice, self._settings = made_ready(host, voice, settings, UNGUIDED)
        self._identity = short_digest(self._voice.digest(), replace(self._settings, speaker=settings.speaker))

    def run(self, lines: Sequence[Line], batch: BatchSettings) -> None:
        """Lines that share one shift."""
        keys, is_dry = dict[str, str](), batch.dry_run
        for line in lines:
            self._host.check_cancelled()
            with _failing(line):
                if not line.source.is_file():
                    raise MenuraError(f"There is no file {line.name}. Check the path.")
                keys[line.output] = short_digest(file_sha256(line.source), self._identity, line.shift, batch.shift_per)
        lines = [line for line in lines if line.status == "new"]
        earlier = {line.output: entry for line in lines if (entry := self._ledger.entries.get(line.output))}
        same = {output: entry for output, entry in earlier.items() if entry["key"] == keys[output]}
        shift = self._shift(lines, [entry["shift"] for entry in same.values()], is_dry)
        for line in lines:
            entry, path, line.shift = same.get(line.output), self._output / line.output, shift
            if entry and entry["shift"] == shift and path.is_file() and path.stat().st_size == entry["bytes"]:
                line.status, line.seconds, line.problems = "unchanged", entry["seconds"], entry["problems"]
        new = [line for line in lines if line.status == "new"]
        if is_dry:
            for line in tracked(self._host, "Checking", new):
                self._open(line)
        elif new:
            self._convert_all(new, keys, replace(self._settings, shift=shift or 0.0, auto_shift="off"))

    def _shift(self, lines: Sequence[Line], kept: Sequence[float], is_dry: bool) -> float | None:
        """An automatic one stands while most of the lines are unchanged, so an edit redoes one line."""
        if not lines or lines[0].shift is not None:
            return lines[0].shift if lines else None
        if 2 * len(kept) > len(lines):
            return Counter(kept).most_common(1)[0][0]
        settings, tracks = self._settings, [np.zeros(1, np.float32)]
        is_measured = not settings.shift and settings.auto_shift != "off" and self._voice.info.pitch_range
        if is_measured and is_dry:
            return None
        for line in (
            tracked(self._host, "Finding the shift", lines[:: len(lines) // _SAMPLED_LINES + 1]) if is_measured else ()
        ):
            if stream := self._open(line):
                with inferring():
                    hearing = listen(
                        self._quiet,
                        self._voice,
                        stream.beginning(_GATHERED_SECONDS // 2),
                        settings,
                        IN_MEMORY,
                        line.name,
                    )
                    tracks += [hearing.track(hearing.pitch()).f0, tracks[0]]
        shift, remark = choose_shift(self._voice, PitchTrack(np.concatenate(tracks)), settings)
        self._host.notify(f"{len(lines)} lines in the voice '{self._voice.info.name}': {remark}")
        return round(shift, 3)

    def _open(self, line: Line) -> SoundStream | None:
        with _failing(line):
            stream = opened(self._quiet, line.source)
            file_rate(self._voice, stream, self._settings, Path(line.output))
            line.seconds = stream.length / stream.rate
            return stream
        return None

    def _convert_all(self, lines: Sequence[Line], keys: dict[str, str], settings: ConvertSettings) -> None:
        gathered: list[tuple[Line, Hearing]] = []
        for number, line in enumerate(lines, 1):
            self._advance()
            if (stream := self._open(line)) and is_long(stream):
                job = short_digest(keys[line.output], settings.shift)
                with scratch_for(self._host, stream, self._output / line.output, job) as scratch:
                    hearing = listen(self._host, self._voice, stream, settings, scratch, line.name)
                    self._finish(self._host, line, hearing, keys[line.output], settings)
            elif stream:
                gathered.append((line, listen(self._quiet, self._voice, stream, settings, IN_MEMORY, line.name)))
            if gathered and (number == len(lines) or sum(one.seconds or 0 for one, _ in gathered) >= _GATHERED_SECONDS):
                with inferring():
                    Hearing.encode_together([hearing for _, hearing in gathered])
                for waiting, hearing in gathered:
                    self._finish(self._quiet, waiting, hearing, keys[waiting.output], settings)
                    self._advance()
                gathered = []

    def _finish(self, host: Host, line: Line, hearing: Hearing, key: str, settings: ConvertSettings) -> None:
        path = self._output / line.output
        rate = file_rate(self._voice, hearing.source.stream, settings, path)
        result = convert_heard(host, self._voice, hearing, settings, line.name, rate)
        with _failing(line):
            write_result(path, result, hearing.source.stream.channels)
            line.status, line.problems = "converted", self._doubts(line, result)
            facts = {"shift": line.shift, "seconds": line.seconds, "problems": line.problems}
            self._ledger.add(line.output, key=key, bytes=path.stat().st_size, **facts)

    def _doubts(self, line: Line, result: StreamedConversion) -> list[str]:
        f0, doubts = result.pitch.f0, []
        usual = self._voice.pitch_range_of(self._voice.speaker_index(self._settings.speaker))
        if result.is_silent:
            return ["It is silent."]
        if self._voice.info.inputs.tracker and not f0.any():
            doubts.append("No pitch was found, as in a whisper or a noise.")
        elif usual and f0.any():
            median = float(np.median(f0[f0 > 0])) * 2 ** (result.shift / 12)
            outside = 12 * max(math.log2(median / usual.high), math.log2(usual.low / median))
            if outside > _STRAY_SEMITONES:
                doubts.append(f"Its pitch, {median:.0f} Hz, is {outside:.0f} semitones outside the voice's range.")
        if (line.seconds or 0) < _SHORT_SECONDS:
            doubts.append("It is very short, so the voice has little to go by.")
        return doubts
