"""Nodes that put audio into a voice."""

from typing import Any

from comfy_api.latest import io

from ..lib.inference.convert import convert
from ..lib.inference.settings import ConvertSettings
from ..lib.voices.voice import Voice
from .host import hosted
from .schema import CATEGORY, VoiceSocket, audio_from, sounds_from, widgets, with_notices


class MenuraConvert(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MenuraConvert",
            display_name="Convert (Menura)",
            category=CATEGORY,
            description="Puts speech or singing into a voice, keeping its words, melody and exact duration.",
            inputs=[
                VoiceSocket.Input("voice", tooltip="From Train Voice or Load Voice."),
                io.Audio.Input("audio", tooltip="One person speaking or singing, without music."),
                *widgets(ConvertSettings),
            ],
            outputs=[io.Audio.Output("audio", tooltip="With the input's batch size, channels and duration.")],
            hidden=[io.Hidden.unique_id],
        )

    @classmethod
    def execute(cls, voice: Voice, audio: dict[str, Any], **settings: Any) -> io.NodeOutput:
        chosen = ConvertSettings.of(settings)
        with hosted(cls.hidden.unique_id) as host:
            results = [convert(host, voice, sound, chosen) for sound in sounds_from(audio)]
            for result in results:
                host.notify(result.remark)
        return with_notices(host.notices, audio_from([result.sound for result in results]))
