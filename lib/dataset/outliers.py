"""Finding recordings of another speaker, as outliers among the speaker embeddings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core.errors import require
from ..core.files import short_digest
from ..core.host import Host
from ..core.progress import tracked
from ..core.tensor_files import read_tensors, write_tensors
from ..features.speaker import SpeakerEncoder
from ..features.streams import ANALYSIS_RATE
from .clip_files import is_intact
from .intake import Take
from .store import read_clip

MIN_RECORDINGS = 5
# A single word says too little about who spoke it.
_MIN_SECONDS = 1.0
_EMBEDDED_CLIPS = 3
# An outlier's cosine lies at least this far under what the speaker's own recordings of that length reach,
# and at least this many of their standard deviations.
_DROP, _DEVIATIONS = 0.12, 3.0
_MAX_FITTED = 500


def find_outliers(host: Host, folder: Path, takes: Sequence[Take]) -> list[Take]:
    """`takes` should all be one person's."""
    takes = [take for take in takes if take.health.span_seconds >= _MIN_SECONDS]
    if len(takes) < MIN_RECORDINGS:
        return []
    encoder = SpeakerEncoder(host)
    embeddings = np.stack([_embedding(encoder, folder, take) for take in tracked(host, "Comparing speakers", takes)])
    seconds = np.array([take.health.span_seconds for take in takes])
    return [take for take, is_far in zip(takes, _is_outlier(embeddings, seconds), strict=True) if is_far]


def _is_outlier(embeddings: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """For unit `embeddings` [recordings, width], which are outliers. The centre is that of the closer half."""
    is_core = np.ones(len(embeddings), bool)
    for _ in range(4):
        others = embeddings[is_core].sum(0) - embeddings * is_core[:, None]
        cosines = (embeddings * others).sum(1) / np.linalg.norm(others, axis=1)
        is_core = cosines >= np.median(cosines)
    # The embedding of a short recording is noisier, so it lies further out.
    shortness, some = 1 / seconds.clip(max=10), slice(None, None, len(embeddings) // _MAX_FITTED + 1)
    if np.ptp(shortness[some]) > 0.1:
        cosines -= shortness * np.clip(require("scipy.stats").theilslopes(cosines[some], shortness[some])[0], -0.2, 0)
    # The upper half's spread, because outliers may fill the lower.
    middle, upper = np.quantile(cosines, (0.5, 0.84))
    return cosines < middle - max(_DROP, _DEVIATIONS * (upper - middle))


def _embedding(encoder: SpeakerEncoder, folder: Path, take: Take) -> np.ndarray:
    clips = sorted(take.recording.clips, key=lambda clip: -clip.frames)[:_EMBEDDED_CLIPS]
    path = folder / "features/speaker-resemblyzer" / f"{short_digest([clip.id for clip in clips])}.safetensors"
    if not (path.is_file() and is_intact(path)):
        audio = np.concatenate([read_clip(folder, clip, ANALYSIS_RATE) for clip in clips])
        write_tensors(path, {"values": encoder(audio)})
    return read_tensors(path)[0]["values"].numpy()
