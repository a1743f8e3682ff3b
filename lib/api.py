"""The functions of `import menura`. Keyword arguments are the settings that the nodes and flags have."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from .audio.sound import Samples, Sound
from .core.errors import MenuraError
from .core.local_host import LocalHost
from .dataset.latents import encode_latents as store_latents
from .dataset.prepare import prepare as prepare_dataset
from .dataset.settings import PrepareSettings
from .dataset.store import Dataset
from .evaluation.sources import read_sources
from .features.encoder_files import fetch_encoder
from .inference.convert import convert as convert_sound
from .inference.generate import sample_latents as draw_latents
from .inference.settings import ConvertSettings, DrawSettings, SpeakSettings
from .inference.speak import speak as speak_text
from .training.settings import TrainSettings
from .training.train import train as train_run
from .voices.export import export_to
from .voices.load import open_voice
from .voices.models import SpeechModel, VocoderModel, kind_of, model_file
from .voices.pitch_range import read_sample
from .voices.settings import LoadSettings
from .voices.voice import Voice


@functools.cache
def _host(device: str | None) -> LocalHost:
    """One for each device, so that encoders are loaded once in a program."""
    return LocalHost(device)


def prepare(recordings: str | Path, dataset: str | Path, **settings: Any) -> Dataset:
    """Make the folder `dataset` from a folder, zip or file of recordings."""
    return prepare_dataset(_host("cpu"), Path(recordings), (), Path(dataset), PrepareSettings.of(settings))


def train(
    dataset: Dataset | str | Path,
    run: str | Path,
    *,
    device: str | None = None,
    sources: str | Path | None = None,
    **settings: Any,
) -> Any:
    """Train in the folder `run`, resuming what is there, and give the Voice, VocoderModel or SpeechModel.
    `sources` is a folder or file of other people's speech."""
    sounds = read_sources(Path(sources)) if sources else []
    opened, chosen = _opened(dataset), TrainSettings.of(settings)
    fetch_encoder(_host(device), chosen.encoder)
    path = train_run(_host(device), opened, Path(run), chosen, sounds)
    return load_voice(path) if kind_of(path) == "voice" else load_model(path)


def _opened(dataset: Dataset | str | Path) -> Dataset:
    return dataset if isinstance(dataset, Dataset) else Dataset.open(Path(dataset))


def load_model(path: str | Path) -> VocoderModel | SpeechModel:
    """Open a vocoder or a speech model, from its file or its run's folder."""
    file = model_file(Path(path))
    return (VocoderModel if kind_of(file) == VocoderModel.kind else SpeechModel).load(file)


def speak(model: SpeechModel, text: str, *, device: str | None = None, **settings: Any) -> tuple[Samples, int]:
    """Float32 [samples], and its sample rate."""
    sound = speak_text(_host(device), model, text, SpeakSettings.of(settings))
    return sound.samples[0], sound.rate


def encode_latents(
    dataset: Dataset | str | Path, name: str, encoder: Callable[[Tensor], Tensor], sample_rate: int, scale: float = 1.0
) -> None:
    """Store each clip as `encoder` gives it, [samples] to [frames, channels], for the recipe flow's `latents`."""
    store_latents(_host("cpu"), _opened(dataset), name, encoder, sample_rate, scale)


def sample_latents(voice: Voice, frames: int | Tensor, *, device: str | None = None, **settings: Any) -> Tensor:
    """So many new frames, or the given [frames, channels] with those that hold NaN filled in."""
    return draw_latents(_host(device), voice, frames, DrawSettings.of(settings))


def load_voice(path: str | Path, *, sample: str | Path | None = None, **settings: Any) -> Voice:
    """Open a Menura voice, an RVC .pth or a zip of either. `voice.remarks` says which index was taken.
    `sample` is a recording of a downloaded voice, which gives it a pitch range and so an automatic shift."""
    chosen = LoadSettings.of(settings)
    fetch_encoder(_host("cpu"), chosen.encoder)
    return open_voice(_host("cpu"), Path(path), chosen, read_sample(Path(sample)) if sample else None)


def convert(
    voice: Voice, audio: ArrayLike | Tensor, sample_rate: int, *, device: str | None = None, **settings: Any
) -> tuple[Samples, int]:
    """Float [samples] or [channels, samples] to float32 with the same axes, and its sample rate."""
    samples = np.asarray(audio.detach().cpu().float() if isinstance(audio, Tensor) else audio)
    if samples.ndim not in (1, 2) or samples.dtype.kind != "f":
        raise MenuraError(
            f"Give audio as floats from -1 to 1, shaped [samples] or [channels, samples], not {samples.dtype} "
            f"{list(samples.shape)}."
        )
    sound = Sound(np.atleast_2d(samples.astype(np.float32)), int(sample_rate))
    result = convert_sound(_host(device), voice, sound, ConvertSettings.of(settings)).sound
    return result.samples if samples.ndim == 2 else result.samples[0], result.rate


def export(voice: Voice, path: str | Path, *, overwrite: bool = False) -> list[Path]:
    """Write a .zip, a .safetensors, or a .pth with its .index, and list the files. Without `overwrite`, only an
    unchanged export of the same voice is replaced."""
    return export_to(_host("cpu"), voice, Path(path), overwrite)
