"""Repairing and resynthesizing sound that is in memory. The model's family does the work."""

import re

import numpy as np

from ..audio.sound import Sound
from ..audio.stream import SoundStream
from ..core.errors import MenuraError
from ..core.host import Host
from ..pipeline.settings import RepairSettings, Span
from ..voices.models import VocoderModel
from ..voices.voice import Voice

_TIME = r"(?:(\d{1,3}):)?(\d{1,5}(?:\.\d*)?|\.\d+)\s*s?"


def parse_spans(text: str) -> list[Span]:
    """'1.2-1.3, 1:05.5-1:05.7' to seconds."""
    spans = []
    for item in filter(str.strip, re.split(r"[,;\n]", text)):
        if not (found := re.fullmatch(rf"\s*{_TIME}\s*(?:-|–|to|\s)\s*{_TIME}\s*", item)):
            raise MenuraError(f"{item.strip()[:40]!r} is not a span. Give seconds, such as '1.20-1.30, 2.5-2.6'.")
        start, stop = (60 * int(found[group] or 0) + float(found[group + 1]) for group in (1, 3))
        spans.append((start, stop))
    return spans


def repair(host: Host, voice: Voice, sound: Sound, spans: str, settings: RepairSettings) -> Sound:
    sound.check("The audio")
    blocks = voice.job("repair")(host, SoundStream.of(sound), parse_spans(spans), settings, None)
    return Sound(np.concatenate(list(blocks), 1), sound.rate)


def resynthesize(host: Host, vocoder: VocoderModel, sound: Sound) -> Sound:
    """At the vocoder's rate, with the input's duration, level and channels."""
    sound.check("The audio")
    samples = np.concatenate(list(vocoder.job("resynthesize")(host, SoundStream.of(sound), None)))
    return Sound(np.tile(samples, (len(sound.samples), 1)), vocoder.sample_rate)
