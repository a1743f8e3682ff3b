"""Converting a sound, or from file to file in bounded memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..audio.like import Like
from ..audio.read import Limit, read_stream
from ..audio.sound import FRAME_RATE, Sound
from ..audio.stream import SoundStream
from ..audio.write import WAV, FileFormat, format_of
from ..core.errors import MenuraError
from ..core.files import Record, file_stamp, short_digest
from ..core.host import Host
from ..core.progress import Progress
from ..core.results import Ledger, WouldReplace, check_not_an_input, claim, job_of
from ..core.settings import Spec, parse_settings, specs_of
from ..features.pitch_track import PitchTrack
from ..pipeline.convert import Conversion, convert_scene
from ..pipeline.scene import Cast, Role, Scene
from ..pipeline.scratch import IN_MEMORY, Scratch, scratch_on_disk
from ..pipeline.settings import AnonymousSettings, ConvertSettings, PersonSettings, SceneSettings
from ..pipeline.source import check_convertible
from ..pipeline.stages import Pipeline
from ..pipeline.unused import tell_unused_settings
from ..runtime.shapes import block_frames
from ..scene.speakers import Speakers
from ..scene.turns import Timeline
from ..voices.models import VocoderModel
from ..voices.voice import Voice
from .finish import FinishSettings, Work, at_target_loudness, previewing
from .load import clip_of
from .outputs import of_track

_LONGEST_IN_MEMORY_SECONDS = 120


@dataclass(frozen=True)
class ConvertRequest:
    """All that Convert or Recast is asked, but for the source. `pitch` replaces the tracker's, and `clip_files` are
    the files that people's clips were read from."""

    cast: Cast
    finish: FinishSettings
    pitch: PitchTrack | None = None
    clip_files: tuple[Path, ...] = ()


def convert_specs() -> dict[str, Spec]:
    return specs_of(ConvertSettings, FinishSettings, PersonSettings, SceneSettings, AnonymousSettings)


def convert_request(
    host: Host,
    voice: Voice,
    settings: Mapping[str, Any],
    *,
    only: Path | Sound | None = None,
    timeline: Timeline | None = None,
    pitch: PitchTrack | None = None,
    draft: Voice | None = None,
    vocoder: VocoderModel | None = None,
) -> ConvertRequest:
    """One voice, for everyone or for one person. Refuses unknown settings, and what the voice cannot do."""
    parse_settings(convert_specs(), settings)
    person = PersonSettings.among(settings).person
    if person and only:
        raise MenuraError("Both 'only' and 'person' choose whom to convert. Leave one of them out.")
    pipeline = Pipeline(host, voice.with_vocoder(vocoder), ConvertSettings.among(settings), draft)
    role = Role(pipeline, clip_of(host, only) if only else person)
    cast = Cast((role,), SceneSettings.among(settings), AnonymousSettings.among(settings).anonymous, timeline)
    return ConvertRequest(cast, FinishSettings.among(settings), pitch, (only,) if isinstance(only, Path) else ())


def open_stream(
    host: Host,
    path: Path,
    notifies: bool = True,
    track: int | None = None,
    limit: Limit | None = None,
    folder: Path | None = None,
) -> SoundStream:
    """Read through once, so that damage shows before any work. With a `folder`, it is decoded only then."""
    progress = Progress(host, "Checking")
    stream = read_stream(path, lambda share: progress.update(share, path.name), track, limit, folder)
    check_convertible(stream, path.name)
    for damage in stream.damage if notifies else ():
        host.notify(damage)
    return stream


def is_long(stream: SoundStream) -> bool:
    return stream.length > _LONGEST_IN_MEMORY_SECONDS * stream.rate


@contextmanager
def scratch_for(host: Host, stream: SoundStream, target: Path, job: str) -> Iterator[Scratch]:
    # A GPU is through with one block too soon for it to be worth keeping.
    if not is_long(stream) or stream.length * FRAME_RATE <= block_frames(host.device) * stream.rate:
        yield IN_MEMORY
        return
    # Beside the result, because a temporary folder may be small, or in memory, or cleared on a restart.
    folder = target.with_name(f".menura-{short_digest(target.name)[:8]}")
    if (folder / job).is_dir():
        host.notify(f"{target.name}: going on from where its conversion stopped.")
    with scratch_on_disk(folder, job) as scratch:
        yield scratch


