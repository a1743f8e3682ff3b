"""Menura's own voice file: one .safetensors that describes itself."""

from dataclasses import asdict
from typing import Any, get_args

from ..core.errors import MenuraError, UnusableFile, one_line
from ..core.files import check_format
from ..core.tensor_files import decode_tensors, encode_tensors
from ..core.weights import restored, stored_form
from ..features.streams import MAX_STREAMS, Inputs
from ..models.flow import FlowConfig
from ..models.source_filter import SourceFilterConfig
from ..models.svc import MAX_SPEAKERS, SvcConfig
from ..models.vits import VitsConfig
from .models import KINDS
from .voice import ARCHITECTURES, PitchRange, Profile, Search, Voice, VoiceInfo

FORMAT = 1
_NETWORK = "synthesizer"


def info_from_json(stored: dict[str, Any]) -> VoiceInfo:
    """Raises KeyError, TypeError or ValueError if a field is missing or senseless."""
    inputs = Inputs.from_json(stored["inputs"])
    streams = [(stream.encoder, stream.layer, stream.width, stream.projected) for stream in inputs.content]
    if not (
        len(streams) <= MAX_STREAMS and all(tuple(map(type, stream)) == (str, int, int, bool) for stream in streams)
    ):
        raise ValueError("its content streams make no sense")
    if any(stream.layer < 1 for stream in inputs.content) or not isinstance(inputs.tracker, str | None):
        raise ValueError("its layer or pitch tracker makes no sense")
    if stored["search"] not in get_args(Search) or not 0 <= stored["retrieval"] <= 1 or not stored["speakers"]:
        raise ValueError("its retrieval or speakers make no sense")
    return VoiceInfo(
        name=str(stored["name"]),
        inputs=inputs,
        speakers=tuple(map(str, stored["speakers"])),
        search=stored["search"],
        pitch_range=_pitch_range(stored),
        note=str(stored["note"]),
        profiles=tuple(Profile(_pitch_range(profile), int(profile["bank_rows"])) for profile in stored["profiles"]),
        retrieval=stored["retrieval"],
    )


def _pitch_range(stored: dict[str, Any]) -> PitchRange | None:
    return stored["pitch_range"] and PitchRange(**stored["pitch_range"])


def check_description(info: VoiceInfo, config: SourceFilterConfig | VitsConfig | SvcConfig | FlowConfig) -> None:
    inputs = info.inputs
    if isinstance(config, VitsConfig):
        fits = len(info.speakers) <= config.speakers and config.pitched == bool(inputs.tracker)
        fits = fits and len(info.profiles) in (0, len(info.speakers))
    else:
        most = MAX_SPEAKERS if isinstance(config, SvcConfig) else 1
        fits = len(info.speakers) <= most and len(info.profiles) in (0, len(info.speakers)) and inputs.pitch_filled
    if isinstance(config, FlowConfig):
        fits = (
            fits and bool(config.scale) == bool(config.vocoder) and ("convert" in config.tasks) == bool(inputs.content)
        )
    if not fits or config.content_width != inputs.width:
        raise ValueError("its description does not fit its network")


def encode_voice(voice: Voice) -> bytes:
    metadata = {
        "format": FORMAT,
        "kind": "voice",
        "architecture": voice.architecture,
        "sample_rate": voice.sample_rate,
        "hop": voice.hop,
        "networks": {_NETWORK: asdict(voice.synthesizer.config)},
        **asdict(voice.info),
    }
    return encode_tensors(stored_form(voice), metadata)


def decode_voice(data: bytes, label: str) -> Voice:
    tensors, metadata = decode_tensors(data, label)
    if metadata.get("kind") == "checkpoint":
        raise MenuraError(f"{label} is a training checkpoint. Use the voice.safetensors of its run.")
    if metadata.get("kind") != "voice":
        found = KINDS.get(str(metadata.get("kind")), "some other model")
        raise MenuraError(f"{label} is {found}, not a voice. Choose a Menura voice or an RVC .pth.")
    check_format(metadata, FORMAT, label)
    if str(metadata.get("architecture")) not in ARCHITECTURES:
        raise MenuraError(f"{label} has an architecture that this Menura does not know. Update Menura.")
    config_class, network_class = ARCHITECTURES[metadata["architecture"]]
    fault = f"The voice {label} is damaged: {{}}. Get or train it again."
    bank, moments = tensors.pop("bank", None), tensors.pop("content_moments", None)
    try:
        info = info_from_json(metadata)
        config = config_class(**metadata["networks"][_NETWORK])
        synthesizer = restored(lambda: network_class(config), tensors, fault, [("^", f"{_NETWORK}.")])
        check_description(info, config)
        if info.inputs.standardised and (moments is None or len(moments) != 2):
            raise ValueError("its content statistics are missing")
        rows = [profile.bank_rows for profile in info.profiles]
        if rows and bank is not None and (min(rows) < 1 or sum(rows) != len(bank)):
            raise ValueError("its speakers' rows do not add up to its retrieval bank")
        for table in (bank, moments):
            fits = table is None or (table.shape[1:] == (config.content_width,) and len(table))
            if not fits or (table is not None and not table.isfinite().all()):
                raise ValueError("its retrieval bank or statistics do not fit its network")
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UnusableFile(fault, one_line(error)) from error
    return Voice(info, synthesizer, bank, moments)
