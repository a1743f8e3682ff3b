"""Nodes that take a song apart and put it together again."""

import secrets
from typing import Any

import numpy as np
from comfy_api.latest import io

from ..lib.audio.level import limit_peak
from ..lib.audio.sound import Sound
from ..lib.audio.write import at_nearest_rate, format_of, write_sound
from ..lib.core.progress import tracked
from ..lib.jobs.cover import Cover, CoverSettings, cover, stem_title
from ..lib.jobs.mix import MixSettings, mix
from ..lib.jobs.separate import SeparateSettings, separate
from ..lib.separators import AUTO, Job, checkpoints_in, names_for
from ..lib.voices.voice import Voice
from .downloads import offer_zip
from .host import ComfyHost, hosted, model_roots, temporary_root
from .places import viewable
from .schema import CATEGORY, VoiceSocket, audio_from, formant_input, widgets, with_notices
from .sounds import ANONYMOUS, SPEAKERS, in_place_of, paired, sounds_from, start_of

_LONGEST_TITLE = 40
# Cover's further outputs, in their order.
_STEMS = {
    "dry_vocal": "The new voice alone, in the middle and without a room.",
    "wet_vocal": "As it is in the mix, with its place, width and room.",
    "backing_vocals": "Silent unless they were parted from the lead.",
    "backing": "The music, in the new key.",
}


def _separators(job: Job) -> list[str]:
    return [AUTO, *names_for(job), *checkpoints_in(root / "separators" for root in model_roots())]


class MenuraSeparate(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraSeparate",
            display_name="Separate (Menura)",
            category=CATEGORY,
            search_aliases=["stems", "vocal remover", "karaoke", "Demucs", "RoFormer"],
            description="Splits a song into stereo vocals and backing. The two add up to the song.",
            inputs=[
                io.Audio.Input("audio", tooltip="A song, in mono or stereo."),
                *widgets(SeparateSettings, separator=_separators("vocals")),
            ],
            outputs=[
                io.Audio.Output("vocals", tooltip="Connect it to Convert, and to Mix as the original."),
                io.Audio.Output("backing", tooltip="Connect it to Mix."),
            ],
            hidden=[io.Hidden.unique_id],
            has_intermediate_output=True,
        )

    @classmethod
    def execute(cls, audio: dict[str, Any], **settings: Any) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            stems = [separate(host, song, SeparateSettings.of(settings)) for song in sounds_from(host, audio)]
        return with_notices(host.notices, *(in_place_of(audio, audio_from(stem)) for stem in zip(*stems, strict=True)))


class MenuraMix(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraMix",
            display_name="Mix (Menura)",
            category=CATEGORY,
            search_aliases=["cover", "song"],
            description="Puts a new vocal over a backing, where the old one was and as loud, and never clips.",
            inputs=[
                io.Audio.Input("vocal", tooltip="The new vocal, from Convert."),
                io.Audio.Input("backing", tooltip="From Separate, or from any other pack's stems."),
                io.Audio.Input(
                    "original", optional=True, tooltip="The old vocal, whose loudness, place and width it gets."
                ),
                *widgets(MixSettings),
            ],
            outputs=[io.Audio.Output("audio", tooltip="With the backing's rate, channels and length.")],
            hidden=[io.Hidden.unique_id],
            has_intermediate_output=True,
        )

    @classmethod
    def execute(
        cls, vocal: dict[str, Any], backing: dict[str, Any], original: Any = None, **settings: Any
    ) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            vocals, chosen, songs = sounds_from(host, vocal, "vocal"), MixSettings.of(settings), []
            backings = paired(host, backing, "backing", len(vocals))
            parts = list(zip(vocals, backings, paired(host, original, "original", len(vocals)), strict=True))
            given = {"vocal": vocal, "backing": backing, "original": original or {}}
            starts = [start_of(host, audio, socket) for socket, audio in given.items()]
            for new, music, old in tracked(host, "Mixing", parts):
                assert music is not None
                songs.append(mix(host, new, music, old, chosen, starts))
        mixed = in_place_of(backing, audio_from(songs))
        if vocal.get(ANONYMOUS):
            mixed[ANONYMOUS] = True
        if SPEAKERS in vocal and (starts[0] or 0) == (starts[1] or 0):
            mixed[SPEAKERS] = vocal[SPEAKERS]
        return with_notices(host.notices, mixed)


class MenuraCover(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraCover",
            display_name="Cover (Menura)",
            category=CATEGORY,
            search_aliases=["RVC", "AI cover", "song"],
            description="Has a voice sing a song, and gives the mix and its stems.",
            inputs=[
                VoiceSocket.Input("voice", tooltip="From Train Voice or Load Voice."),
                io.Audio.Input("audio", tooltip="A song, in mono or stereo."),
                *widgets(
                    CoverSettings,
                    without="formant",
                    separator=_separators("vocals"),
                    lead_separator=_separators("lead"),
                    reverb_separator=_separators("dry"),
                ),
                formant_input(),
            ],
            outputs=[
                io.Audio.Output("audio", tooltip="The mix: in stereo, with the song's rate and length."),
                *(io.Audio.Output(f"{name}_stem", display_name=name, tooltip=text) for name, text in _STEMS.items()),
            ],
            hidden=[io.Hidden.unique_id],
            has_intermediate_output=True,
        )

    @classmethod
    def execute(cls, voice: Voice, audio: dict[str, Any], **settings: Any) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            songs = sounds_from(host, audio)
            covers = [cover(host, voice, song, CoverSettings.of(settings)) for song in songs]
            shown = _shown(host, songs[0], covers[0])
        silence = Sound(np.zeros(covers[0].mix.samples.shape, np.float32), covers[0].mix.rate)
        outputs = [[one.mix for one in covers], *([one.stems.get(name, silence) for one in covers] for name in _STEMS)]
        return with_notices(
            host.notices, *(in_place_of(audio, audio_from(sounds)) for sounds in outputs), cover=[shown]
        )


def _shown(host: ComfyHost, song: Sound, result: Cover) -> dict[str, Any]:
    """Writes what the panel plays and offers, in files that are named after the song."""
    loaded = host.loaded_file("audio")
    title = f"{loaded.stem[:_LONGEST_TITLE]} cover" if loaded else "cover"
    folder = temporary_root() / secrets.token_hex(8) / title
    sounds = {"original": Sound(limit_peak(song.samples, 1.0), song.rate), "mix": result.mix, **result.stems}
    paths = {name: folder / f"{stem_title(title, name)}.flac" for name in sounds}
    for name in tracked(host, "Writing stems", list(sounds)):
        write_sound(paths[name], at_nearest_rate(sounds[name], format_of(paths[name])))
    offer_zip(paths["mix"], [paths[name].name for name in result.stems])
    return {
        "original": viewable(paths["original"]),
        "mix": viewable(paths["mix"]),
        "stems": {name: viewable(paths[name]) for name in result.stems},
        "shift": result.shift,
        "remark": result.remark,
    }
