"""Converting the lines of a batch, and writing each to its file."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...audio.like import Like
from ...core.files import short_digest
from ...core.host import Host, Quiet
from ...pipeline.analysis import extract_together
from ...pipeline.convert import Conversion, convert_scene
from ...pipeline.scene import REVISION, Cast, Role, Scene
from ...pipeline.scratch import IN_MEMORY, Scratch
from ...pipeline.stages import Pipeline
from ...scene.timeline import NoVoice
from ...voices.voice import Voice
from ..convert import is_long, scratch_for, write_conversion
from ..finish import at_target_loudness
from .lines import Line, failing
from .records import Records
from .request import SAME_FORMAT, BatchRequest
from .sources import Opened, Sources

# Short lines wait until they add up to this, and are then encoded together.
_GATHERED_SECONDS = 150
_STRAY_SEMITONES = 5
_SHORT_SECONDS = 0.3


class _Analysed(NamedTuple):
    line: Line
    like: Like
    scene: Scene


class Converter:
    """`advance` is told of so many more lines that are dealt with. `remarks` has what was said of the results' files,
    each with their names."""

    def __init__(
        self, host: Host, request: BatchRequest, records: Records, sources: Sources, advance: Callable[[int], None]
    ) -> None:
        self._host, self._request, self._records, self._sources = host, request, records, sources
        self._advance = advance
        self.remarks: defaultdict[str, list[str]] = defaultdict(list)

    def convert(self, voice: Voice, lines: Sequence[Line]) -> None:
        """Lines that have one shift. Only a long one shows its own progress."""
        if not lines:
            return
        shift = lines[0].shift or 0.0
        quiet_cast = self._cast(Quiet(self._host), voice, shift)
        gathered: list[_Analysed] = []
        for line in lines:
            self._advance(0)
            if (opened := self._sources.open(quiet_cast, line)) is None:
                self._advance(1)
            elif is_long(opened.stream):
                job = short_digest(line.key, shift, REVISION)
                with scratch_for(self._host, opened.stream, opened.like.target, job) as scratch:
                    if analysed := self._analysed(line, opened, self._cast(self._host, voice, shift), scratch):
                        self._write(analysed, _converted(analysed))
                        self._advance(1)
            elif analysed := self._analysed(line, opened, quiet_cast, IN_MEMORY):
                gathered.append(analysed)
            if sum(one.line.seconds or 0 for one in gathered) >= _GATHERED_SECONDS:
                self._convert_together(gathered)
                gathered = []
        if gathered:
            self._convert_together(gathered)

    def _cast(self, host: Host, voice: Voice, shift: float) -> Cast:
        """A table's shift is passed over for a voice that takes no pitch."""
        settings = self._request.conversion
        if voice.info.inputs.tracker:
            settings = replace(settings, shift=shift, auto_shift="off")
        return Cast((Role(Pipeline(host, voice, settings)),), self._request.scene)

    def _analysed(self, line: Line, opened: Opened, cast: Cast, scratch: Scratch) -> _Analysed | None:
        try:
            return _Analysed(line, opened.like, Scene(cast, opened.stream, scratch, line.name))
        except NoVoice as error:
            line.fail(error)
            self._advance(1)
            return None

    def _convert_together(self, gathered: Sequence[_Analysed]) -> None:
        """Each line is written while the next is converted."""
        extract_together([part.analysis for analysed in gathered for part in analysed.scene.parts])
        with ThreadPoolExecutor(1, "menura-batch") as writer:
            writing: Future[None] | None = None
            for analysed in gathered:
                result = _converted(analysed)
                self._wait_for(writing)
                writing = writer.submit(self._write, analysed, result)
            self._wait_for(writing)

    def _wait_for(self, writing: Future[None] | None) -> None:
        if writing:
            writing.result()
            self._advance(1)

    def _write(self, analysed: _Analysed, result: Conversion) -> None:
        line, like, scene = analysed
        with failing(line):
            problems = [*scene.stream.damage, *_doubts(line, scene.cast.roles[0].pipeline, result)]
            problems += result.scene.sentences() if result.scene else []
            result = at_target_loudness(result, self._request.loudness, problems.append)
            remarks = write_conversion(like, result, self._records.recording(line, problems))
            if self._request.batch.format == SAME_FORMAT and like.target.suffix.lower() != line.source.suffix.lower():
                remarks.append(f"It is a .wav, since Menura writes no {line.source.suffix or 'such file'}.")
            for remark in remarks:
                self.remarks[remark].append(line.output)
            line.status, line.problems = "converted", problems


def _converted(analysed: _Analysed) -> Conversion:
    return convert_scene(analysed.scene, analysed.like.form)


def _doubts(line: Line, pipeline: Pipeline, result: Conversion) -> list[str]:
    f0, doubts = result.pitch.f0, []
    usual = pipeline.pitch_range
    if result.is_silent:
        return ["It is silent."]
    if pipeline.inputs.tracker and not f0.any():
        doubts.append("No pitch was found, as in a whisper or a noise.")
    elif usual and f0.any():
        median = float(np.median(f0[f0 > 0])) * 2 ** (result.shift / 12)
        outside = 12 * max(math.log2(median / usual.high), math.log2(usual.low / median))
        if outside > _STRAY_SEMITONES:
            doubts.append(f"Its pitch, {median:.0f} Hz, is {outside:.0f} semitones outside the voice's range.")
    if (line.seconds or 0) < _SHORT_SECONDS:
        doubts.append("It is very short, so the voice has little to go by.")
    return doubts
