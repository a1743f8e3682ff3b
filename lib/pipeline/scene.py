"""Parting a source into what is converted and what stays: its music and effects, and perhaps some of its people."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ..audio.sound import FRAME_RATE, Sound
from ..audio.stream import SoundStream
from ..audio.write import FileFormat
from ..core.errors import MenuraError
from ..core.files import file_sha256
from ..core.host import Host
from ..core.progress import Progress, ignore_progress
from ..features.pitch_track import PitchTrack
from ..scene.channels import VoiceChannels, scaled
from ..scene.cleaning import GENTLE, Cleaner, breaths, is_echoing, is_noisy, ramps
from ..scene.embedding import SpeakerEmbedder
from ..scene.frames import RATE, SCORE_RATE, WEIGHTS, Flags, Scores
from ..scene.music import after_separating, frames_with_music, maybe_voice
from ..scene.segments import MIX
from ..scene.speakers import Speakers, centre_of_clip, people_like, person_named
from ..scene.timeline import MONO, MUSIC, NOISE, NoVoice, Scan, background
from ..scene.turns import Timeline
from .analysis import Analysis
from .music import Music, usual_separator
from .scratch import Scratch
from .selection import chosen_frames, roles_of, same_people, surely_music, surely_others
from .settings import SceneSettings
from .source import Source
from .stages import Pipeline

# Raise this when the same source would give other tiles, so that an interrupted job does not mix them.
REVISION = 6
# A grunt or a shout is too short to be told from an effect, and a line that short is voice.
_LEAST_SECONDS = 3
FADE_FRAMES = 2


@dataclass(frozen=True)
class Role:
    """Who gets the pipeline's voice: a person by letter or name, the one in a clip, or with None everyone.
    `clip_name` is for messages."""

    pipeline: Pipeline
    person: str | Sound | None = None
    clip_name: str = "'only'"

    @functools.cached_property
    def centre(self) -> np.ndarray | None:
        """The speaker embedding of the clip."""
        if isinstance(self.person, Sound):
            return centre_of_clip(self.pipeline.host, self.person, self.clip_name)
        return None

    @property
    def key(self) -> tuple[object, ...]:
        pipeline = self.pipeline
        person = self.person.samples.tobytes() if isinstance(self.person, Sound) else self.person
        return pipeline.voice.key, pipeline.settings, pipeline.draft and pipeline.draft.key, person


@dataclass(frozen=True)
class Cast:
    """What the user asks of a source. The `timeline` says who speaks when, and so do the `known` speakers, which an
    earlier conversion found. `preview_start` is in seconds, and `known` then counts from there."""

    roles: tuple[Role, ...]
    settings: SceneSettings = field(default_factory=SceneSettings)
    anonymous: bool = False
    timeline: Timeline | None = None
    known: Speakers | None = None
    preview_start: float | None = None

    @property
    def host(self) -> Host:
        return self.roles[0].pipeline.host

    @property
    def picks(self) -> bool:
        return self.roles[0].person is not None

    @property
    def keeps_background(self) -> bool:
        return self.picks or self.settings.keep_background

    @property
    def keeps_music(self) -> bool:
        """Under the voice, or in another channel. Either may hold a trace of a voice that must be hidden."""
        return self.keeps_background and not self.anonymous

    @property
    def has_clips(self) -> bool:
        return any(isinstance(role.person, Sound) for role in self.roles)

    @property
    def needs_voices(self) -> bool:
        """Whether people must be told apart by their voices."""
        return self.has_clips or (self.picks and self.timeline is None)

    @property
    def key(self) -> tuple[object, ...]:
        """Differs whenever the result could."""
        roles = (part for role in self.roles for part in role.key)
        return REVISION, self.settings, self.anonymous, self.timeline, file_sha256(WEIGHTS), *roles

    def output_rate(self, source_rate: int, form: FileFormat) -> int:
        return max(role.pipeline.output_rate(source_rate, form) for role in self.roles)

    def for_preview(self, stream: SoundStream, start: float) -> "Cast":
        """A range says too little about its people, so those are found in the whole source."""
        known = self.known_speakers()
        if self.picks and not known:
            advance = Progress(self.host, "Finding who speaks").part(0, 1)
            known = self.speakers_in(Scan.of_stream(self.host, stream, self.needs_voices, None, advance), "The audio")
        if known:
            known = known.between(round(start * SCORE_RATE), known.labels.shape[1])
        return replace(self, known=known, preview_start=start)

    def known_speakers(self) -> Speakers | None:
        """Unless they cannot answer what is asked now."""
        if self.preview_start is None and self.timeline is not None:
            return None
        return None if self.known is None or (self.has_clips and self.known.centres is None) else self.known

    def speakers_in(self, scan: Scan, label: str) -> Speakers:
        if self.timeline is None:
            scan.check_has_voice(label)
        expected = [role.centre for role in self.roles if role.centre is not None]
        return Speakers.of(self.host, scan, self.timeline, expected)


@dataclass(frozen=True)
class Track:
    """The mix, or a channel with its own people. `number` is its row in a scene's flags. The `music` under its voice
    has been taken out of the `source`, and the `scores` are of what was left."""

    number: int
    channels: VoiceChannels
    source: Source
    scores: Scores
    converted: Flags
    music: Music | None


class Part:
    """What one role converts in one track. The `source` holds only that, cleaned, so that the rest plays no part in its
    measures. `name` tells it from the others."""

    def __init__(self, cast: Cast, role: int, track: Track, converted: Flags, name: str) -> None:
        self.role, self.track, self.converted, self.name = cast.roles[role], track, converted, name
        self.spoken = converted & track.scores.voice
        noisy, echoing = (flags(track.scores) & converted & cast.settings.clean for flags in (is_noisy, is_echoing))
        denoiser = cast.roles[0].pipeline.denoiser if noisy.any() else None
        where, kept = (echoing | noisy, breaths(track.scores)) if denoiser else (echoing, None)
        self.cleaner = Cleaner(cast.host, where, denoiser, GENTLE, kept)
        isolated = None
        if self.cleaner.where.any() or not converted.all():
            advance = Progress(cast.host, "Isolating the voice").part(0, 1)
            cleaned = self.cleaner.blocks([track.source], MONO, RATE, advance)
            isolated = (block[0] for block in scaled(cleaned, self.amounts()[None], RATE))
        # An interrupted job may have had another denoiser, or none.
        self.source = track.source.part(f"role-{role}-{denoiser and denoiser.cache_name}", isolated)

    @functools.cached_property
    def analysis(self) -> Analysis:
        return Analysis(self.role.pipeline, self.source)

    def amounts(self) -> np.ndarray:
        """For each frame, how much of the result is the new voice."""
        return ramps(self.converted, FADE_FRAMES)

    def own_pitch(self, track: PitchTrack) -> PitchTrack:
        """From a track of the whole source, whose other people must play no part in choosing the shift."""
        amounts = self.amounts().take(np.arange(len(track.f0)) * SCORE_RATE // FRAME_RATE, mode="clip")
        return replace(track, f0=track.f0 * (amounts > 0))


class Scene:
    """`parts` are converted, what is `silenced` is left out, and the rest stays. If people are chosen, it has the
    `speakers`, and `people` has those of each role."""

    def __init__(self, cast: Cast, stream: SoundStream, scratch: Scratch, label: str) -> None:
        self.cast, self.stream, self._label = cast, stream, label
        host, known = cast.host, cast.known_speakers() if cast.picks else None
        # First, so that a missing model is named before any work.
        embedder = None
        if (cast.needs_voices and not known) or (cast.anonymous and cast.picks and (not known or known.is_given)):
            embedder = SpeakerEmbedder(host)
        self.channels = VoiceChannels.all_of(stream)
        if cast.keeps_music:
            advance = Progress(host, "Finding the voice's channels").part(0, 1)
            self.channels = VoiceChannels.of(host, stream, scratch.folder, advance)
        if known and known.tracks != tuple(self.channels.parted):
            self.channels = replace(self.channels, owners=None)
        mix = Source(host, self.channels.voiced, scratch, label)
        own = {
            channel: Source(host, channels.voiced, scratch.part(f"channel-{channel}"), label)
            for channel, channels in self.channels.parted.items()
        }
        self._sources = own or {MIX: mix}
        advance = Progress(host, "Finding who speaks" if embedder else "Finding the voice").part(0, 1)
        self.scan = Scan.of(host, mix, own, embedder, advance)
        self.speakers: Speakers | None = None
        if known:
            self.speakers = known.between(0, len(self.scan.scores))
            if known.tracks != tuple(self._sources):
                self.speakers = self.speakers.mixed()
        elif cast.picks:
            self.speakers = cast.speakers_in(self.scan, label)
        self.people = self._people_of_roles(self.speakers) if self.speakers else []
        self._is_long = stream.length >= _LEAST_SECONDS * stream.rate
        converted, self.silenced = self._converted_and_silenced()
        self.tracks = {channel: self._track(row, channel, converted[row]) for row, channel in enumerate(self._sources)}
        converted = np.stack([track.converted for track in self.tracks.values()])
        if not converted.any() and cast.preview_start is not None:
            raise NoVoice(f"this range of {label}", "Give 'preview' another range.")
        if not converted.any():
            raise NoVoice(label, "To convert it all the same, turn 'keep_background' off.")
        self.parts = list(self._parts(converted))
        if self.speakers:
            self.speakers = replace(self.speakers, converted=self.speakers.converted | converted)

    def _people_of_roles(self, speakers: Speakers) -> list[list[int]]:
        """Someone who also sounds a little like a clip goes with it, unless they are cast themselves."""
        groups = []
        for role in self.cast.roles:
            if role.centre is not None:
                assert speakers.centres is not None
                groups.append(people_like(role.centre, role.clip_name, speakers.names, speakers.centres))
            else:
                groups.append([person_named(str(role.person), speakers.names)])
        firsts = [group[0] for group in groups]
        if twice := [person for person in firsts if firsts.count(person) > 1]:
            raise MenuraError(
                f"Person {speakers.names[twice[0]]} is cast twice. Give each person one voice; if two were taken for "
                "one, part them in a timeline."
            )
        return [[first, *(person for person in others if person not in firsts)] for first, *others in groups]

    def _converted_and_silenced(self) -> tuple[Flags, Flags]:
        """[tracks, frames] and [frames]."""
        cast, speakers, scores = self.cast, self.speakers, list(self.scan.tracks.values())
        labels = np.stack([background(own) for own in scores])
        people = [person for group in self.people for person in group]
        if speakers and not np.isin(speakers.labels, people).any():
            names = " and ".join(speakers.names[group[0]] for group in self.people)
            raise MenuraError(f"Person {names} does not speak there. Give 'preview' another range.")
        silenced = np.zeros(labels.shape[1], bool)
        if cast.anonymous:
            kept = self._surely_others(speakers, people) if speakers else np.zeros(labels.shape, bool)
            is_music = (labels == MUSIC).all(0) & cast.keeps_background & self._is_long
            silenced = is_music & ~surely_music(self.scan.scores)
            converted = ~kept & ~is_music
        elif speakers:
            converted = chosen_frames(speakers, people)
        else:
            converted = ~(np.isin(labels, (MUSIC, NOISE)) & cast.keeps_background & self._is_long)
        if speakers:
            # What an earlier conversion took in doubt is no longer the old voice.
            converted &= ~speakers.converted | np.isin(speakers.labels, people)
        return converted, silenced

    def _surely_others(self, speakers: Speakers, hidden: list[int]) -> Flags:
        """A table may be wrong, so the voices must agree with it."""
        scores = list(self.scan.tracks.values())
        kept = surely_others(speakers, hidden, scores)
        if speakers.is_given:
            found = Speakers.of(self.cast.host, self.scan)
            kept &= surely_others(found, same_people(speakers, hidden, found), scores) if found.names else False
        return kept

    def _track(self, number: int, channel: int, converted: Flags) -> Track:
        """If no separator can be had, the report says where the music is lost."""
        host, scores, source = self.cast.host, self.scan.tracks[channel], self._sources[channel]
        # Where people are chosen, they have been heard.
        may_revise, music = self._is_long and not self.speakers, None
        wanted = frames_with_music(scores, converted) | (maybe_voice(scores) & may_revise)
        if self.cast.keeps_music and wanted.any() and (separator := usual_separator(host)):
            # An interrupted job may have had another separator, or none.
            scratch = source.scratch.part(separator.key[:8])
            music = Music(host, separator, source.stream, wanted, scratch)
            source = Source(host, SoundStream.scan(music.rest, ignore_progress), scratch, self._label)
            scores = Scores.of(host, source, Progress(host, "Finding the voice").part(0, 1))
            if may_revise:
                converted = after_separating(self.scan.tracks[channel], scores, converted, wanted)
        return Track(number, self.channels.parted.get(channel, self.channels), source, scores, converted, music)

    def _parts(self, converted: Flags) -> Iterator[Part]:
        roles = roles_of(self.speakers, self.people, converted) if self.speakers else np.where(converted, 0, -1)
        for number in range(len(self.cast.roles)):
            own = {channel: track for channel, track in self.tracks.items() if (roles[track.number] == number).any()}
            for channel, track in own.items():
                names = []
                if self.speakers and len(self.cast.roles) > 1:
                    names.append(f"Person {self.speakers.names[self.people[number][0]]}")
                if len(own) > 1:
                    names.append(f"Channel {channel + 1}")
                yield Part(self.cast, number, track, roles[track.number] == number, ", ".join(names))
