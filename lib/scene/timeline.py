"""A recording's time, labelled as speech by person A, B and so on, overlap, music, noise or quiet."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..audio.filters import high_passed
from ..audio.stream import Signal, SoundStream, Spool, resampled
from ..core.errors import MenuraError
from ..core.host import Host
from ..core.progress import Advance, format_clock, format_duration
from .channels import VoiceChannels
from .diarization import Labels
from .embedding import SpeakerEmbedder
from .frames import RATE, SCORE_RATE, Flags, Scores, moving_mean, runs, widened
from .segments import MIX, Segments

# A label is a person's number, or one of these.
QUIET, OVERLAP, MUSIC, NOISE, UNKNOWN = -1, -2, -3, -4, -5
MONO = np.ones(1, np.float32)
_NAMES = {QUIET: "quiet", OVERLAP: "overlap", MUSIC: "music", NOISE: "noise", UNKNOWN: "unknown"}
# Shorter sounds may be breaths, laughs or the ends of words.
_LEAST_BACKGROUND_FRAMES = SCORE_RATE
_VOICE_MARGIN_FRAMES = 4
# Relative to the voice's power.
_FAINTEST_MUSIC = 10 ** (-35 / 10)
_FAINTEST_NOISE = 10 ** (-18 / 10)
# A sound that is not music must also rise this far over the noise floor.
_OVER_FLOOR = 10 ** (8 / 10)
# Relative to full scale, in a recording without a voice.
_FAINTEST_ALONE = 10 ** (-60 / 10)
_MAYBE_MUSIC = 0.25
_SURELY_MUSIC = 0.6
_SAMPLE_FRAMES = 8 * SCORE_RATE
_LISTED = 6
# Of the time that the scene network takes.
_EMBEDDING_STEPS = 2


class NoVoice(MenuraError):
    def __init__(self, label: str, cure: str) -> None:
        name = label.replace("The audio", "the audio")
        super().__init__(f"No speech or singing was found in {name}, so nothing was changed. {cure}")


@dataclass(frozen=True)
class Scan:
    """What the networks found in one recording. `scores` are of its mix. `tracks` has those of each channel that has
    its own people, or else the mix's under MIX. It has `segments` if speakers are to be told apart."""

    scores: Scores
    tracks: dict[int, Scores]
    segments: Segments | None

    @classmethod
    def of(
        cls, host: Host, mix: Signal, tracks: Mapping[int, Signal], embedder: SpeakerEmbedder | None, advance: Advance
    ) -> "Scan":
        """All are mono at 16 kHz, without rumble. `tracks` is empty unless the channels part people."""
        signals = {MIX: mix, **tracks}
        heard = dict(tracks) or signals
        steps = len(signals) + (_EMBEDDING_STEPS * len(heard) if embedder else 0)
        scores = {
            channel: Scores.of(host, audio, _part(advance, done, 1, steps))
            for done, (channel, audio) in enumerate(signals.items())
        }
        found = []
        if embedder:
            for number, (channel, audio) in enumerate(heard.items()):
                part = _part(advance, len(signals) + _EMBEDDING_STEPS * number, _EMBEDDING_STEPS, steps)
                found.append(Segments.of(embedder, audio, scores[channel], part, channel))
        return cls(
            scores[MIX], {channel: scores[channel] for channel in heard}, Segments.joined(found) if found else None
        )

    @classmethod
    def of_stream(
        cls, host: Host, stream: SoundStream, by_speaker: bool, folder: Path | None, advance: Advance
    ) -> "Scan":
        """Of the channels that hold its voice. What is long is kept in `folder` meanwhile."""
        embedder = SpeakerEmbedder(host) if by_speaker else None
        channels = VoiceChannels.of(host, stream, folder, _part(advance, 0, 1, 4))
        with ExitStack() as spools:
            mix = spools.enter_context(_analysis_audio(channels.voiced, folder, _part(advance, 1, 1, 4)))
            tracks = {
                channel: spools.enter_context(_analysis_audio(own.voiced, folder, lambda _: advance(1 / 2)))
                for channel, own in channels.parted.items()
            }
            return cls.of(host, mix, tracks, embedder, _part(advance, 2, 2, 4))

    @classmethod
    def of_mix(cls, host: Host, stream: SoundStream, folder: Path | None, advance: Advance) -> "Scan":
        with _analysis_audio(stream, folder, _part(advance, 0, 1, 5)) as audio:
            return cls.of(host, audio, {}, None, _part(advance, 1, 4, 5))

    def check_has_voice(self, label: str) -> None:
        if not (self.segments and len(self.segments.spans)):
            raise NoVoice(label, "Give another recording.")


def _part(advance: Advance, first: int, steps: int, total: int) -> Advance:
    return lambda done: advance((first + steps * done) / total)


def _analysis_audio(stream: SoundStream, folder: Path | None, advance: Advance) -> Spool:
    length = round(stream.length * RATE / stream.rate)
    with Spool(folder, resampled(stream.centred_mono(advance), stream.rate, RATE, length)) as mono:
        return Spool(folder, high_passed(mono, RATE))


