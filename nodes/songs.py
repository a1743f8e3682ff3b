"""Nodes that take a song apart and put it together again."""

from typing import Any

from comfy_api.latest import io

from ..lib.core.progress import tracked
from ..lib.jobs.mix import CoverSettings, MixSettings, cover, mix
from ..lib.jobs.separate import separate
from ..lib.voices.voice import Voice
from .host import hosted
from .schema import CATEGORY, VoiceSocket, audio_from, widgets, with_notices
from .sounds import paired, sounds_from


class MenuraSeparate(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraSeparate",
            display_name="Separate (Menura)",
            category=CATEGORY,
            search_aliases=["stems", "vocal remover", "karaoke", "Demucs"],
            description="Splits a song into stereo vocals and backing, with Demucs. The two add up to the song.",
            inputs=[io.Audio.Input("audio", tooltip="A song, in mono or stereo.")],
            outputs=[
                io.Audio.Output("vocals", tooltip="Connect it to Convert, and to Mix as the original."),
                io.Audio.Output("backing", tooltip="Connect it to Mix."),
            ],
            hidden=[io.Hidden.unique_id],
            has_intermediate_output=True,
        )

    @classmethod
    def execute(cls, audio: dict[str, Any]) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            stems = [separate(host, song) for song in sounds_from(host, audio)]
        return with_notices(host.notices, *map(audio_from, zip(*stems, strict=True)))


class MenuraMix(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraMix",
            display_name="Mix (Menura)",
            category=CATEGORY,
            search_aliases=["cover", "song"],
            description="Puts a new vocal over a backing, as loud as the old one was, and never clips.",
            inputs=[
                io.Audio.Input("vocal", tooltip="The new vocal, from Convert."),
                io.Audio.Input("backing", tooltip="From Separate, or from any other pack's stems."),
                io.Audio.Input("original", optional=True, tooltip="The old vocal, whose loudness the new one gets."),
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
            for new, music, old in tracked(host, "Mixing", parts):
                assert music is not None
                songs.append(mix(host, new, music, old, chosen))
        return with_notices(host.notices, audio_from(songs))


class MenuraCover(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraCover",
            display_name="Cover (Menura)",
            category=CATEGORY,
            search_aliases=["RVC", "AI cover", "song"],
            description="Has a voice sing a song: Separate, Convert and Mix in one node.",
            inputs=[
                VoiceSocket.Input("voice", tooltip="From Train Voice or Load Voice."),
                io.Audio.Input("audio", tooltip="A song, in mono or stereo."),
                *widgets(CoverSettings),
            ],
            outputs=[io.Audio.Output("audio", tooltip="In stereo, with the song's rate and length.")],
            hidden=[io.Hidden.unique_id],
            has_intermediate_output=True,
        )

    @classmethod
    def execute(cls, voice: Voice, audio: dict[str, Any], **settings: Any) -> io.NodeOutput:
        with hosted(cls.hidden.unique_id) as host:
            songs = [cover(host, voice, song, CoverSettings.of(settings)) for song in sounds_from(host, audio)]
        return with_notices(host.notices, audio_from(songs))
