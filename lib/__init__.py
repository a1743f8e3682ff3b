"""Menura turns recordings into a voice, and any audio into that voice. See docs/api.md."""

from . import families  # noqa: F401
from .api import (
    blend,
    clean,
    convert,
    convert_file,
    convert_folder,
    cover,
    encode_latents,
    export,
    inspect,
    load_model,
    load_voice,
    mix,
    pitch,
    prepare,
    rank,
    repair,
    resynthesize,
    sample,
    sample_latents,
    score,
    separate,
    speak,
    train,
)
from .core.errors import MenuraError
from .dataset.store import Dataset
from .voices.models import SpeechModel, VocoderModel
from .voices.voice import Voice

__all__ = [
    "Dataset",
    "MenuraError",
    "SpeechModel",
    "VocoderModel",
    "Voice",
    "blend",
    "clean",
    "convert",
    "convert_file",
    "convert_folder",
    "cover",
    "encode_latents",
    "export",
    "inspect",
    "load_model",
    "load_voice",
    "mix",
    "pitch",
    "prepare",
    "rank",
    "repair",
    "resynthesize",
    "sample",
    "sample_latents",
    "score",
    "separate",
    "speak",
    "train",
]