def everyone_as_one(scores: Scores) -> Labels:
    """Labels in which every voice is person 0."""
    return np.where(scores.voice, 0, background(scores))


def background(scores: Scores) -> Labels:
    """Labels for what is no voice. The voice is left QUIET."""
    labels, voice, power = np.full(len(scores), QUIET), scores.voice, moving_mean(scores.power, 10)
    level = power[voice].mean() if voice.any() else 0.0
    floor = np.quantile(power[widened(voice, SCORE_RATE // 2)], 0.03) if voice.any() else 0.0
    faintest = 0.0 if level else _FAINTEST_ALONE
    is_music = (scores.music > 0.5) & (power > max(level * _FAINTEST_MUSIC, faintest))
    is_loud = power > max(level * _FAINTEST_NOISE, floor * _OVER_FLOOR, faintest)
    for run in runs(~widened(voice, _VOICE_MARGIN_FRAMES)):
        # Not by the ends alone, where the voice's own echo is.
        sounding = (is_music | is_loud)[run][_VOICE_MARGIN_FRAMES * 3 : -_VOICE_MARGIN_FRAMES]
        if run.stop - run.start >= _LEAST_BACKGROUND_FRAMES and sounding.sum() >= SCORE_RATE // 2:
            labels[run] = MUSIC if 2 * is_music[run].sum() > sounding.sum() else NOISE
    return labels


def lasting(flags: Flags, seconds: float) -> Flags:
    """Without the runs that are shorter."""
    found = np.zeros(len(flags), bool)
    for run in runs(flags):
        found[run] = run.stop - run.start >= seconds * SCORE_RATE
    return found


def bridged(flags: Flags, seconds: float) -> Flags:
    """With the shorter gaps between its runs filled."""
    inside = np.maximum.accumulate(flags) & np.maximum.accumulate(flags[::-1])[::-1]
    return inside & ~lasting(~flags, seconds)


def music_under_voice(scores: Scores) -> Flags:
    """Its quieter bars are masked by the voice, so a sure stretch extends to the doubtful ones and a second beyond."""
    found = lasting(bridged((scores.music > _SURELY_MUSIC) & scores.voice, 1), 1.5)
    for run in runs(scores.music > _MAYBE_MUSIC):
        found[run] = found[run].any()
    return widened(found, SCORE_RATE) & bridged(scores.voice, 1)


def turns_of(labels: Labels, wanted: Flags, reach: float) -> Flags:
    """The `wanted` frames, and the quiet within `reach` seconds that is nearer to them than to any other sound."""
    sounding, frames = np.flatnonzero((labels != QUIET) | wanted), np.arange(len(labels))
    if not len(sounding):
        return wanted
    nearest = sounding[np.rint(np.interp(frames, sounding, np.arange(len(sounding)))).astype(int)]
    return wanted[nearest] & (np.abs(nearest - frames) <= reach * SCORE_RATE)


def name_of(label: int, people: Sequence[str]) -> str:
    return _NAMES.get(label) or people[label]


def spans_of(labels: Labels, people: Sequence[str] = "A") -> list[tuple[float, float, str]]:
    """Starts and ends in seconds, with their names. A person's short pauses are theirs; other quiet is left out."""
    spans: list[tuple[float, float, str]] = []
    for start, stop in pairwise(np.flatnonzero(np.diff(labels, prepend=-99, append=-99)).tolist()):
        if labels[start] != QUIET:
            name = name_of(labels[start], people)
            joins = spans and spans[-1][2] == name and start / SCORE_RATE - spans[-1][1] < 1
            spans.append((spans.pop()[0] if joins else start / SCORE_RATE, stop / SCORE_RATE, name))
    return spans


def times_of(flags: Flags, offset: float = 0.0) -> list[tuple[float, float]]:
    return [(offset + run.start / SCORE_RATE, offset + run.stop / SCORE_RATE) for run in runs(flags)]


def quote_times(times: Sequence[tuple[float, float]], whole_list: str | None = None) -> str:
    """All of them, unless the `whole_list` is in a place that can be named."""
    spans = [f"{format_clock(start)} to {format_clock(stop)}" for start, stop in times]
    if whole_list is None or len(spans) <= _LISTED:
        return ", ".join(spans)
    total = format_duration(sum(stop - start for start, stop in times))
    return f"{', '.join(spans[:_LISTED])} and {len(spans) - _LISTED} more ({total} in all; {whole_list} lists them)"


def sample_span(labels: Labels, person: int) -> tuple[float, float]:
    """The start of their longest turn, in seconds. It is empty if they do not speak."""
    turns = runs(bridged(labels == person, 1) & np.isin(labels, (person, QUIET)))
    run = max(turns, key=lambda run: run.stop - run.start, default=slice(0, 0))
    return run.start / SCORE_RATE, min(run.stop, run.start + _SAMPLE_FRAMES) / SCORE_RATE
