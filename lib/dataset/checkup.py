"""Finding recordings that would harm a voice: noisy, clipped or duplicate. The user can overrule."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ..core.errors import require
from ..core.host import Host
from .intake import Entry, Take, takes_in_use
from .store import read_clip

_CLIPPED_FRACTION = 0.005
_HEAVY_NOISE_DB = -15
_ONLY_NOISE_DB = -1.5
_MOSTLY_SILENT = 0.25
# A fault in more than this fraction of a speaker's audio comes from their setup. Dropping it would leave too little.
WIDESPREAD = 1 / 3
_CLIPPING = "is clipped in {clipped:.1%} of its samples. Record it at a lower level."
_NOISE = "has heavy noise, only {snr:.0f} dB under the voice. Record it somewhere quieter."
# Even a poor codec keeps the waveform below 2 kHz.
_RATE = 4_000
_PROBE_SECONDS = 1.5
_MIN_SIMILARITY = 0.98
_CANDIDATES = 3
# Two takes of one line by one speaker stay well under this.
_SAME_WAVEFORM = 0.9


def check_recordings(host: Host, folder: Path, entries: Sequence[Entry]) -> None:
    """Note each entry's problems and whether it is used."""

    def flag_all(group: Sequence[Take], faulty: Sequence[Take], kind: str, template: str) -> None:
        is_widespread = _seconds(faulty) > WIDESPREAD * _seconds(group)
        for take in faulty:
            take.entry.flag(
                kind, template.format(clipped=take.health.clipped, snr=-take.health.noise_floor), is_widespread
            )

    for take in takes_in_use(entries):
        if take.health.noise_floor > _ONLY_NOISE_DB:
            take.entry.flag("silence", "holds nothing but steady noise. Record it again.")
        elif take.recording.seconds < _MOSTLY_SILENT * take.health.seconds:
            take.entry.flag("silence", "is mostly silence, which was cut out.", keep=True)
    for group in by_speaker(entries):
        flag_all(group, [take for take in group if take.health.clipped > _CLIPPED_FRACTION], "clipping", _CLIPPING)
        flag_all(group, [take for take in group if take.health.noise_floor > _HEAVY_NOISE_DB], "noise", _NOISE)
    for copy, kept in find_duplicates(host, folder, takes_in_use(entries)):
        copy.entry.flag("duplicate", f"is the same take as {kept.recording.path}. Remove one of them.")


def _seconds(takes: Sequence[Take]) -> float:
    return sum(take.recording.seconds for take in takes)


def by_speaker(entries: Sequence[Entry]) -> list[list[Take]]:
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
