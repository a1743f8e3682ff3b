"""The file driver: a sound is analysed, synthesized in another voice, and put in its place.

The networks have run by the time a Conversion is returned. Its blocks are placed and mixed as they are read.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..audio.loudness import Blocks
from ..audio.sound import Samples, Sound
from ..audio.stream import SoundStream, blocks_of, resampled
from ..audio.write import WAV, FileFormat
from ..core.devices import inferring
from ..core.host import Host
from ..features.pitch_track import PitchTrack
from ..scene.speakers import Speakers
from ..voices.voice import PitchRange, Voice
from .analysis import Analysis
from .placing import in_scene, placed
from .report import SceneReport, identical_times, report_of
from .scene import Scene
from .settings import ConvertSettings
from .source import Source
from .stages import Pipeline
from .synthesis import Synthesis


@dataclass(frozen=True)
class Conversion:
    """`blocks` gives `length` samples, as [channels, samples], or [samples] if the channels are alike. `pitch` is the
    source's and `new_pitch` the result's. `shift` is the first voice's, in semitones, and `remark` says how each was
    chosen. The `speakers` serve a later conversion of this result."""

    blocks: Blocks
    rate: int
    channels: int
    length: int
    pitch: PitchTrack
    new_pitch: PitchTrack
    shift: float
    remark: str
    is_silent: bool
    voice_range: PitchRange | None
    scene: SceneReport | None = None
    speakers: Speakers | None = None

    @functools.cached_property
    def sound(self) -> Sound:
        samples = np.concatenate(list(self.blocks()), -1)
        return Sound(np.broadcast_to(samples, (self.channels, self.length)).copy(), self.rate)


def convert(
    host: Host,
    voice: Voice,
    sound: Sound,
    settings: ConvertSettings,
    pitch: PitchTrack | None = None,
    draft: Voice | None = None,
) -> Conversion:
    """For sound that is known to be one clean voice. The result has its duration, with the same signal in every
    channel. `pitch` replaces the tracker's."""
    sound.check("The audio")
    pipeline = Pipeline(host, voice, settings, draft)
    analysis = Analysis(pipeline, Source(host, SoundStream.of(sound)))
    result = _one_voice(analysis, pipeline.output_rate(sound.rate, WAV), pitch)
    channels = WAV.nearest_channels(len(sound.samples))
    return replace(result, blocks=placed(result.blocks, None, result.rate), channels=channels)


def convert_scene(scene: Scene, form: FileFormat, pitch: PitchTrack | None = None) -> Conversion:
    """Each part in its voice and in its place, among what stays."""
    rate, channels = scene.cast.output_rate(scene.stream.rate, form), form.nearest_channels(scene.stream.channels)
    results = [_one_voice(part.analysis, rate, pitch and part.own_pitch(pitch)) for part in scene.parts]
    blocks = in_scene(scene, [one.blocks for one in results], rate, channels)
    report = report_of(scene, [one.pitch.f0 for one in results])
    if scene.cast.anonymous:
        report = replace(report, identical=identical_times(scene, blocks(), rate))
    remarks = [(part.name, one.remark) for part, one in zip(scene.parts, results, strict=True)]
    return replace(
        results[0],
        blocks=blocks,
        channels=channels,
        pitch=pitch or _together([one.pitch for one in results]),
        new_pitch=_together([one.new_pitch for one in results]),
        remark=" ".join(f"{name}: {remark}" if name else remark for name, remark in remarks),
        is_silent=all(one.is_silent for one in results),
        scene=report,
        speakers=scene.speakers,
    )


def _together(tracks: Sequence[PitchTrack]) -> PitchTrack:
    frames = min(len(track.f0) for track in tracks)
    return PitchTrack(np.max([track.f0[:frames] for track in tracks], 0))


def _one_voice(analysis: Analysis, rate: int, pitch: PitchTrack | None) -> Conversion:
    """Mono, and not limited yet."""
    with inferring():
        return analysis.pipeline.checked(lambda: _through_the_stages(analysis, rate, pitch))


def _through_the_stages(analysis: Analysis, rate: int, pitch: PitchTrack | None) -> Conversion:
    pipeline, source, is_silent = analysis.pipeline, analysis.source, not analysis.passages
    f0, length = analysis.pitch(pitch), source.stream.length_at(rate)
    track = pitch or PitchTrack(f0[analysis.own].numpy())
    shift, remark = pipeline.choose_shift(track, analysis.power[analysis.own])
    if is_silent:
        shift, remark = 0.0, "The source is silent, and so is the result."
    samples = Synthesis(analysis, f0, shift).blocks()
    # It is kept, since the limiter and a loudness target pass over it several times.
    voice = source.scratch.spool(resampled(samples, pipeline.voice.sample_rate, rate, length))

    def blocks() -> Iterator[Samples]:
        for block in blocks_of(voice):
            pipeline.host.check_cancelled()
            yield block

    new_pitch = PitchTrack(track.f0 * np.float32(2 ** (shift / 12)))
    return Conversion(blocks, rate, 1, length, track, new_pitch, shift, remark, is_silent, pipeline.pitch_range)
