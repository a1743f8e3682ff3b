"""Menura turns recordings into a voice, and any audio into that voice. See docs/api.md."""

from .api import convert, export, load_voice, prepare, train
from .core.errors import MenuraError
from .dataset.store import Dataset
from .voices.voice import Voice

__all__ = ["Dataset", "MenuraError", "Voice", "convert", "export", "load_voice", "prepare", "train"]