def like_source(cast: Cast, stream: SoundStream, source: Path, target: Path, track: int | None = None) -> Like:
    """Ask before the work: a rate that the user chose is refused if the file cannot hold it."""
    like = Like.of(source, target, track)
    like.form.check_holds(cast.output_rate(stream.rate, like.form), 1, "Set 'output_rate' to auto, or write a .wav.")
    return like.anonymous() if cast.anonymous else like


def write_conversion(like: Like, result: Conversion, record: Record) -> list[str]:
    return like.write(result.blocks(), result.rate, result.channels, result.length, record)


def _claim_conversion(
    request: ConvertRequest, source: Path, track: int | None, target: Path, overwrite: bool
) -> Record:
    """The whole may replace its preview, but not the other way round."""
    inputs = source, *(origin for role in request.cast.roles for origin in role.pipeline.voice.origins)
    check_not_an_input(target, [*inputs, *request.clip_files])
    whole, preview = (job_of(of_track(kind, track), target.parent, *inputs) for kind in ("convert", "preview"))
    if not request.finish.span:
        return claim(target, [whole], overwrite, replaces=[preview])
    if target.exists() and not overwrite and not Ledger(target.parent).objection(target.name, [whole]):
        raise WouldReplace(
            f"The preview would replace the finished {target}. Nothing was done. Give the output another name, or "
            "allow it with --overwrite (overwrite=True in Python)."
        )
    return claim(target, [preview], overwrite)


def _convert_and_finish(
    work: Work, scratch: Scratch, label: str, form: FileFormat, finish: FinishSettings, whole_list: str | None = None
) -> Conversion:
    host = work.cast.host
    tell_unused_settings(work.cast, work.pitch is not None)
    result = convert_scene(Scene(work.cast, work.stream, scratch, label), form, work.pitch)
    assert result.scene
    for remark in result.scene.sentences(whole_list):
        host.notify(remark)
    if finish.loudness and result.scene.unchanged:
        host.notify("'loudness' then sets the level of the whole, with what passes through.")
    return at_target_loudness(result, finish.loudness, lambda text: host.notify(f"{label}: {text}"))


def _for_recording(cast: Cast, name: str) -> Cast:
    return cast if cast.timeline is None else replace(cast, timeline=cast.timeline.of_recording(name))


def convert_sound(
    request: ConvertRequest,
    sound: Sound,
    form: FileFormat = WAV,
    known: Speakers | None = None,
    whole_list: str | None = None,
) -> Conversion:
    """In memory. `known` are the speakers that an earlier conversion found in the sound. Notices list every passage,
    unless the `whole_list` is in a place that can be named."""
    sound.check("The audio")
    cast = replace(_for_recording(request.cast, "the audio"), known=known)
    with previewing(Work(cast, SoundStream.of(sound), request.pitch), request.finish.span, "The audio") as work:
        result = _convert_and_finish(work, IN_MEMORY, "The audio", form, request.finish, whole_list)
    cast.host.notify(result.remark)
    return result


def convert_file(
    request: ConvertRequest, source: Path, target: Path, overwrite: bool = False, track: int | None = None
) -> Path:
    """To a file like the source, in flat memory."""
    cast, pitch, span = _for_recording(request.cast, source.name), request.pitch, request.finish.span
    host = cast.host
    format_of(target, videos=True)
    record = _claim_conversion(request, source, track, target, overwrite)
    stream = open_stream(host, source, track=track, folder=target.parent)
    like = like_source(cast, stream, source, target, track)
    if span and like.has_picture:
        host.notify(f"{target.name}: a preview holds only the sound.")
    job = short_digest(file_stamp(source), pitch and pitch.f0.tobytes(), pitch and pitch.tuned, track, *cast.key)
    # A preview leaves alone the tiles of a job that was interrupted.
    with (
        previewing(Work(cast, stream, pitch), span, source.name) as work,
        nullcontext(IN_MEMORY) if span else scratch_for(host, stream, target, job) as scratch,
    ):
        result = _convert_and_finish(work, scratch, source.name, like.form, request.finish)
        for remark in write_conversion(like.preview(span[0]) if span else like, result, record):
            host.notify(f"{target.name}: {remark}")
    host.notify(f"{source.name}: {result.remark}")
    return target
