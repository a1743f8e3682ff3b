"""Who the quick voice's base learns from. Each source gives clips of about ten seconds, at 16 kHz."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from phonemizer import phonemize

from menura.audio.filters import resample
from menura.audio.read import read_sound
from menura.features.streams import ANALYSIS_RATE

KOKORO, KOKORO_RATE = "onnx-community/Kokoro-82M-v1.0-ONNX", 24_000
# By the first letter of a voice's name. eSpeak reads Latin letters as English in Hindi, Japanese and Chinese.
LANGUAGES = {"a": "en-us", "b": "en-gb", "e": "es", "f": "fr-fr", "i": "it", "p": "pt-br"}
OTHER_LANGUAGES = ("de", "sv", "pl", "tr", "fr-fr")
# This one whispers.
LEFT_OUT = {"af_nicole"}


@dataclass(frozen=True)
class Clip:
    """`versions` is how many perturbed copies the encoder is given. A clip that is not `clean` is a poor target."""

    speaker: str
    name: str
    read: Callable[[], np.ndarray]
    versions: int = 2
    clean: bool = True


def joined(*paths: Path) -> np.ndarray:
    return np.concatenate(
        [resample(sound.samples.mean(0), sound.rate, ANALYSIS_RATE) for sound in map(read_sound, paths)]
    )


def readers(folder: Path) -> Iterator[Clip]:
    for path in sorted(folder.iterdir()):
        yield Clip(f"reader-{path.stem.partition('-')[0]}", "0", functools.partial(joined, path), versions=3)


def learners(corpus: Path) -> Iterator[Clip]:
    for name, age in map(str.split, (corpus / "train/spk2age").read_text().splitlines()):
        paths = sorted((corpus / "WAVE" / f"SPEAKER{name}").iterdir()) if int(age) >= 18 else []
        for start in range(0, len(paths[:6]), 3):
            yield Clip(f"learner-{name}", str(start), functools.partial(joined, *paths[start : start + 3]), 1, False)


def russian(unpacked: Path) -> Iterator[Clip]:
    for path in sorted(unpacked.rglob("ru_0*.wav"))[:60]:
        yield Clip("russian", path.stem, functools.partial(joined, path))


@functools.cache
def kokoro() -> tuple[onnxruntime.InferenceSession, dict[str, int]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    tokens = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_text("utf-8"))["model"]["vocab"]
    return onnxruntime.InferenceSession(hf_hub_download(KOKORO, "onnx/model.onnx"), options), tokens


def spoken(voice: Path, text: str, language: str) -> np.ndarray:
    session, numbers = kokoro()
    phones = phonemize(text, language, preserve_punctuation=True, with_stress=True, language_switch="remove-flags")
    tokens = [numbers[phone] for phone in phones if phone in numbers]
    style = np.fromfile(voice, np.float32).reshape(-1, 1, 256)[len(tokens)]
    inputs = {"input_ids": [[0, *tokens, 0]], "style": style, "speed": np.ones(1, np.float32)}
    return resample(session.run(None, inputs)[0][0], KOKORO_RATE, ANALYSIS_RATE)


def synthetic(voices: Path, corpus: Path) -> Iterator[Clip]:
    """The corpus's English prompts, read by the spelling rules of several languages for the sake of their sounds."""
    prompts = [re.sub(r"^\S+\s+", "", line).capitalize() for line in (corpus / "train/text").read_text().splitlines()]
    prompts, random = [prompt for prompt in prompts if len(prompt) > 35], np.random.default_rng(0)
    for voice in sorted(path for path in voices.glob("??_*.bin") if path.stem not in LEFT_OUT):
        for number in range(2):
            text = "{}, {}. {}?".format(*random.choice(prompts, 3, replace=False))
            language = LANGUAGES.get(voice.stem[0]) or str(random.choice(OTHER_LANGUAGES))
            yield Clip(f"kokoro-{voice.stem}", str(number), functools.partial(spoken, voice, text, language))
