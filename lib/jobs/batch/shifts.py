"""The automatic pitch shifts of a batch: one for each speaker, so that their lines agree."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...core.devices import inferring
from ...core.host import Host
from ...core.progress import Item, tracked
from ...core.settings import AUTO
from ...features.pitch_edits import is_singing, steady_share
from ...features.pitch_track import PitchTrack
from ...features.speaker import SpeakerEncoder, missing_speaker_encoder
from ...features.streams import ANALYSIS_RATE
from ...pipeline.scene import Cast, Scene
from ...pipeline.scratch import IN_MEMORY
from ...scene.timeline import NoVoice
from .lines import Line, by_shift
from .sources import Sources
from .speakers import Voiceprint, speakers_of

_SAMPLED_LINES = 40
_MEASURED_SECONDS = 75
_EMBEDDED_SAMPLES = 6 * ANALYSIS_RATE
_LEVEL_SPEECH_FRACTION = 0.45


class _Measured(NamedTuple):
    """`f0` and `power` are for each frame, and the `embedding` is the speaker's."""

    line: Line
    f0: np.ndarray
    power: np.ndarray
    embedding: np.ndarray | None


def _some(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: len(items) // _SAMPLED_LINES + 1]


def _joined(measured: Sequence[_Measured]) -> tuple[np.ndarray, np.ndarray]:
    """The pitch and the power of some of the lines, with a gap after each."""
    some = _some([one for one in measured if one.f0.any()] or measured)
    f0 = np.concatenate([np.pad(one.f0, (0, 1)) for one in some])
    return f0, np.concatenate([np.pad(one.power, (0, 1)) for one in some])


class Shifts:
    """For the one voice of the `cast`."""

    def __init__(self, host: Host, cast: Cast, sources: Sources, shift_per: str) -> None:
        self._host, self._cast, self._sources, self._shift_per = host, cast, sources, shift_per
        self._pipeline = cast.roles[0].pipeline
        self._voice, self._settings = self._pipeline.voice, self._pipeline.settings

    def choose(self, lines: list[Line]) -> None:
        """For those of the lines that have none yet. A line whose shift moves becomes new again."""
        new, settings = [line for line in lines if line.shift is None], self._settings
        if not new:
            return
        can_choose = self._voice.info.pitch_range and self._voice.info.inputs.tracker
        if settings.shift or settings.auto_shift == "off" or not can_choose:
            self._give_shift(new, *self._pipeline.choose_shift(PitchTrack(np.zeros(1, np.float32))))
            return
        # The shifts stand while most lines are unchanged, so that an edit redoes one line. Some of those others then
        # only show which speaker has which shift.
        stands, kept = 2 * len(new) < len(lines), by_shift([line for line in lines if line.shift is not None])
        measured = self._measure([*new, *(line for group in kept for line in _some(group))] if stands else lines)
        for speaker in self._speakers(measured):
            group = [one.line for one in speaker]
            if stands and (known := Counter(line.shift for line in group if line.shift is not None)):
                for line in group:
                    line.shift = known.most_common(1)[0][0] if line.shift is None else line.shift
            else:
                f0, power = _joined(speaker)
                self._give_shift(group, *self._pipeline.choose_shift(PitchTrack(f0), power))

    def _give_shift(self, lines: Sequence[Line], shift: float, remark: str) -> None:
        count = f"{len(lines)} {'lines' if len(lines) > 1 else 'line'}, such as {lines[0].name},"
        self._host.notify(f"{count} in the voice '{self._voice.info.name}': {remark}")
        for line in lines:
            if line.shift != round(shift, 3):
                line.status, line.shift, line.problems = "new", round(shift, 3), []

    def _measure(self, lines: Sequence[Line]) -> list[_Measured]:
        """With a shift for each folder, a sample of its lines is enough."""
        is_sampled = self._shift_per == "folder"
        missing = None if is_sampled or len(lines) < 2 else missing_speaker_encoder(self._host)
        if missing:
            self._host.notify(f"The lines' speakers are told apart by their pitch alone. {missing}")
        encoder = None if is_sampled or missing or len(lines) < 2 else SpeakerEncoder(self._host)
        wanted, found, silent = set(map(id, _some(lines) if is_sampled else lines)), [], np.zeros(1, np.float32)
        power: np.ndarray
        for line in tracked(self._host, "Finding the shift", lines):
            f0, power, embedding = silent, silent, None
            if id(line) in wanted and (opened := self._sources.open(self._cast, line, keep=True)):
                # The rest of a long line may have a voice.
                with inferring(), suppress(NoVoice):
                    start = opened.stream.beginning(_MEASURED_SECONDS)
                    analysis = Scene(self._cast, start, IN_MEMORY, line.name).parts[0].analysis
                    length = min(analysis.source.length, _EMBEDDED_SAMPLES)
                    # Copies, since a small tensor that is kept pins far more of the heap than it holds.
                    f0, power = analysis.pitch()[analysis.own].numpy().copy(), analysis.power[analysis.own]
                    embedding = encoder(analysis.source.read(0, length)).numpy().copy() if encoder else None
            if line.status != "failed":
                found.append(_Measured(line, f0, power, embedding))
        return found

    def _speakers(self, measured: list[_Measured]) -> list[list[_Measured]]:
        if self._shift_per == "folder":
            return [measured] if measured else []
        groups: dict[int, list[_Measured]] = {}
        prints = [Voiceprint.of(one.f0, one.embedding) for one in measured]
        for one, number in zip(measured, speakers_of(prints), strict=True):
            groups.setdefault(number, []).append(one)
        return [part for group in groups.values() for part in self._sung_apart(group)]

    def _sung_apart(self, measured: list[_Measured]) -> list[list[_Measured]]:
        """What a speaker sings must keep its key, whatever suits their speech."""
        if self._settings.auto_shift != AUTO or is_singing(*_joined(measured)):
            return [measured]
        # In the voice of an actor who often holds a pitch, that proves nothing.
        is_sung = [is_singing(one.f0, one.power, among_speech=True) for one in measured]
        spoken = [one for one, sung in zip(measured, is_sung, strict=True) if not sung]
        if not spoken or len(spoken) == len(measured) or steady_share(*_joined(spoken)) > _LEVEL_SPEECH_FRACTION:
            return [measured]
        return [spoken, list(compress(measured, is_sung))]
