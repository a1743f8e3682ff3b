"""Nodes that put audio into a voice."""

import json
import math
from dataclasses import asdict
from itertools import chain, count
from typing import Any

from comfy_api.latest import io

from ..lib.audio.sound import Sound
from ..lib.audio.stream import excerpt
from ..lib.core.errors import MenuraError
from ..lib.core.progress import ignore_progress
from ..lib.core.results import WouldReplace
from ..lib.features.pitch_track import PitchTrack
from ..lib.jobs.batch import BatchSettings, batch_request, convert_batch
from ..lib.jobs.convert import ConvertRequest, convert_request, convert_sound
from ..lib.jobs.finish import FinishSettings, LoudnessSettings
from ..lib.jobs.pitch import extract_pitch
from ..lib.pipeline.convert import Conversion
from ..lib.pipeline.settings import AnonymousSettings, ConvertSettings, PersonSettings, SceneSettings
from ..lib.scene.frames import SCORE_RATE
from ..lib.scene.speakers import Speakers
from ..lib.scene.turns import Timeline
from ..lib.voices.models import VocoderModel
from ..lib.voices.voice import Voice
from .downloads import offer_zip
from .host import ComfyHost, hosted
from .places import batch_folder, find_listed, find_recordings, find_voice_file, viewable
from .previews import preview
from .schema import (
    CATEGORY,
    PitchSocket,
    VocoderSocket,
    VoiceSocket,
    formant_input,
    timeline_input,
    widgets,
    with_notices,
)
from .sounds import ANONYMOUS, IN_GRAPH, SPEAKERS, folded_to_stereo, in_place_of, known_speakers, one_sound, sounds_from

CONVERTED_AUDIO = "With the input's batch size and duration. Surround is mixed to stereo, except for Menura's nodes."


def _shown(source: Sound, source_pitch: PitchTrack, result: Conversion, voices: list[str]) -> dict[str, Any]:
    """`voices` are the names of the cast's."""
    assert result.scene
    people = [
        one | {"sample": preview(excerpt(source.blocks(ignore_progress), *one["sample"]))}
        for one in result.scene.people
    ]
    return {
        "scene": asdict(result.scene) | {"people": people, "seconds": source.length / source.rate},
        "voices": dict(zip(result.scene.converted, voices, strict=False)),
        "shift": result.shift,
        "remark": result.remark,
        "voice_range": result.voice_range and asdict(result.voice_range),
        "source_pitch": source_pitch.plotted(),
        "output_pitch": result.new_pitch.plotted(),
        "source": preview(source),
        "output": preview(result.sound),
    }


def _speakers_after(result: Conversion, known: Speakers | None, start: float) -> tuple[float, Speakers | None]:
    """A conversion of everyone looks for nobody, and passes on what was known, from a preview's `start`."""
    seconds = result.length / result.rate
    if result.speakers is None and known is not None:
        return seconds, known.between(round(start * SCORE_RATE), math.ceil(seconds * SCORE_RATE))
    return seconds, result.speakers


