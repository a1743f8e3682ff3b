"""What a user is told of a converted scene: who speaks, what is unchanged, and where to listen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..audio.health import CLIPPED_FRACTION, clipped_share, clipping_stride
from ..audio.sound import FRAME_RATE, Samples
from ..audio.stream import regrouped
from ..core.progress import format_duration, ignore_progress
from ..scene import timeline
from ..scene.cleaning import SPARED, is_echoing, is_noisy
from ..scene.frames import SCORE_RATE, Flags, runs
from ..scene.music import frames_with_music, maybe_music, maybe_voice
from ..scene.speakers import Speakers
from ..scene.timeline import MUSIC, NOISE, bridged, lasting, quote_times, times_of
from .scene import Part, Scene

Times = list[tuple[float, float]]
NO_SEPARATOR = "Music under the voice is lost, since the separator could not be downloaded"
_MAYBE_MUSIC = "Faint or short music may lie under the voice, and is then lost (to keep it, use Separate and Mix)"
_MAYBE_VOICE = "A voice may lie under the music, and then stays as it is (to convert it, use Separate and Mix)"

_OVERLAP_CHANCE, _OVERLAP_SECONDS = 0.5, 0.2
# A short line gives the network too little to be sure of any moment, so its mean counts too.
_MEAN_OVERLAP_CHANCE, _LINE_SECONDS = 0.15, 5
_WHISPERED_FRACTION = 0.08
# A tenth of a second is unchanged if the source explains this much of it, and is not digital silence.
_COMPARED_A_SECOND = 10
_UNCHANGED_FRACTION = 0.98
_SILENT_POWER = 1e-10


@dataclass(frozen=True)
class SceneReport:
    """Times are in seconds. `unchanged` and `doubtful` give them under a description. `person` is the first of those
    who are `converted`. `clipped` is the fraction of the old voice's samples that were, or 0 if that is too few to
    matter. With `anonymous`, `identical` has every passage that was found to be as in the source."""

    timeline: list[tuple[float, float, str]]
    people: list[dict[str, Any]]
    person: str | None
    converted: list[str]
    unchanged: dict[str, Times]
    doubtful: dict[str, Times]
    silenced: Times
    clipped: float
    identical: Times | None = None

    def sentences(self, whole_list: str | None = None) -> list[str]:
        """Long lists are cut short only if the `whole_list` is in a place that can be named."""
        said = []
        if self.converted:
            who = f"person {self.person} is" if len(self.converted) == 1 else f"people {', '.join(self.converted)} are"
            done = f"Only {who} converted"
            if len(self.converted) == len(self.people) > 1:
                done = "Everyone is converted"
            elif self.identical is not None:
                done = f"To be sure that {who} hidden, much of the others' speech is converted too"
            said.append(f"{done}. {who_speaks(self.people)}")
        if self.identical is None:
            for text, times in self.unchanged.items():
                said.append(f"{text} passes through unchanged: {quote_times(times, whole_list)}.")
        elif self.identical:
            said.append(f"Compared with the source, these passages are unchanged: {quote_times(self.identical)}.")
        else:
            said.append("Compared with the source, no passage is unchanged.")
        if self.silenced:
            said.append(f"Music that may have a voice in it is silenced: {quote_times(self.silenced, whole_list)}.")
        said += [f"{text}: {quote_times(times, whole_list)}." for text, times in self.doubtful.items()]
        if self.clipped:
            said.append(f"The voice is clipped in {self.clipped:.1%} of its samples, which may blur words.")
        return said


def report_of(scene: Scene, pitches: Sequence[np.ndarray]) -> SceneReport:
    """`pitches` are those of the parts."""
    speakers, scores, start = scene.speakers, scene.scan.scores, scene.cast.preview_start or 0.0
    labels = speakers.merged_labels() if speakers else timeline.everyone_as_one(scores)
    doubts: dict[str, Flags] = {}
    for part, f0 in zip(scene.parts, pitches, strict=True):
        for text, flags in _doubts(scene, part, f0).items():
            doubts[text] = doubts.get(text, False) | (flags & part.spoken)
    changed = np.any([part.converted for part in scene.parts], 0) | scene.silenced
    doubts |= _doubts_of_music(scene, changed)
    doubtful = {text: times_of(lasting(bridged(flags, 1), 0.2), start) for text, flags in doubts.items()}
    if not speakers:
        # A separator may have found a voice in the music, or that one was an instrument.
        labels[(labels == 0) & ~changed] = MUSIC
        labels[np.any([part.spoken for part in scene.parts], 0)] = 0
    unchanged = {"Music": (labels == MUSIC) & ~changed, "Sound that is no voice": (labels == NOISE) & ~changed}
    if speakers:
        others = np.stack([own.voice for own in scene.scan.tracks.values()]) & ~speakers.converted
        unchanged["Others' speech"] = bridged(others.max(0), 1) & ~speakers.converted.all(0)
    passed = {text: times_of(flags, start) for text, flags in (unchanged | scene.channels.unchanged()).items()}
    converted = [speakers.names[group[0]] for group in scene.people] if speakers else []
    return SceneReport(
        timeline=timeline.spans_of(labels, speakers.names if speakers else "A"),
        people=people_of(speakers) if speakers else [],
        person=converted[0] if converted else None,
        converted=converted,
        unchanged={text: times for text, times in passed.items() if times},
        doubtful={text: times for text, times in doubtful.items() if times},
        silenced=times_of(scene.silenced, start),
        clipped=_clipped_fraction(scene),
    )


def people_of(speakers: Speakers) -> list[dict[str, Any]]:
    """Each one's `name` and `seconds`, and the start and end of a `sample` in which they speak alone."""
    labels, people = speakers.merged_labels(), []
    for person, name in enumerate(speakers.names):
        own = speakers.speaking(person).any(0)
        if own.any():
            alone = labels if (labels == person).any() else np.where(own, person, labels)
            people.append(
                {"name": name, "seconds": own.sum() / SCORE_RATE, "sample": timeline.sample_span(alone, person)}
            )
    return people


