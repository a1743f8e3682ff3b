"""Finding recordings that would harm a voice: noisy, clipped, duplicate or another speaker's. The user can overrule."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ..core.errors import require
from ..core.files import short_digest
from ..core.host import Host
from ..core.progress import tracked
from ..core.tensor_files import read_tensors, write_tensors
from ..features.speaker import SpeakerEncoder, missing_speaker_encoder
from ..features.streams import ANALYSIS_RATE
from .clip_files import is_intact
from .intake import Entry, Take, named, takes_in_use
from .settings import PrepareSettings
from .store import read_clip

_CLIPPED_FRACTION = 0.005
_HEAVY_NOISE_DB = -15
_ONLY_NOISE_DB = -1.5
_MOSTLY_SILENT = 0.25
# A fault in more than this fraction of a speaker's audio comes from their setup. Dropping it would leave too little.
_WIDESPREAD = 1 / 3
_CLIPPING = "is clipped in {clipped:.1%} of its samples. Record it at a lower level."
_NOISE = "has heavy noise, only {snr:.0f} dB under the voice. Record it somewhere quieter."
# Even a poor codec keeps the waveform below 2 kHz.
_RATE = 4_000
_PROBE_SECONDS = 1.5
_MIN_SIMILARITY = 0.98
_CANDIDATES = 3
# Two takes of one line by one speaker stay well under this.
_SAME_WAVEFORM = 0.9
MIN_RECORDINGS = 5
# A single word says too little about who spoke it.
_MIN_SECONDS = 1.0
_EMBEDDED_CLIPS = 3
# An outlier's cosine lies at least this far under what the speaker's own recordings of that length reach,
# and at least this many of their standard deviations.
_DROP, _DEVIATIONS = 0.12, 3.0
_MAX_FITTED = 500


def check_recordings(host: Host, folder: Path, entries: Sequence[Entry], settings: PrepareSettings) -> list[str]:
    """Note each entry's problems and whether it is used. Returns the checks that could not be made."""
    forced = {id(entry) for entry in named(host, entries, settings.include, "include")}

    def flag(take: Take, kind: str, problem: str, keep: bool = False) -> None:
        take.entry.problems[kind] = f"{take.recording.path} {problem}"
        take.entry.used &= keep or id(take.entry) in forced

    def flag_all(group: Sequence[Take], faulty: Sequence[Take], kind: str, template: str) -> None:
        is_widespread = _seconds(faulty) > _WIDESPREAD * _seconds(group)
        for take in faulty:
            flag(take, kind, template.format(clipped=take.health.clipped, snr=-take.health.noise_floor), is_widespread)

    for take in takes_in_use(entries):
        if take.health.noise_floor > _ONLY_NOISE_DB:
            flag(take, "silence", "holds nothing but steady noise. Record it again.")
        elif take.recording.seconds < _MOSTLY_SILENT * take.health.seconds:
            flag(take, "silence", "is mostly silence, which was cut out.", keep=True)
    for group in _by_speaker(entries):
        flag_all(group, [take for take in group if take.health.clipped > _CLIPPED_FRACTION], "clipping", _CLIPPING)
        flag_all(group, [take for take in group if take.health.noise_floor > _HEAVY_NOISE_DB], "noise", _NOISE)
    for copy, kept in find_duplicates(host, folder, takes_in_use(entries)):
        flag(copy, "duplicate", f"is the same take as {kept.recording.path}. Remove one of them.")
    if len(takes_in_use(entries)) >= MIN_RECORDINGS and (missing := missing_speaker_encoder(host)):
        host.notify(f"The recordings were not checked for other speakers. {missing}")
        return ["speaker"]
    for group in _by_speaker(entries):
        flag_all(group, find_outliers(host, folder, group), "speaker", "sounds like another speaker. Listen to it.")
    return []


def _seconds(takes: Sequence[Take]) -> float:
    return sum(take.recording.seconds for take in takes)


def _by_speaker(entries: Sequence[Entry]) -> list[list[Take]]:
    groups: dict[str | None, list[Take]] = {}
    for take in takes_in_use(entries):
        groups.setdefault(take.recording.speaker, []).append(take)
    return list(groups.values())


def find_duplicates(host: Host, folder: Path, takes: Sequence[Take]) -> Iterator[tuple[Take, Take]]:
    """Pairs of a copy and the take to keep in its place. Outlines find candidates, and cross-correlation decides."""
    outlines = np.array([take.health.outline for take in takes], np.float32)
    spans = np.array([take.health.span_seconds for take in takes])
    formats = Counter(map(_format, takes))
    is_copy = np.zeros(len(takes), bool)
    for index, take in enumerate(takes):
        host.check_cancelled()
        similarity = outlines[:index] @ outlines[index]
        near = np.flatnonzero(similarity >= _MIN_SIMILARITY)
        near = near[~is_copy[near] & (np.abs(spans[near] - spans[index]) <= 0.1 + 0.02 * spans[index])]
        for other in near[np.argsort(-similarity[near])[:_CANDIDATES]].tolist():
            if _waveform_match(folder, take, takes[other]) >= _SAME_WAVEFORM:
                copy, kept = (other, index) if _is_better(take, takes[other], formats) else (index, other)
                is_copy[copy] = True
                yield takes[copy], takes[kept]
                break


def _format(take: Take) -> tuple[str, int]:
    return PurePosixPath(take.recording.path).suffix.lower(), take.recording.rate


def _is_better(take: Take, other: Take, formats: Counter[tuple[str, int]]) -> bool:
    """The wider band wins. Otherwise the odd format, or the longer name, is likely to be the copy's."""
    ratio = take.recording.bandwidth / max(other.recording.bandwidth, 1)
    if not 0.85 < ratio < 1 / 0.85:
        return ratio > 1
    ours, theirs = ((formats[_format(one)], -len(one.recording.path)) for one in (take, other))
    return ours > theirs


def _waveform_match(folder: Path, take: Take, other: Take) -> float:
    """The best correlation of the loudest stretch of one's longest clip with the other at about that time."""
    signal = require("scipy.signal")
    clip = max(take.recording.clips, key=lambda clip: clip.frames)
    audio = read_clip(folder, clip, _RATE).astype(np.float64)
    size = min(int(_PROBE_SECONDS * _RATE), len(audio) // 2)
    start = int(signal.fftconvolve(audio**2, np.ones(size), "valid").argmax())
    probe = audio[start : start + size]
    time = clip.start - take.recording.clips[0].start + start / _RATE + other.recording.clips[0].start
    near = [clip for clip in other.recording.clips if clip.start - 3 <= time <= clip.start + clip.frames / 100 + 3]
    searched = np.concatenate([np.zeros(size), *(read_clip(folder, clip, _RATE) for clip in near), np.zeros(size)])
    energy = signal.fftconvolve(searched**2, np.ones(size), "valid").clip(1e-6) * (probe @ probe)
    return float((np.abs(signal.correlate(searched, probe, "valid", "fft")) / np.sqrt(energy + 1e-20)).max())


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
