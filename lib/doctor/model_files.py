"""Loading and running each pretrained model that is on this machine."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..audio.sound import Samples, Sound
from ..core.devices import inferring
from ..core.errors import MenuraError
from ..core.host import Host, IsolatedHost
from ..core.published import DamagedModel, ModelMissing, Published, cure_for, mention_if_unpinned, obtain
from ..evaluation.naturalness import NATURALNESS_FILE, Naturalness
from ..evaluation.sources import source_clips
from ..features.content import ContentEncoder
from ..features.encoder_files import CONTENTVEC, default_stream, locate_encoder
from ..features.pitch import FCPE_FILE, RMVPE_FILE, PitchTracker
from ..features.speaker import SPEAKER_FILE, SpeakerEncoder
from ..features.streams import ANALYSIS_RATE
from ..features.words import Transcriber
from ..pipeline.source import analysis_audio
from ..scene.denoiser import DENOISER_FILE, Denoiser
from ..scene.embedding import CAMPPLUS_FILE, SpeakerEmbedder
from ..separators import SEPARATORS, separator_named
from ..separators.splitting import stem_of
from ..training.registry import FAMILIES
from .findings import Absent, Finding, examine

_SECONDS = 2
# Those in the encoders folder that are checked under another name, or are no encoder's weights.
_CHECKED_ELSEWHERE = re.compile(
    r"\..*|hubert_base(\.pt)?|contentvec|facebook--wav2vec2-base-960h|openai--whisper-base"
    r"|(resemblyzer|distill-mos|campplus_cn_en_common)\.pt",
    re.IGNORECASE,
)
_WEIGHT_SUFFIXES = (".pt", ".pth", ".bin", ".safetensors")
# The test sentence's median pitch.
_SENTENCE_HZ = 118
# Three semitones, as a ratio.
_PITCH_LEEWAY = 1.19

Check = Callable[[Host, Samples], str]


def _cure(path: Path) -> str:
    return (
        f"If it does so on the CPU too, {path} is damaged. {cure_for(path)} Otherwise update the GPU's driver and "
        "PyTorch."
    )


def _finite(values: Tensor | np.ndarray, path: Path) -> None:
    if not torch.as_tensor(values).isfinite().all():
        raise MenuraError(f"It gives NaN or infinite values. {_cure(path)}")


def _encoder(name: str, host: Host, speech: Samples) -> str:
    content = ContentEncoder(host, default_stream(host, name))(speech)
    path = locate_encoder(host, name).weights
    _finite(content, path)
    return f"{path.name} gives features of width {content.shape[1]}"


def _tracker(name: str, file: Published, host: Host, speech: Samples) -> str:
    f0 = PitchTracker(host, name)(speech)
    path = obtain(host, file)
    _finite(f0, path)
    found = float(f0[f0 > 0].median()) if f0.any() else 0.0
    if not _SENTENCE_HZ / _PITCH_LEEWAY < found < _SENTENCE_HZ * _PITCH_LEEWAY:
        pitch = f"{found:.0f} Hz" if found else "no pitch"
        raise MenuraError(f"It finds {pitch} in the test sentence, which has {_SENTENCE_HZ} Hz. {_cure(path)}")
    return f"finds {found:.0f} Hz in the test sentence"


def _speaker_encoder(host: Host, speech: Samples) -> str:
    values = SpeakerEncoder(host)(speech)
    path = obtain(host, SPEAKER_FILE)
    _finite(values, path)
    mention_if_unpinned(host, SPEAKER_FILE, path)
    return "runs"


def _embedder(host: Host, speech: Samples) -> str:
    values = SpeakerEmbedder(host)([speech])
    path = obtain(host, CAMPPLUS_FILE)
    _finite(values, path)
    mention_if_unpinned(host, CAMPPLUS_FILE, path)
    return "runs"


def _naturalness(host: Host, speech: Samples) -> str:
    values = np.array(Naturalness(host)(speech))
    path = obtain(host, NATURALNESS_FILE)
    _finite(values, path)
    mention_if_unpinned(host, NATURALNESS_FILE, path)
    return "runs"


def _transcriber(host: Host, speech: Samples) -> str:
    return f"transcribes {Transcriber(host)(speech, '<|en|>').text[:60]!r}"


def _denoiser(host: Host, speech: Samples) -> str:
    _finite(Denoiser(host).masks([speech])[0].cpu(), obtain(host, DENOISER_FILE))
    return "runs"


def _separator(name: str, host: Host, speech: Samples) -> str:
    known = SEPARATORS[name]
    try:
        separator = separator_named(host, name, known.job)
    except ModelMissing as error:
        if known.downloads_unasked:
            raise
        raise Absent(f"its licence is {known.licence}, so it is downloaded only on request") from error
    stem_of(host, separator, Sound(speech[None, :ANALYSIS_RATE], ANALYSIS_RATE))
    return "runs"


def _checks(host: Host) -> dict[str, Check]:
    entries = sorted(host.model_folder("encoders").glob("*"))
    models = [path for path in entries if path.suffix.lower() in _WEIGHT_SUFFIXES or any(path.glob("*model.*"))]
    encoders = [path.name for path in models if not _CHECKED_ELSEWHERE.fullmatch(path.name)]
    return {
        "ContentVec": functools.partial(_encoder, CONTENTVEC),
        f"RMVPE ({RMVPE_FILE.name})": functools.partial(_tracker, "rmvpe", RMVPE_FILE),
        f"FCPE ({FCPE_FILE.name})": functools.partial(_tracker, "fcpe", FCPE_FILE),
        "wav2vec 2.0": functools.partial(_encoder, "wav2vec2"),
        f"Resemblyzer ({SPEAKER_FILE.name})": _speaker_encoder,
        f"CAM++ ({CAMPPLUS_FILE.name})": _embedder,
        f"Distill-MOS ({NATURALNESS_FILE.name})": _naturalness,
        "Whisper base": _transcriber,
        f"UL-UNAS ({DENOISER_FILE.name})": _denoiser,
        **{f"{one.title} ({one.file.name})": functools.partial(_separator, name) for name, one in SEPARATORS.items()},
        **{f"Encoder {name}": functools.partial(_encoder, name) for name in encoders},
        **{name: check for family in FAMILIES.values() if family.checks for name, check in family.checks(host).items()},
    }


def _run(check: Check, host: Host) -> str:
    speech = analysis_audio(source_clips(())[0])[: _SECONDS * ANALYSIS_RATE]
    with IsolatedHost(host) as side, inferring():
        try:
            return " ".join([f"{check(side, speech)}.", *side.notices])
        except ModelMissing as error:
            raise Absent("not all here yet; it is downloaded when a job needs it") from error
        except DamagedModel as error:
            raise MenuraError(f"{error.fault}. {cure_for(error.path)}") from error


def check_models(host: Host) -> Iterator[Finding]:
    for name, check in _checks(host).items():
        yield examine(name, _run, check, host)