def convert_audio(
    host: ComfyHost, request: ConvertRequest, audio: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The new AUDIO, and what the panel shows of its first item."""
    sounds, cast, pitch, span = sounds_from(host, audio), request.cast, request.pitch, request.finish.span
    if pitch and len(sounds) > 1:
        raise MenuraError("A pitch track belongs to one sound, but the audio is a batch. Give one item.")
    if cast.timeline is not None and len(sounds) > 1:
        raise MenuraError("A timeline belongs to one sound, but the audio is a batch. Give one item.")
    results: list[Conversion] = []
    speakers = []
    for sound, known in zip(sounds, known_speakers(audio, sounds), strict=True):
        whole_list = None if results else "the panel"
        result = convert_sound(request, sound, IN_GRAPH, known, whole_list)
        results.append(result)
        speakers.append(_speakers_after(result, known, span[0] if span else 0.0))
    converted = in_place_of(audio, folded_to_stereo(host, [result.sound for result in results], audio), span)
    converted[SPEAKERS] = speakers
    if cast.anonymous:
        converted[ANONYMOUS] = True
    source = excerpt(sounds[0].blocks(ignore_progress), *span) if span else sounds[0]
    source_pitch, pipeline = results[0].pitch, cast.roles[0].pipeline
    if pitch:
        source_pitch = extract_pitch(host, source, pipeline.settings.pitch or pipeline.inputs.tracker or "fcpe")
    return converted, _shown(source, source_pitch, results[0], [role.pipeline.voice.name for role in cast.roles])


class MenuraConvert(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraConvert",
            display_name="Convert (Menura)",
            category=CATEGORY,
            search_aliases=["RVC", "voice changer", "clone", "voice conversion", "speech to speech"],
            description="Puts speech or singing into a voice, keeping its words, melody and exact duration.",
            inputs=[
                VoiceSocket.Input("voice", tooltip="From Train Voice or Load Voice."),
                io.Audio.Input("audio", tooltip="Speech or singing. Music between and under it stays."),
                *widgets(ConvertSettings, without="formant"),
                PitchSocket.Input(
                    "pitch_track", optional=True, tooltip="This audio's pitch, in place of the tracker's."
                ),
                VoiceSocket.Input(
                    "draft", optional=True, tooltip="For a diffusion voice: a faster voice to start from."
                ),
                VocoderSocket.Input("vocoder", optional=True, tooltip="For a diffusion voice: in place of its own."),
                *widgets(FinishSettings),
                *widgets(PersonSettings),
                *widgets(SceneSettings),
                io.Audio.Input("only", optional=True, tooltip="A clip of the one person to convert, if several speak."),
                *widgets(AnonymousSettings),
                timeline_input(),
                formant_input(),
            ],
            outputs=[
                io.Audio.Output("audio", tooltip=CONVERTED_AUDIO),
                io.Float.Output("shift", tooltip="The semitones applied, to a batch's first item. Connect it to Mix."),
            ],
            hidden=[io.Hidden.unique_id],
            has_intermediate_output=True,
        )

    @classmethod
    def execute(
        cls,
        voice: Voice,
        audio: dict[str, Any],
        pitch_track: PitchTrack | None = None,
        draft: Voice | None = None,
        vocoder: VocoderModel | None = None,
        only: dict[str, Any] | None = None,
        timeline: Timeline | None = None,
        **settings: Any,
    ) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            clip = one_sound(host, only, "only")
            request = convert_request(
                host, voice, settings, only=clip, timeline=timeline, pitch=pitch_track, draft=draft, vocoder=vocoder
            )
            converted, shown = convert_audio(host, request, audio)
        return with_notices(host.notices, converted, shown["shift"], conversion=[shown])


class MenuraConvertFolder(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraConvertFolder",
            display_name="Convert Folder (Menura)",
            category=CATEGORY,
            search_aliases=["RVC", "voice changer", "batch", "dubbing"],
            description="Converts every file of a folder or a CSV. Running it again converts only what has changed.",
            inputs=[
                VoiceSocket.Input("voice", tooltip="For every line that names no voice of its own."),
                io.String.Input(
                    "files",
                    default="",
                    tooltip="In ComfyUI's input folder: a folder, or a CSV with the columns file, voice and shift.",
                ),
                io.String.Input("name", default="lines", tooltip="The results' folder in output/menura/converted."),
                *widgets(BatchSettings),
                *widgets(ConvertSettings, without="formant"),
                VocoderSocket.Input("vocoder", optional=True, tooltip="For a diffusion voice: in place of its own."),
                *widgets(LoudnessSettings),
                *widgets(SceneSettings),
                formant_input(),
            ],
            outputs=[io.String.Output("report", tooltip="A row for each line, with the doubtful ones first, as JSON.")],
            hidden=[io.Hidden.unique_id],
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, **inputs: Any) -> object:
        return float("nan")  # The job itself finds what has changed.

    @classmethod
    def execute(
        cls, voice: Voice, files: str, name: str, vocoder: VocoderModel | None = None, **settings: Any
    ) -> io.NodeOutput:
        if not files.strip():
            raise MenuraError("No files were given. Drop them on this node, or name a folder or CSV file in 'files'.")
        folder = batch_folder(name)
        request = batch_request(
            voice, find_recordings(files), settings, vocoder=vocoder, find_voice=find_voice_file, find_file=find_listed
        )
        with hosted(cls.hidden.unique_id) as host:
            # A folder whose files would be lost stays as it is, and the results go to NAME-2 and so on.
            for place in chain([folder], (folder.with_name(f"{folder.name}-{number}") for number in count(2))):
                try:
                    batch = convert_batch(host, request, place)
                    break
                except WouldReplace:
                    host.notices.clear()
            if place != folder:
                host.notify(
                    f"'{folder.name}' holds files that this would replace, so the results are in '{place.name}'."
                )
        rows, written = batch.rows, []
        if batch.report:
            written = [viewable(batch.report)]
            offer_zip(batch.report, (row["output"] for row in rows if row["output"]))
        return with_notices(host.notices, json.dumps(rows, indent=1), lines=rows, files=written)
