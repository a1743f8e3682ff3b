"""Deciding which readable recordings would harm a voice, and letting the user overrule."""

from collections.abc import Sequence
from pathlib import Path

from ..core.host import Host
from ..features.speaker import missing_speaker_encoder
from .duplicates import find_duplicates
from .intake import Entry, Take, named, takes_in_use
from .outliers import MIN_RECORDINGS, find_outliers
from .settings import PrepareSettings

_CLIPPED_FRACTION = 0.005
_HEAVY_NOISE_DB = -15
_ONLY_NOISE_DB = -1.5
_MOSTLY_SILENT = 0.25
# A fault in more than this fraction of a speaker's audio comes from their setup. Dropping it would leave too little.
_WIDESPREAD = 1 / 3
_CLIPPING = "is clipped in {clipped:.1%} of its samples. Record it at a lower level."
_NOISE = "has heavy noise, only {snr:.0f} dB under the voice. Record it somewhere quieter."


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
