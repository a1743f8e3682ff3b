"""A voice in plain values and in plain words."""

from dataclasses import asdict
from typing import Any

from ..models.vits import VitsConfig
from .rvc_file import version_of
from .voice import Voice


def describe(voice: Voice) -> dict[str, Any]:
    config = voice.synthesizer.config
    return {
        "kind": "voice",
        "architecture": voice.architecture,
        "rvc_version": version_of(config) if isinstance(config, VitsConfig) else None,
        "sample_rate": voice.sample_rate,
        "hop": voice.hop,
        "parameters": sum(parameter.numel() for parameter in voice.parameters()),
        "bank_rows": 0 if voice.bank is None else len(voice.bank),
        **asdict(voice.info),
        "remarks": list(voice.remarks),
    }


def card(voice: Voice) -> str:
    facts, info = describe(voice), voice.info
    kinds = {"source-filter": "Menura quick voice", "vits-svc": "VITS-SVC", "flow": "Menura flow voice"}
    kind = kinds.get(voice.architecture) or f"RVC {facts['rvc_version'] or ''}".strip()
    pitch = f"tracked by {info.inputs.tracker}" if info.inputs.tracker else "none; it cannot sing or be shifted"
    if (span := info.pitch_range) and not info.profiles:
        pitch += f"; {span.low:.0f} to {span.high:.0f} Hz, median {span.median:.0f}"
    lines = {
        "Voice": info.name,
        "Kind": f"{kind}, {voice.sample_rate} Hz",
        "Encoder": " + ".join(f"{stream.encoder}, layer {stream.layer}" for stream in info.inputs.content),
        "Pitch": pitch,
        "Speakers": ", ".join(info.speakers) if info.names_speakers else len(info.speakers),
        "Retrieval": f"{facts['bank_rows']:,} frames" if facts["bank_rows"] else "none",
        "Note": info.note,
    }
    return "\n".join(f"{title}: {value}" for title, value in lines.items() if value != "")