def who_speaks(people: Sequence[dict[str, Any]]) -> str:
    times = (f"{one['name']} for {format_duration(max(one['seconds'], 1))}" for one in people)
    return f"Who speaks: {', '.join(times)}."


def _doubts(scene: Scene, part: Part, f0: np.ndarray) -> dict[str, Flags]:
    scores, music, cleaner, spared = part.track.scores, part.track.music, part.cleaner, part.cleaner.spared
    under = music.separated if music else frames_with_music(scores, part.converted)
    echoing, noisy = is_echoing(scores), is_noisy(scores) & ~under
    cleaned = cleaner.where & ~spared
    denoised = cleaned if cleaner.denoiser else np.zeros_like(cleaned)
    return {
        "Two people speak at once, and come out as one": _overlap(scene, part),
        _fate_of_music(scene, part): under,
        "Echo may blur words, and was cleaned": echoing & cleaned,
        "Echo may blur words": echoing & ~cleaner.where,
        "Noise may blur words, and was cleaned": noisy & denoised,
        "Noise may blur words": noisy & ~denoised & ~spared,
        SPARED: spared,
        "The voice has no pitch, as in a whisper, so words may be lost": _whispered(part, f0),
    }


def _doubts_of_music(scene: Scene, changed: Flags) -> dict[str, Flags]:
    music, voice = np.zeros_like(changed), scene.channels.doubtful | np.zeros_like(changed)
    for channel, track in scene.tracks.items():
        mixed = scene.scan.tracks[channel]
        music |= maybe_music(mixed) & track.converted & ~frames_with_music(mixed, track.converted)
        is_asked = track.music and not scene.speakers
        voice |= (mixed.sure_voice if is_asked else maybe_voice(mixed)) & ~changed
    return {_MAYBE_MUSIC: music, _MAYBE_VOICE: voice} if scene.cast.keeps_music else {}


def _fate_of_music(scene: Scene, part: Part) -> str:
    if part.track.music:
        return "Music under the voice was separated and put back, perhaps with a trace of the old voice"
    if scene.cast.anonymous:
        return "Music under the voice is lost, since it could carry the old voice"
    if not scene.cast.keeps_background:
        return "Music under the voice is lost, since 'keep_background' is off"
    return f"{NO_SEPARATOR} ('python install.py --download separate' tries again, and says where to put it by hand)"


def _overlap(scene: Scene, part: Part) -> Flags:
    if scene.speakers:
        return scene.speakers.at_once()[part.track.number]
    chance, voice = part.track.scores.overlap, part.track.scores.voice
    found = lasting(chance > _OVERLAP_CHANCE, _OVERLAP_SECONDS)
    is_line = voice.any() and voice.sum() <= _LINE_SECONDS * SCORE_RATE
    if is_line and not found.any() and chance[voice].mean() > _MEAN_OVERLAP_CHANCE:
        return voice
    return found


def _whispered(part: Part, f0: np.ndarray) -> Flags:
    found = np.zeros_like(part.spoken)
    for run in runs(lasting(bridged(part.spoken, 0.3), 1.5)) if part.role.pipeline.inputs.tracker else ():
        pitch = f0[run.start * FRAME_RATE // SCORE_RATE : run.stop * FRAME_RATE // SCORE_RATE]
        found[run] = (pitch > 0).mean() < _WHISPERED_FRACTION
    return found


def _clipped_fraction(scene: Scene) -> float:
    spoken, stream = np.any([part.spoken for part in scene.parts], 0), scene.channels.voiced
    stride, start, sampled = clipping_stride(stream.length), 0, []
    for block in stream.samples(lambda _: scene.cast.host.check_cancelled()):
        taken = np.arange(-start % stride, block.shape[1], stride)
        sampled.append(block.take(taken[spoken.take((start + taken) * SCORE_RATE // stream.rate, mode="clip")], 1))
        start += block.shape[1]
    fraction = clipped_share(np.concatenate(sampled, 1)) if any(part.size for part in sampled) else 0.0
    # One steady vowel piles up near its peak too.
    least = CLIPPED_FRACTION if spoken.sum() >= SCORE_RATE else 2 * CLIPPED_FRACTION
    return fraction if fraction > least else 0.0


def identical_times(scene: Scene, blocks: Iterable[Samples], rate: int) -> Times:
    """Where any channel of a result is one of the source's, at whatever level. It goes by the samples alone, and not by
    what was meant to be converted."""
    stream, start, size, found = scene.stream, scene.cast.preview_start or 0, rate // _COMPARED_A_SECOND, []
    source, end = stream.at_rate(rate, ignore_progress), stream.length_at(rate)
    for new, old in zip(regrouped(blocks, size), regrouped(source, size), strict=True):
        new, old = np.atleast_2d(new).astype(np.float64), old.astype(np.float64)
        if len(new) != len(old):
            old = np.vstack([old, stream.weights @ old])
        powers = np.outer(np.square(new).sum(1), np.square(old).sum(1))
        is_sounding = powers > (_SILENT_POWER * size) ** 2
        found.append(bool((is_sounding & (np.square(new @ old.T) > _UNCHANGED_FRACTION * powers)).any()))
    return [
        (start + run.start * size / rate, start + min(run.stop * size, end) / rate) for run in runs(np.array(found))
    ]
