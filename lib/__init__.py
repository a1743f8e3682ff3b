"""Menura turns recordings into a voice, and any audio into that voice. See docs/api.md."""

from .api import convert, encode_latents, export, load_model, load_voice, prepare, sample_latents, speak, train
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
    "convert",
    "encode_latents",
    "export",
    "load_model",
    "load_voice",
    "prepare",
    "sample_latents",
    "speak",
    "train",
]
